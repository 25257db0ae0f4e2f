"""An IPoE access network of real programs. Tapline has no part in it.

subscribers -- bng --(core, mirrored)-- nat -- internet
                                         |-- servers: Kea and FreeRADIUS
                                         `-- probe host: receives the NAT's log
"""

from __future__ import annotations

import json
import os
import re
import secrets
import threading
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from hosts import Host, Process, wait_until

OPERATOR_NETWORK = "192.0.2.0/24"
BNG_ADDRESS = "192.0.2.1"
SERVER_ADDRESS = "192.0.2.67"
PROBE_ADDRESS = "192.0.2.130"
GATEWAY_ADDRESS = "100.64.0.1"
POOL = [f"100.64.0.{index}" for index in range(10, 14)]
PUBLIC_ADDRESS = "203.0.113.1"
PORT_BLOCK_SIZE = 4096
DNS_ADDRESS = "198.51.100.200"


@dataclass(frozen=True)
class Peer:
    """An autonomous system with one server."""

    asn: int
    name: str
    host: str
    address: str


VIDEO = Peer(64496, "Example Video", "video.example.com", "198.51.100.10")
WEB = Peer(64497, "Example Hosting", "www.example.net", "198.51.100.70")
SPEED_TEST = Peer(64498, "Example Transit", "speed.example.org", "198.51.100.130")
PEERS = [VIDEO, WEB, SPEED_TEST]

RADIUS_CONFIG = """
run_dir = "${confdir}"
logdir = "${confdir}"
libdir = /usr/lib/freeradius
security {
}
log {
    destination = stdout
}
modules {
    pap {
    }
    detail {
        filename = "${confdir}/accounting"
    }
}
client bng {
    ipaddr = BNG_ADDRESS
    secret = SECRET
}
server default {
    listen {
        type = auth
        ipaddr = *
        port = 1812
    }
    listen {
        type = acct
        ipaddr = *
        port = 1813
    }
    authorize {
        update control {
            &Cleartext-Password := "line"
        }
        pap
    }
    authenticate {
        pap
    }
    accounting {
        detail
    }
}
"""


def get_port_block(inside_address: str) -> str:
    first_port = (POOL.index(inside_address) + 1) * PORT_BLOCK_SIZE
    return f"{PUBLIC_ADDRESS}:{first_port}-{first_port + PORT_BLOCK_SIZE - 1}"


class Subscriber:
    """A host on its own line of the BNG."""

    def __init__(self, number: int, bng: Host) -> None:
        self.account, self.line = f"account-{1000 + number}", f"line{number}"
        self.host = Host(self.account)
        self.address = ""
        self.dhcp_client: Process | None = None
        bng.connect(self.line, self.host, "eth0")
        bng.add_address(self.line, f"{GATEWAY_ADDRESS}/32")


