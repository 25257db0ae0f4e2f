"""Tapline on the lab's own host: the probe on the mirror, Kafka, and the analytics with its console."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from hosts import TIMEOUT_SECONDS, Host, Process, wait_until
from network import OPERATOR_NETWORK, PEERS, PROBE_ADDRESS

KAFKA_SCRIPT = shlex.quote(str(Path(__file__).resolve().parents[1] / "services/kafka.sh"))
CONSOLE_URL = "http://127.0.0.1:8470"

PROBE_SETTINGS = f"""[capture]
interface = ["eth1"]
workers = 1
kafka = "127.0.0.1:9092"
state-dir = "state"
aaa-from = ["{OPERATOR_NETWORK}"]
aaa-secrets = "radius/secret"
nat-listen = ["{PROBE_ADDRESS}:5514"]
asn-database = ["asn.tsv"]
"""


def fetch_text(url: str) -> str:
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        return response.read().decode()


def fetch_rows(request: str) -> list[dict[str, Any]]:
    return json.loads(fetch_text(f"{CONSOLE_URL}/api/{request}"))["rows"]


def count_spooled_records() -> int:
    samples = (line.split() for line in fetch_text("http://127.0.0.1:9817/metrics").splitlines())
    return next(int(sample[1]) for sample in samples if sample[0] == "tapline_records_spooled")


class Deployment:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.probes: list[Process] = []
        Path("tapline.toml").write_text(PROBE_SETTINGS)
        rows = [f"{peer.address}\t{peer.address}\t{peer.asn}\tNone\t{peer.name}\n" for peer in PEERS]
        Path("asn.tsv").write_text("".join(rows))
        self.start_broker()
        self.start_probe("", "capturing on")
        self.analytics = host.start(
            "analytics", "tapline-analytics run --store archive --kafka 127.0.0.1:9092", "serving"
        )

    def start_broker(self) -> None:
        self.host.run(f"{KAFKA_SCRIPT} start kafka --port 9092")

    def crash_broker(self) -> None:
        self.host.run(f"{KAFKA_SCRIPT} crash kafka")
        wait_until("the probe to spool records", count_spooled_records)

    def recover_broker(self) -> None:
        self.start_broker()
        wait_until("the spool to drain", lambda: count_spooled_records() == 0)

    def start_probe(self, flags: str, ready_text: str) -> None:
        name = f"probe-{len(self.probes) + 1}"
        self.probes.append(self.host.start(name, f"tapline capture --config tapline.toml {flags}", ready_text))

    def upgrade_probe(self) -> None:
        self.start_probe("--take-over", "the takeover is complete")
        self.probes[-2].wait_for_success()

    def stop(self) -> None:
        self.probes[-1].stop()
        self.analytics.stop()
        self.host.run(f"{KAFKA_SCRIPT} stop kafka")
