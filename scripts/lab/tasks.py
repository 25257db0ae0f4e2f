"""An operator's tasks, done without SQL and checked against what the network itself counted and logged."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from deployment import CONSOLE_URL, fetch_rows
from hosts import Host, LabError, wait_until
from network import PEERS, PUBLIC_ADDRESS, WEB, Network, Subscriber

# The lab runs as root, which Chromium accepts only without its sandbox. It loads only the lab's own pages.
CHROMIUM = (
    "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)

ByteCounts = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Complaint:
    """What a web server's operator knows of a request, and the account that sent it."""

    endpoint: str
    time: str
    account: str


def check_equal(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise LabError(f"{description}: expected {expected}, found {actual}")


def compare_bytes(network: Network, names: list[str], fetch_counts: Callable[[], ByteCounts]) -> None:
    """Waits until `fetch_counts` gives the BNG's counters for `names`, and prints both."""
    counters = network.read_counters()
    expected = {name: (counters[f"{name} up"], counters[f"{name} down"]) for name in names}
    try:
        wait_until("the byte counts to equal the BNG's", lambda: expected.items() <= fetch_counts().items())
    finally:
        actual = fetch_counts()
        print(f"  {'':14}{'BNG up':>14}{'Tapline up':>14}{'BNG down':>14}{'Tapline down':>14}")
        for name, (up, down) in expected.items():
            actual_up, actual_down = actual.get(name, (0, 0))
            print(f"  {name:14}{up:14,}{actual_up:14,}{down:14,}{actual_down:14,}")


def fetch_byte_counts(request: str, key: str, prefix: str = "") -> ByteCounts:
    return {row[key]: (row[f"{prefix}bytes_up"] or 0, row[f"{prefix}bytes_down"] or 0) for row in fetch_rows(request)}


def list_accounts(network: Network) -> list[str]:
    return [subscriber.account for subscriber in network.subscribers]


def check_subscriber_bytes(network: Network) -> None:
    compare_bytes(network, list_accounts(network), lambda: fetch_byte_counts("subscribers/top", "subscriber"))


def check_peering_report(network: Network) -> None:
    request = "traffic/top?dimension=remote_asn"
    compare_bytes(network, [str(peer.asn) for peer in PEERS], lambda: fetch_byte_counts(request, "value"))


def check_billing_audit(network: Network) -> None:
    request = "tables/billing_audit?filter=stopped=true"
    compare_bytes(network, list_accounts(network), lambda: fetch_byte_counts(request, "subscriber", "flow_"))
    billed, observed = (fetch_byte_counts(request, "subscriber", prefix) for prefix in ["nas_", "flow_"])
    check_equal("the bytes in RADIUS accounting", billed, observed)


def check_slow_line(host: Host, subscriber: Subscriber, expected_causes: list[str]) -> None:
    url = f"{CONSOLE_URL}/?view=subscriber&name={subscriber.account}&range=1h"
    page = host.run(f"{CHROMIUM} --user-data-dir=chromium/console --virtual-time-budget=20000 --dump-dom {url}")
    ratings = re.findall(r'<h2>([^<]*)</h2><span class="badge[^"]*">([^<]*)<', page)
    print(f"  {subscriber.account}: " + "; ".join(f"{cause}: {rating}" for cause, rating in ratings))
    check_equal("the number of causes on the Subscriber page", len(ratings), 3)
    check_equal("the degraded causes", [cause for cause, rating in ratings if rating == "degraded"], expected_causes)


def create_complaint(network: Network, subscriber: Subscriber) -> Complaint:
    path = f"/login-{subscriber.line}"
    subscriber.host.run(f"curl --silent http://{WEB.host}{path}")
    (endpoint,) = re.findall(rf"({PUBLIC_ADDRESS}:\d+): url:{path}", network.web_server.read_log())
    return Complaint(endpoint, datetime.now(UTC).isoformat(), subscriber.account)


def look_up(host: Host, complaint: Complaint) -> tuple[str | None, str]:
    command = f"tapline-analytics lookup --store archive --format json {complaint.endpoint} {complaint.time}"
    result = json.loads(host.run(command))
    return result.get("subscriber"), result["status"]


def check_abuse_request(host: Host, complaint: Complaint) -> None:
    result = look_up(host, complaint)
    print(f"  {complaint.endpoint} at {complaint.time}: {result[0]}, {result[1]}")
    check_equal("the look-up", result, (complaint.account, "confirmed"))


def check_erasure(host: Host, erased: Complaint, kept: Complaint) -> None:
    """`kept` is about the next holder of the erased subscriber's address and ports."""

    def count_rows(account: str) -> int:
        rows = map(
            json.loads, host.run(f"tapline-analytics export --store archive --subscriber {account}").splitlines()
        )
        return sum(row["table"] == "records" for row in rows)

    erased_count, kept_count = count_rows(erased.account), count_rows(kept.account)
    host.run(f"tapline-analytics erase --store archive --subscriber {erased.account} --yes")
    remaining = count_rows(erased.account), count_rows(kept.account)
    print(f"  {erased.account}: {erased_count} records before, {remaining[0]} after")
    check_equal(f"the records of {erased.account} and {kept.account}", remaining, (0, kept_count))
    check_equal("the erased subscriber's look-up", look_up(host, erased)[0], None)
    check_abuse_request(host, kept)
