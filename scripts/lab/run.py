#!/usr/bin/env python3
"""Runs Tapline on a small ISP of real programs, and checks its figures against the router's counters.

The lab has its own network, mount and PID namespaces: it sends nothing on this host's interfaces, and all of its processes
end with it. It needs root and `scripts/setup.sh --lab`.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import tasks
from deployment import Deployment
from hosts import Host, LabError
from network import DNS_ADDRESS, SPEED_TEST, VIDEO, WEB, Network, Subscriber

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ["busybox", "chromium", "curl", "dhcrelay", "dnsmasq", "ethtool", "freeradius", "ip", "iperf3", "kea-dhcp4"]
TOOLS += ["logger", "nft", "nghttpd", "openssl", "radclient", "sysctl", "tapline", "tapline-analytics"]
INTERIM_INTERVAL_SECONDS = 15
START_TIME = time.monotonic()


class RepeatingTask(threading.Thread):
    """Calls `action` until `stop`, which raises the error that ended it, if any."""

    def __init__(self, action: Callable[[], object], interval_seconds: float) -> None:
        super().__init__(daemon=True)
        self.action, self.interval_seconds = action, interval_seconds
        self.stop_event = threading.Event()
        self.error: LabError | subprocess.SubprocessError | None = None
        self.start()

    def run(self) -> None:
        try:
            while not self.stop_event.is_set():
                self.action()
                self.stop_event.wait(self.interval_seconds)
        except (LabError, subprocess.SubprocessError) as error:
            self.error = error

    def stop(self) -> None:
        self.stop_event.set()
        self.join()
        if self.error:
            raise self.error


def print_step(text: str) -> None:
    print(f"[{time.monotonic() - START_TIME:3.0f} s] {text}", flush=True)


def isolate_name_resolution(host: Host) -> None:
    """Makes every program use the lab's DNS server. A resolver's socket in /run would lead out of the lab."""
    host.run("mount -t tmpfs tmpfs /run")
    for name, text in [("resolv.conf", f"nameserver {DNS_ADDRESS}\n"), ("nsswitch.conf", "hosts: files dns\n")]:
        target = Path("/etc", name).resolve()
        if target.is_relative_to("/run"):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
        Path("/run", f"lab-{name}").write_text(text)
        host.run(f"mount --bind /run/lab-{name} {target}")
    # librdkafka resolves no IPv4 address on a host whose only one is 127.0.0.1.
    host.add_address("lo", "127.0.0.2/8")


def start_traffic(subscriber: Subscriber, commands: list[str], interval_seconds: float = 1) -> RepeatingTask:
    return RepeatingTask(lambda: [subscriber.host.run(command) for command in commands], interval_seconds)


def run_scenario() -> None:
    Path("logs").mkdir()
    host = Host()
    isolate_name_resolution(host)
    print_step("Starting a BNG, a NAT, Kea, FreeRADIUS and the servers")
    network = Network(host, subscriber_count=5)
    leaving, browsing, testing, lossy, arriving = network.subscribers
    print_step("Starting Kafka, the probe and the analytics")
    deployment = Deployment(host)

    print_step(f"Four subscribers connect and run curl, Chromium and iperf3; {lossy.account} has a line with 5% loss")
    network.degrade_line(lossy, loss_percent=5)
    for subscriber in [leaving, browsing, testing, lossy]:
        network.connect_subscriber(subscriber)
    interim_updates = RepeatingTask(network.send_interim_updates, INTERIM_INTERVAL_SECONDS)
    curl = "curl --silent --show-error --fail --cacert site.pem --output /dev/null"
    downloads = [f"{curl} --limit-rate 1M https://{VIDEO.host}/video.mp4", f"{curl} http://{WEB.host}/index.html"]
    browser = f"{tasks.CHROMIUM} --user-data-dir=chromium/subscriber --incognito --ignore-certificate-errors"
    iperf = f"iperf3 --client {SPEED_TEST.host} --time 5 --bitrate 5M"
    traffic = {
        leaving: start_traffic(leaving, downloads),
        browsing: start_traffic(browsing, [f"{browser} --dump-dom https://{WEB.host}/"], interval_seconds=15),
        testing: start_traffic(testing, [f"{iperf} --bidir", "sleep 1", f"{iperf} --udp --reverse"]),
        lossy: start_traffic(lossy, downloads),
    }
    time.sleep(10)

    print_step("A new probe takes over")
    complaints = [tasks.create_complaint(network, leaving)]
    deployment.upgrade_probe()
    print_step("The broker is killed")
    deployment.crash_broker()
    print_step(f"{leaving.account} leaves, and {arriving.account} gets its address and ports")
    traffic.pop(leaving).stop()
    network.disconnect_subscriber(leaving)
    network.connect_subscriber(arriving)
    tasks.check_equal("the reassigned address", arriving.address, leaving.address)
    traffic[arriving] = start_traffic(arriving, downloads)
    print_step("Another probe takes over, during the outage")
    deployment.upgrade_probe()
    complaints.append(tasks.create_complaint(network, arriving))
    print_step("The broker restarts")
    deployment.recover_broker()
    print_step("The subscribers disconnect")
    for subscriber, task in traffic.items():
        task.stop()
        network.disconnect_subscriber(subscriber)
    interim_updates.stop()

    print_step("Bytes by subscriber, once the minute's flow records have arrived")
    tasks.check_subscriber_bytes(network)
    print_step("Peering report")
    tasks.check_peering_report(network)
    print_step("Billing audit")
    tasks.check_billing_audit(network)
    print_step("Slow-line tickets, on the console's Subscriber page")
    tasks.check_slow_line(host, lossy, ["Their line"])
    tasks.check_slow_line(host, testing, [])
    print_step("Abuse requests, from the web server's log")
    for complaint in complaints:
        tasks.check_abuse_request(host, complaint)
    print_step("Erasure")
    tasks.check_erasure(host, *complaints)
    deployment.stop()
    print_step("All checks passed")


def run_in_namespaces(directory: Path, search_path: str) -> int:
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    # The caller's proxy and TAPLINE_* variables do not apply in the lab.
    variables = {"PATH": search_path, "XDG_CACHE_HOME": cache, "HOME": str(directory), "PYTHONDONTWRITEBYTECODE": "1"}
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*unshare, sys.executable, str(Path(__file__).resolve()), "--inside"]
    return subprocess.run(command, cwd=directory, env=variables, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--programs",
        type=Path,
        metavar="DIR",
        help="where tapline and tapline-analytics are (default: target/release, then PATH)",
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the archive and the logs in this new directory")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        if os.getpid() != 1:
            parser.error("--inside is for this script's own use")
        try:
            run_scenario()
        except (LabError, OSError, subprocess.SubprocessError) as error:
            print(f"The lab failed: {error}\nWith --keep DIR, the logs are kept in DIR/logs.", file=sys.stderr)
            return 1
        return 0

    if os.geteuid() != 0:
        parser.error("creating namespaces needs root")
    if options.programs and not (options.programs / "tapline").is_file():
        parser.error(f"--programs {options.programs} has no tapline")
    programs = (options.programs or ROOT / "target/release").resolve()
    search_path = f"{programs}:{os.environ['PATH']}:/usr/sbin:/sbin"
    if missing := [tool for tool in TOOLS if not shutil.which(tool, path=search_path)]:
        parser.error(
            f"missing {', '.join(missing)}: run scripts/setup.sh --lab and cargo build --release -p tapline -p tapline-analytics"
        )
    if options.keep and options.keep.exists():
        parser.error(f"--keep {options.keep} already exists")
    # The exception kills the namespaces' first process, and removes the temporary directory.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    subprocess.run([ROOT / "scripts/services/kafka.sh", "install"], check=True)
    if options.keep:
        options.keep.mkdir(mode=0o700, parents=True)
        return run_in_namespaces(options.keep.resolve(), search_path)
    with tempfile.TemporaryDirectory(prefix="tapline-lab-") as directory:
        return run_in_namespaces(Path(directory), search_path)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
