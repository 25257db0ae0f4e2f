#!/usr/bin/env python3
"""Random faults under live capture. Every request is numbered, and must be in Kafka or explained. Run it as root."""

import json
import os
import random
import signal
import socket
import struct
import subprocess
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fixture import ProbeFixture, create_fixture, create_parser, require, wait_until

REQUESTS_PER_SECOND = 500
# The loss that docs/delivery.md allows for kill -9, with an attribution delay of 1 s.
KILL_WINDOW_SECONDS = 4


def build_exchange(number: int) -> Iterator[bytes]:
    """The frames of one connection with one answered request."""
    ends = [(0x0A000001 + number, 40000), (0xC0000201, 80)]
    sequence = [1000, 5000]
    syn, fin, ack = 2, 1, 16
    request = f"GET /{number} HTTP/1.1\r\nHost: example.com\r\n\r\n".encode()
    steps = [(0, syn, b""), (1, syn | ack, b""), (0, ack, request), (1, ack, b"HTTP/1.1 204 No Content\r\n\r\n")]
    for side, flags, data in [*steps, (0, fin | ack, b""), (1, fin | ack, b""), (0, ack, b"")]:
        (source, source_port), (target, target_port) = ends[side], ends[1 - side]
        ip = struct.pack("!BBHIBBHII", 0x45, 0, 40 + len(data), 0x4000, 64, 6, 0, source, target)
        numbers = sequence[side], sequence[1 - side]
        tcp = struct.pack("!HHIIBBHI", source_port, target_port, *numbers, 0x50, flags, 65535, 0)
        sequence[side] += len(data) + bool(flags & (syn | fin))
        yield bytes.fromhex("020000000001 020000000002 0800") + ip + tcp + data


