"""A probe, a tap and a real broker in namespaces of their own, for the fault and soak runs."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Report = dict[str, Any]


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tapline", type=Path, default=ROOT / "target/release/tapline")
    return parser


def run(*command: object) -> str:
    return subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def wait_until(description: str, condition: Callable[[], object]) -> float:
    """Returns the seconds that it took."""
    start = time.monotonic()
    while not condition():
        require(time.monotonic() - start < 120, f"waited two minutes for {description}")
        time.sleep(0.05)
    return time.monotonic() - start


class ProbeFixture:
    """What is sent on wire0 arrives on tap0. The probe's state is on a file system of its own."""

    def __init__(self, tapline: Path, directory: Path) -> None:
        self.tapline, self.directory = tapline, directory
        self.state, self.log = directory / "state", directory / "probe.log"
        self.brokers = self.run_kafka_script("configure").strip()
        self.probe: subprocess.Popen[bytes] | None = None

    def run_kafka_script(self, command: str, *options: str) -> str:
        return run(ROOT / "scripts/services/kafka.sh", command, self.directory / "kafka", *options)

    def start_probe(self, *options: str) -> int:
        """Returns its process id."""
        command = [str(self.tapline), "capture", "-i", "tap0", "--workers", "1", "--kafka", self.brokers, *options]
        command += ["--state-dir", str(self.state), "--report", str(self.directory / "report.json")]
        with self.log.open("w") as log:
            probe = self.probe = subprocess.Popen(command, stderr=log)
        wait_until("the probe", lambda: "capturing" in self.log.read_text() or probe.poll() is not None)
        require(probe.poll() is None, f"the probe did not start:\n{self.log.read_text()}")
        return probe.pid

    def kill_probe(self) -> None:
        if self.probe:
            self.probe.kill()
            self.probe.wait()

    def stop_probe(self) -> Report:
        """Checks both sums, and returns the report with the exit `status` and the `seconds` that stopping took."""
        assert self.probe
        start = time.monotonic()
        self.probe.send_signal(signal.SIGTERM)
        status = self.probe.wait(60)
        report: Report = json.loads((self.directory / "report.json").read_text())
        for part, total, outcomes in (
            ("packets", "received", ("processed", "shunted", "dropped")),
            ("records", "made", ("filtered", "delivered", "spooled", "lost")),
        ):
            require(report[part][total] == sum(report[part][name] for name in outcomes), f"{part} differ: {report}")
        return report | {"status": status, "seconds": time.monotonic() - start}

    def list_segments(self) -> list[Path]:
        return sorted((self.state / "spool").iterdir())


@contextmanager
def create_fixture(tapline: Path) -> Iterator[ProbeFixture]:
    """Runs this script again in new network and mount namespaces, and builds the fixture there."""
    if "FIXTURE_OUTER_NETWORK" not in os.environ:
        run(ROOT / "scripts/services/kafka.sh", "install")
        os.environ["FIXTURE_OUTER_NETWORK"] = os.readlink("/proc/self/ns/net")
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.argv])
    require(os.readlink("/proc/self/ns/net") != os.environ["FIXTURE_OUTER_NETWORK"], "not in a namespace of its own")
    # Without IPv6 the kernel sends no packets of its own.
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    for change in (
        "link set lo up",
        "address add 127.0.0.2/8 dev lo",
        "link add tap0 type veth peer name wire0",
        "link set tap0 up",
        "link set wire0 up",
    ):
        run("ip", *change.split())
    with tempfile.TemporaryDirectory() as directory:
        fixture = ProbeFixture(tapline.resolve(), Path(directory))
        fixture.state.mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=256m", "state", fixture.state)
        try:
            fixture.run_kafka_script("start")
            yield fixture
        except Exception:
            for log in (fixture.directory / "kafka/broker.log", fixture.log):
                print(log.read_text()[-4000:] if log.exists() else "", file=sys.stderr)
            raise
        finally:
            fixture.kill_probe()
            fixture.run_kafka_script("stop")
            run("umount", fixture.state)