class Network:
    def __init__(self, probe_host: Host, subscriber_count: int) -> None:
        self.bng, self.nat, self.servers, self.internet = map(Host, ["bng", "nat", "servers", "internet"])
        self.subscribers = [Subscriber(number, self.bng) for number in range(1, subscriber_count + 1)]
        self.radius_secret = secrets.token_hex(16)
        self.online: list[Subscriber] = []
        # Orders a session's Interim-Updates before its Stop.
        self.accounting_lock = threading.Lock()
        self.connect_hosts(probe_host)
        self.configure_routers()
        self.start_dhcp()
        self.start_radius()
        self.web_server = self.start_internet()

    def connect_hosts(self, probe_host: Host) -> None:
        for name, host, interface, address, gateway in [
            ("access", self.bng, "core", BNG_ADDRESS, "192.0.2.2"),
            ("servers", self.servers, "eth0", SERVER_ADDRESS, "192.0.2.65"),
            ("management", probe_host, "eth0", PROBE_ADDRESS, "192.0.2.129"),
            ("uplink", self.internet, "eth0", "203.0.113.2", PUBLIC_ADDRESS),
        ]:
            self.nat.connect(name, host, interface)
            self.nat.add_address(name, f"{gateway}/29")
            host.add_address(interface, f"{address}/29", gateway)
        self.nat.run("ip route add default via 203.0.113.2")
        self.nat.run(f"ip route add 100.64.0.0/24 via {BNG_ADDRESS}")
        self.bng.run("ip route add blackhole 100.64.0.0/24")

        self.bng.connect("mirror", probe_host, "eth1")
        self.bng.run("tc qdisc add dev core clsact")
        for direction in ["ingress", "egress"]:
            rule = "protocol ip u32 match u32 0 0 action mirred egress mirror dev mirror"
            self.bng.run(f"tc filter add dev core {direction} {rule}")

    def configure_routers(self) -> None:
        """The BNG counts the IP bytes that it forwards, by line and by peer. The NAT gives each address a port block."""
        rules = []
        for subscriber in self.subscribers:
            rules += [f'iifname {subscriber.line} counter comment "{subscriber.account} up"']
            rules += [f'oifname {subscriber.line} counter comment "{subscriber.account} down"']
        for peer in PEERS:
            rules += [f'ip daddr {peer.address} counter comment "{peer.asn} up"']
            rules += [f'ip saddr {peer.address} counter comment "{peer.asn} down"']
        translations = [
            f"oifname uplink ip saddr {address} meta l4proto {{ tcp, udp }} snat to {get_port_block(address)}"
            for address in POOL
        ]
        for host, hook, lines in [
            (self.bng, "filter hook forward", rules),
            (self.nat, "nat hook postrouting", translations),
        ]:
            chain = "\n".join([f"type {hook} priority 0", *lines])
            host.run("nft -f -", f"table ip lab {{\nchain rules {{\n{chain}\n}}\n}}\n")
            host.run("sysctl -qw net.ipv4.ip_forward=1")

    def start_dhcp(self) -> None:
        directory = Path("kea").absolute()
        directory.mkdir()
        config = {
            "interfaces-config": {"interfaces": ["eth0"], "dhcp-socket-type": "udp"},
            "lease-database": {"type": "memfile", "persist": False},
            "subnet4": [{"id": 1, "subnet": "100.64.0.0/24", "pools": [{"pool": f"{POOL[0]} - {POOL[-1]}"}]}],
            "loggers": [{"name": "kea-dhcp4", "severity": "INFO", "output_options": [{"output": "stderr"}]}],
        }
        (directory / "kea.json").write_text(json.dumps({"Dhcp4": config}))
        wait_until("the DHCP server's link", lambda: "state UP" in self.servers.run("ip link show eth0"))
        variables = "KEA_PIDFILE_DIR=kea KEA_LOCKFILE_DIR=kea"
        self.servers.start("kea", f"env {variables} kea-dhcp4 -c kea/kea.json", "DHCP4_STARTED")
        # The relay sends the name of the line's interface as the circuit id.
        lines = " ".join(f"-id {subscriber.line}" for subscriber in self.subscribers)
        self.bng.start("dhcrelay", f"dhcrelay -4 -d --no-pid -a {lines} -iu core {SERVER_ADDRESS}", "Socket/fallback")

    def start_radius(self) -> None:
        Path("radius").mkdir()
        config = RADIUS_CONFIG.replace("BNG_ADDRESS", BNG_ADDRESS).replace("SECRET", self.radius_secret)
        Path("radius/radiusd.conf").write_text(config)
        Path("radius/secret").write_text(self.radius_secret)
        self.servers.start("freeradius", "freeradius -X -d radius", "Ready to process requests")

    def start_internet(self) -> Process:
        """Starts DNS, HTTP/2 over TLS, iperf3 and HTTP/1, and returns the last."""
        for address in [DNS_ADDRESS, *(peer.address for peer in PEERS)]:
            self.internet.add_address("lo", f"{address}/32")
        Path("site").mkdir()
        for name, size in [("video.mp4", 2_000_000), *((f"{index}.png", 50_000) for index in range(8))]:
            Path("site", name).write_bytes(os.urandom(size))
        Path("site/index.html").write_text("".join(f'<img src="{index}.png">' for index in range(8)))
        names = ",".join(f"DNS:{peer.host}" for peer in PEERS)
        self.internet.run(
            "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=lab -keyout site.key -out site.pem "
            f"-addext subjectAltName={names}"
        )
        records = " ".join(f"--host-record={peer.host},{peer.address}" for peer in PEERS)
        options = f"--conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces --listen-address={DNS_ADDRESS}"
        self.internet.start("dnsmasq", f"dnsmasq --no-daemon {options} --local=/#/ {records}", "started")
        self.internet.start("nghttpd", "nghttpd --address=0.0.0.0 --htdocs=site 443 site.key site.pem")
        self.internet.start("iperf3", f"iperf3 --server --forceflush --bind {SPEED_TEST.address}", "listening")
        web_server = self.internet.start("httpd", "busybox httpd -f -vv -p 0.0.0.0:80 -h site")
        wait_until(
            "the web servers", lambda: {"0.0.0.0:80", "0.0.0.0:443"} <= set(self.internet.run("ss -Hltn").split())
        )
        return web_server

    def read_counters(self) -> dict[str, int]:
        """Returns the BNG's byte counters, with keys such as `account-1001 up` and `64496 down`."""
        return {
            name: int(count)
            for count, name in re.findall(r'bytes (\d+) comment "(.*)"', self.bng.run("nft list chain ip lab rules"))
        }

    def degrade_line(self, subscriber: Subscriber, loss_percent: int) -> None:
        """Drops packets to `subscriber` after the BNG has counted them."""
        self.bng.run(f"nft add rule ip lab rules oifname {subscriber.line} numgen random mod 100 < {loss_percent} drop")

    def send_radius(self, subscriber: Subscriber, kind: str, attributes: str) -> None:
        session = (
            f"User-Name={subscriber.account}, NAS-IP-Address={BNG_ADDRESS}, NAS-Port-Id={subscriber.line}, "
            f"Acct-Session-Id=session-{subscriber.line}, Framed-IP-Address={subscriber.address}"
        )
        self.bng.run(f"radclient -S radius/secret {SERVER_ADDRESS} {kind}", f"{session}, {attributes}")

    def send_accounting(self, subscriber: Subscriber, status: str) -> None:
        counters = self.read_counters()
        up, down = (counters[f"{subscriber.account} {direction}"] for direction in ["up", "down"])
        self.send_radius(
            subscriber, "acct", f"Acct-Status-Type={status}, Acct-Input-Octets={up}, Acct-Output-Octets={down}"
        )

    def send_interim_updates(self) -> None:
        with self.accounting_lock:
            for subscriber in self.online:
                self.send_accounting(subscriber, "Interim-Update")

    def log_port_block(self, subscriber: Subscriber, event: str) -> None:
        """Logs the block as a Juniper MX does."""
        message = f"JSERVICES_NAT_PORT_BLOCK_{event}: {subscriber.address} -> {get_port_block(subscriber.address)}"
        self.nat.run(f"logger --udp --server {PROBE_ADDRESS} --port 5514 --tag jservices-nat '{message}'")

    def connect_subscriber(self, subscriber: Subscriber) -> None:
        client = subscriber.host.start(subscriber.account, "busybox udhcpc -f -R -i eth0 -s /bin/true", "obtained")
        subscriber.dhcp_client = client
        subscriber.address = str(IPv4Address(re.findall(r"lease of (\S+) obtained", client.read_log())[0]))
        self.send_radius(subscriber, "auth", "User-Password=line, Message-Authenticator=0x00")
        with self.accounting_lock:
            self.send_accounting(subscriber, "Start")
            self.online.append(subscriber)
        self.log_port_block(subscriber, "ALLOC")
        self.bng.run(f"ip route add {subscriber.address} dev {subscriber.line}")
        subscriber.host.add_address("eth0", f"{subscriber.address}/24", GATEWAY_ADDRESS)

    def disconnect_subscriber(self, subscriber: Subscriber) -> None:
        assert subscriber.dhcp_client
        subscriber.dhcp_client.stop()
        self.bng.run(f"ip link set {subscriber.line} down")
        self.log_port_block(subscriber, "RELEASE")
        with self.accounting_lock:
            self.online.remove(subscriber)
            self.send_accounting(subscriber, "Stop")
