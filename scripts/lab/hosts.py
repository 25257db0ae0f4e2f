"""The lab's hosts, which are network namespaces, and the processes on them."""

from __future__ import annotations

import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

TIMEOUT_SECONDS = 180


class LabError(Exception):
    """A step or a check of the lab failed."""


def wait_until(description: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"timed out after {TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(0.5)


class Process:
    """A background process, with its output in `logs/NAME.log`."""

    def __init__(self, name: str, arguments: list[str]) -> None:
        self.log_path = Path("logs", f"{name}.log")
        with self.log_path.open("w") as log:
            self.child = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def read_log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, text: str) -> None:
        wait_until(f"{text!r} in {self.log_path}", lambda: self.child.poll() is not None or text in self.read_log())
        if text not in self.read_log():
            raise LabError(f"{self.log_path} ends without {text!r}:\n{self.read_log()[-2000:]}")

    def wait_for_success(self) -> None:
        if status := self.child.wait(TIMEOUT_SECONDS):
            raise LabError(f"exit status {status}; {self.log_path} ends with:\n{self.read_log()[-2000:]}")

    def stop(self) -> None:
        self.child.terminate()
        self.wait_for_success()


class Host:
    """A new network namespace or, without a name, the one in which the lab itself runs."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.prefix = ["nsenter", f"--net=/run/netns/{name}"] if name else []
        if name:
            subprocess.run(["ip", "netns", "add", name], check=True)
        # Without IPv6, the kernel sends no packets of its own.
        self.run("sysctl -qew net.ipv6.conf.default.disable_ipv6=1")
        # With round trips of microseconds, any scheduling delay would cause a tail loss probe, which looks like loss.
        self.run("sysctl -qw net.ipv4.tcp_early_retrans=0")
        self.run("ip link set lo up")

    def run(self, command: str, stdin: str = "") -> str:
        """Returns the standard output of `command`, which is split as a shell would."""
        arguments = [*self.prefix, *shlex.split(command)]
        result = subprocess.run(
            arguments, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
        )
        if result.returncode:
            raise LabError(f"`{command}` exited with status {result.returncode}:\n{result.stdout}{result.stderr}")
        return result.stdout

    def start(self, name: str, command: str, ready_text: str = "") -> Process:
        process = Process(name, [*self.prefix, *shlex.split(command)])
        process.wait_for_log(ready_text)
        return process

    def connect(self, interface: str, peer: Host, peer_interface: str) -> None:
        """Creates a veth pair that carries packets as a wire does: segmented, and with their checksums."""
        self.run(f"ip link add {interface} type veth peer name {peer_interface} netns {peer.name or 1}")
        for host, name in [(self, interface), (peer, peer_interface)]:
            host.run(f"ethtool -K {name} tx off tso off gso off gro off")
            host.run(f"ip link set {name} up")

    def add_address(self, interface: str, address: str, gateway: str | None = None) -> None:
        self.run(f"ip address add {address} dev {interface}")
        if gateway:
            self.run(f"ip route add default via {gateway}")
