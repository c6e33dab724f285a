"""Every sandbox has the same addresses, on a link to a namespace of its own that leads nowhere.

    sandbox: eth0 ── tap (microVM) or veth (container) ── uplink: its edge namespace on the host

The edge has no other interface, and refuses whatever arrives, until `listen_at_edge` diverts TCP and DNS to a pair
of sockets. The addresses are from a block that is reserved for documentation, so they hide no real host. These
functions change the calling thread's namespace: call them through `in_disposable_thread`.
"""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Interface
from pathlib import Path
from typing import IO

from sandfarm_core.errors import HostError
from sandfarm_workers.host import linux
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.host.programs import run

GATEWAY, GUEST, PREFIX_LENGTH = "192.0.2.1", "192.0.2.2", 30
GATEWAY_MAC, GUEST_MAC = "02:53:46:00:00:01", "02:53:46:00:00:02"
UPLINK = "uplink"

_TUNSETIFF, _TUNSETPERSIST, _TUNSETOWNER = 0x400454CA, 0x400454CB, 0x400454CC
_SIOCSIFFLAGS, _SIOCSIFADDR, _SIOCSIFNETMASK, _SIOCSIFHWADDR = 0x8914, 0x8916, 0x891C, 0x8924
_IFF_UP, _IFF_MULTICAST, _IFF_TAP, _IFF_NO_PI, _ETHER = 1, 0x1000, 2, 0x1000, 1
_PROXY_PORT, _DNS_PORT, _DIVERTED = 3129, 53, 1
_FIREWALL = """
table inet sandfarm
delete table inet sandfarm
table inet sandfarm {{
    chain prerouting {{
        type filter hook prerouting priority mangle; policy drop;
        meta nfproto != ipv4 drop
        ip saddr != {guest} drop
        {diversion}
        meta l4proto tcp reject with tcp reset
        reject with icmp type port-unreachable
    }}
    chain input {{ type filter hook input priority filter; policy drop; meta mark {diverted} accept; }}
    chain forward {{ type filter hook forward priority filter; policy drop; }}
}}
"""
# TPROXY keeps no state, so a guest cannot fill the host's connection table as it could with NAT. It matches only
# while a socket listens. While the proxy restarts, packets are dropped, so that the guest sends them again.
_DIVERSION = f"""
        udp dport {_DNS_PORT} tproxy ip to {GATEWAY}:{_DNS_PORT} meta mark set {_DIVERTED} accept
        udp dport {_DNS_PORT} drop
        ip daddr != {GATEWAY} meta l4proto tcp tproxy ip to {GATEWAY}:{_PROXY_PORT} meta mark set {_DIVERTED} accept
        ip daddr != {GATEWAY} meta l4proto tcp drop
"""
_DELIVER_DIVERTED = [
    "link set lo up",
    "route replace local default dev lo table 100",
    f"rule add priority 100 fwmark {_DIVERTED} table 100",
]
# Commands for `ip`, on the sandbox's side.
GUEST_SETUP = [
    "link set lo up",
    f"address add {GUEST}/{PREFIX_LENGTH} dev eth0",
    "link set eth0 up",
    f"route add default via {GATEWAY}",
]


def enter_microvm_network(machine: Machine, uid: int) -> None:
    """Leave the thread in a new edge namespace, with a tap device that `uid` may open."""
    _enter_edge(machine)
    with open("/dev/net/tun", "r+b", 0) as tap:
        _ask_about_uplink(tap, _TUNSETIFF, struct.pack("H", _IFF_TAP | _IFF_NO_PI))
        fcntl.ioctl(tap, _TUNSETOWNER, uid)
        fcntl.ioctl(tap, _TUNSETPERSIST, 1)
    _raise_uplink()


@contextmanager
def container_network(machine: Machine) -> Iterator[None]:
    """Put the thread in a new namespace for a container. By the end of the block it is linked to a new edge namespace.

    The host's root owns both, so root in the container can change neither.
    """
    linux.unshare(linux.CLONE_NEWNET)
    linking = linux.start_disposable_thread(lambda: _link_to_new_edge(machine))
    try:
        yield
    finally:
        linking.result()


def _link_to_new_edge(machine: Machine) -> None:
    with open(linux.OWN_NETWORK) as guest:
        peer = f"name eth0 address {GUEST_MAC} netns /proc/{os.getpid()}/fd/{guest.fileno()}"
        _enter_edge(machine)
        _ip([f"link add {UPLINK} type veth peer {peer}"])
        _raise_uplink()
        linux.setns(guest.fileno())
    _ip(GUEST_SETUP)
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")


def listen_at_edge(pin: Path, cleanup: ExitStack) -> list[socket.socket]:
    """Enter an edge namespace, and return a socket for all of the guest's TCP and one for its DNS. Repeatable."""
    with pin.open() as edge:
        linux.setns(edge.fileno())
    try:
        _ip(_DELIVER_DIVERTED)
    except HostError as error:
        if "File exists" not in str(error):  # the rule, from an earlier call
            raise
    _set_firewall(_DIVERSION)
    sockets = []
    for kind, port in ((socket.SOCK_STREAM, _PROXY_PORT), (socket.SOCK_DGRAM, _DNS_PORT)):
        sockets.append(each := cleanup.enter_context(socket.socket(socket.AF_INET, kind)))
        each.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        each.bind((GATEWAY, port))
    sockets[0].listen(256)
    return sockets


def refuse_at_edge(pin: Path) -> None:
    """Enter an edge namespace, and undo the diversion."""
    with pin.open() as edge:
        linux.setns(edge.fileno())
    _set_firewall()


def _set_firewall(diversion: str = "") -> None:
    run("nft", "-f", "-", input=_FIREWALL.format(guest=GUEST, diversion=diversion, diverted=_DIVERTED).encode())


def _enter_edge(machine: Machine) -> None:
    linux.unshare(linux.CLONE_NEWNET)
    machine.keep_network()
    _set_firewall()
    Path("/proc/sys/net/ipv4/icmp_ratemask").write_text("0")  # A refusal that is left out would be a timeout.
    # The firewall does not see ARP, whose forged senders would fill the neighbour table that all namespaces share.
    Path("/proc/sys/net/ipv4/conf/all/rp_filter").write_text("1")


def _raise_uplink() -> None:
    """By the calls that `ifconfig` makes, which spares each microVM the start of `ip`."""
    link = IPv4Interface(f"{GATEWAY}/{PREFIX_LENGTH}")
    with socket.socket(type=socket.SOCK_DGRAM) as kernel:
        _ask_about_uplink(
            kernel, _SIOCSIFHWADDR, struct.pack("H6s", _ETHER, bytes.fromhex(GATEWAY_MAC.replace(":", "")))
        )
        for request, address in ((_SIOCSIFADDR, link.ip), (_SIOCSIFNETMASK, link.netmask)):
            _ask_about_uplink(kernel, request, struct.pack("H2x4s", socket.AF_INET, address.packed))
        _ask_about_uplink(kernel, _SIOCSIFFLAGS, struct.pack("H", _IFF_UP | _IFF_MULTICAST))


def _ask_about_uplink(file: IO[bytes] | socket.socket, request: int, argument: bytes) -> None:
    fcntl.ioctl(file, request, struct.pack("16s24s", UPLINK.encode(), argument))


def _ip(commands: list[str]) -> None:
    run("ip", "-batch", "-", input="".join(f"{command}\n" for command in commands).encode())
