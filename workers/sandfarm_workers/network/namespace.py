"""Every sandbox has the same addresses, on a link to a namespace of its own that leads nowhere.

    sandbox: eth0 ── tap (microVM) or veth (container) ── uplink: its edge namespace on the host

The edge has no other interface, and drops whatever arrives. The addresses are from a block that is reserved
for documentation, so they hide no real host. These functions change the calling thread's namespace: call them
through `in_disposable_thread`.
"""

import os
from pathlib import Path

from sandfarm_workers import linux
from sandfarm_workers.programs import run

GATEWAY, GUEST, PREFIX_LENGTH = "192.0.2.1", "192.0.2.2", 30
GATEWAY_MAC, GUEST_MAC = "02:53:46:00:00:01", "02:53:46:00:00:02"
UPLINK = "uplink"

_OWN_NAMESPACE = "/proc/thread-self/ns/net"
_DROP_ALL = b"""
table inet sandfarm {
    chain input { type filter hook input priority filter; policy drop; }
    chain forward { type filter hook forward priority filter; policy drop; }
}
"""
# Commands for `ip`, on the sandbox's side.
GUEST_SETUP = [
    "link set lo up",
    f"address add {GUEST}/{PREFIX_LENGTH} dev eth0",
    "link set eth0 up",
    f"route add default via {GATEWAY}",
]


def enter_microvm_network(pin: Path, uid: int) -> None:
    """Leave the thread in a new edge namespace, with a tap device that `uid` may open."""
    _enter_edge(pin, f"tuntap add dev {UPLINK} mode tap user {uid}")


def enter_container_network(pin: Path) -> None:
    """Leave the thread in a new namespace for a container, linked to a new edge namespace.

    The host's root owns both, so root in the container can change neither.
    """
    linux.unshare(linux.CLONE_NEWNET)
    with open(_OWN_NAMESPACE) as guest:
        peer = f"name eth0 address {GUEST_MAC} netns /proc/{os.getpid()}/fd/{guest.fileno()}"
        _enter_edge(pin, f"link add {UPLINK} type veth peer {peer}")
        linux.setns(guest.fileno())
    _ip(GUEST_SETUP)
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")


def _enter_edge(pin: Path, add_uplink: str) -> None:
    linux.unshare(linux.CLONE_NEWNET)
    pin.touch()
    linux.mount(_OWN_NAMESPACE, pin, flags=linux.MS_BIND)
    run("nft", "-f", "-", input=_DROP_ALL)
    address = f"address add {GATEWAY}/{PREFIX_LENGTH} dev {UPLINK}"
    _ip([add_uplink, address, f"link set {UPLINK} address {GATEWAY_MAC} up"])


def _ip(commands: list[str]) -> None:
    run("ip", "-batch", "-", input="".join(f"{command}\n" for command in commands).encode())