class Round:
    """One fault, with a probe and a topic of its own."""

    def __init__(self, fixture: ProbeFixture, topic: str, rng: random.Random) -> None:
        self.fixture, self.topic, self.rng = fixture, topic, rng
        self.sent: list[float] = []
        self.counted_lost = 0
        self.damaged: set[int] = set()
        self.killed_at: float | None = None
        self.slowest_stop = self.oldest_killed = 0.0
        self.drain_delay_seconds: float | None = None

    @contextmanager
    def send_traffic(self) -> Iterator[None]:
        done = threading.Event()

        def send() -> None:
            with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
                wire.bind(("wire0", 0))
                while not done.wait(10 / REQUESTS_PER_SECOND):
                    for _ in range(10):
                        for frame in build_exchange(len(self.sent)):
                            wire.send(frame)
                        self.sent.append(time.monotonic())

        thread = threading.Thread(target=send)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def sleep_randomly(self, min_seconds: float, max_seconds: float) -> None:
        time.sleep(self.rng.uniform(min_seconds, max_seconds))

    def start(self) -> None:
        self.fixture.start_probe("--records", "http", "--attribution-delay", "1s", "--topic", self.topic)

    def stop(self) -> None:
        report = self.fixture.stop_probe()
        lost = report["records"]["lost"]
        self.counted_lost += lost
        self.slowest_stop = max(self.slowest_stop, report["seconds"])
        has_logged_damage = "damaged" in self.fixture.log.read_text()
        require(report["status"] == int(lost > 0 or has_logged_damage), f"exit status {report['status']}: {report}")

    def read_numbers(self, *source: object) -> Counter[int]:
        command = [str(part) for part in (self.fixture.tapline, "decode", *source)]
        lines = subprocess.run(command, capture_output=True, check=False).stdout.splitlines()
        return Counter(int(json.loads(line)["path"][1:]) for line in lines)

    @contextmanager
    def suspend_broker(self) -> Iterator[None]:
        broker = int((self.fixture.directory / "kafka/broker.pid").read_text())
        os.kill(broker, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(broker, signal.SIGCONT)

    def broker_killed(self) -> None:
        with self.send_traffic():
            self.fixture.run_kafka_script("crash")
            self.sleep_randomly(0, 4)
            self.fixture.run_kafka_script("start")
            # A broker that has started is available once it accepts a message from a new client.
            subprocess.run(["kcat", "-P", "-b", self.fixture.brokers, "-t", "canary"], input=b"x", check=True)
            self.drain_delay_seconds = wait_until("the drain", lambda: "again" in self.fixture.log.read_text())

    def broker_hung(self) -> None:
        """At times for so long that the broker loses its cluster membership, and the probe reconnects."""
        with self.send_traffic(), self.suspend_broker():
            self.sleep_randomly(1, 25)

    def probe_stopped_in_an_outage(self) -> None:
        with self.suspend_broker():
            with self.send_traffic():
                self.sleep_randomly(0, 4)
            self.stop()
        self.start()

    def probe_killed(self) -> None:
        self.fixture.kill_probe()
        self.killed_at = time.monotonic()
        self.start()

    def probe_killed_in_an_outage(self) -> None:
        with self.suspend_broker():
            with self.send_traffic():
                self.sleep_randomly(3, 6)
            self.probe_killed()

    def spool_damaged(self) -> None:
        self.fixture.run_kafka_script("crash")
        with self.send_traffic():
            self.sleep_randomly(2, 4)
        self.stop()
        before = self.read_numbers(*self.fixture.list_segments())
        segment = self.rng.choice(self.fixture.list_segments())
        content = bytearray(segment.read_bytes())
        offset = self.rng.randrange(len(content))
        content[offset : offset + 200] = self.rng.randbytes(len(content[offset : offset + 200]))
        segment.write_bytes(content[: len(content) - self.rng.randrange(100)])
        self.damaged = set(before - self.read_numbers(*self.fixture.list_segments()))
        self.start()
        self.fixture.run_kafka_script("start")
        wait_until("the warning about damage", lambda: "damaged" in self.fixture.log.read_text())

    def disk_full_in_an_outage(self) -> None:
        filler = self.fixture.state / "filler"
        with self.suspend_broker():
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                os.posix_fallocate(file.fileno(), 0, os.statvfs(filler).f_bavail * os.statvfs(filler).f_frsize)
            with self.send_traffic():
                self.sleep_randomly(3, 6)
            if restart := self.rng.random() < 0.5:
                self.stop()
        filler.unlink()
        if restart:
            self.start()

    def run_fault(self, fault: str) -> Counter[str]:
        self.start()
        with self.send_traffic():
            self.sleep_randomly(0.5, 2.5)
        getattr(self, fault)()
        with self.send_traffic():
            self.sleep_randomly(0.2, 1)
        wait_until("an empty spool", lambda: not self.fixture.list_segments())
        self.stop()
        require(not self.fixture.list_segments(), "records were left in the spool")

        found = self.read_numbers("--kafka", self.fixture.brokers, "--topic", self.topic)
        require(max(found.values()) == 1, "a record arrived twice with different message IDs")
        missing = set(range(len(self.sent))) - found.keys() - self.damaged
        ages = {number: (self.killed_at or 0) - self.sent[number] for number in missing}
        with_kill = {number for number, age in ages.items() if 0 <= age <= KILL_WINDOW_SECONDS}
        self.oldest_killed = max((ages[number] for number in with_kill), default=0.0)
        # A batch counted as lost may still have reached the broker, so more may be counted than are missing.
        unexplained = max(0, len(missing - with_kill) - self.counted_lost)
        require(unexplained == 0, f"{unexplained} records are unaccounted for, such as {sorted(missing)[:10]}")
        return Counter(
            rounds=1,
            sent=len(self.sent),
            in_kafka=len(found),
            counted_lost=self.counted_lost,
            damaged=len(self.damaged),
            in_kill_window=len(with_kill),
        )


FAULTS = [
    "broker_killed",
    "broker_hung",
    "probe_stopped_in_an_outage",
    "probe_killed",
    "probe_killed_in_an_outage",
    "spool_damaged",
    "disk_full_in_an_outage",
]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    faults = [FAULTS[index % len(FAULTS)] for index in range(options.rounds)]
    rng.shuffle(faults)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    rounds = []
    with create_fixture(options.tapline) as fixture:
        fixture.run_kafka_script("topic", "canary")
        for index, fault in enumerate(faults, start=1):
            rounds.append(Round(fixture, f"round{index}", rng))
            counts = rounds[-1].run_fault(fault)
            totals[fault].update(counts)
            print(index, fault, dict(counts), flush=True)
    for fault, counts in sorted(totals.items()):
        print(fault, dict(counts))
    print(f"slowest shutdown: {max(each.slowest_stop for each in rounds):.1f} s")
    print(f"slowest start of a drain: {max(each.drain_delay_seconds or 0 for each in rounds):.1f} s after the broker's")
    print(f"oldest record lost to kill -9: {max(each.oldest_killed for each in rounds):.1f} s")
    print("no record is unaccounted for")


if __name__ == "__main__":
    main()
