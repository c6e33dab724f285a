"""Every sandbox has the same addresses, on a link to a namespace of its own that leads nowhere.

    sandbox: eth0 ── tap (microVM) or veth (container) ── uplink: its edge namespace on the host

The edge has no other interface, and refuses whatever arrives, until `listen_at_edge` diverts TCP and DNS to a pair
of sockets. The addresses are from a block that is reserved for documentation, so they hide no real host. These
functions change the calling thread's namespace: call them through `in_disposable_thread`.
"""

import fcntl
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from sandfarm_workers.host import ip, linux, nftables
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.host.netlink import Message

GATEWAY, GUEST, PREFIX_LENGTH = "192.0.2.1", "192.0.2.2", 30
GATEWAY_MAC, GUEST_MAC = "02:53:46:00:00:01", "02:53:46:00:00:02"
UPLINK = "uplink"

_TUNSETIFF, _TUNSETPERSIST, _TUNSETOWNER = 0x400454CA, 0x400454CB, 0x400454CC
_IFF_TAP, _IFF_NO_PI = 2, 0x1000
_PROXY_PORT, _DNS_PORT, _DIVERTED, _ROUTING_TABLE = 3129, 53, 1, 100
REFUSING = f"""
table inet sandfarm {{
    chain diversion {{}}
    chain prerouting {{
        type filter hook prerouting priority mangle; policy drop;
        meta nfproto != ipv4 drop
        ip saddr != {GUEST} drop
        jump diversion
        meta l4proto tcp reject with tcp reset
        reject with icmp type port-unreachable
    }}
    chain input {{ type filter hook input priority filter; policy drop; meta mark {_DIVERTED} accept; }}
    chain forward {{ type filter hook forward priority filter; policy drop; }}
}}
"""
# TPROXY keeps no state, so a guest cannot fill the host's connection table as it could with NAT. It matches only
# while a socket listens. While the proxy restarts, packets are dropped, so that the guest sends them again.
DIVERTING = f"""{REFUSING}
table inet sandfarm {{
    chain diversion {{
        udp dport {_DNS_PORT} tproxy ip to {GATEWAY}:{_DNS_PORT} meta mark set {_DIVERTED} accept
        udp dport {_DNS_PORT} drop
        ip daddr != {GATEWAY} meta l4proto tcp tproxy ip to {GATEWAY}:{_PROXY_PORT} meta mark set {_DIVERTED} accept
        ip daddr != {GATEWAY} meta l4proto tcp drop
    }}
}}
"""


def enter_microvm_network(machine: Machine, uid: int) -> None:
    """Leave the thread in a new edge namespace, with a tap device that `uid` may open."""
    _enter_edge(machine)
    with open("/dev/net/tun", "r+b", 0) as tap:
        fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", UPLINK.encode(), _IFF_TAP | _IFF_NO_PI))
        fcntl.ioctl(tap, _TUNSETOWNER, uid)
        fcntl.ioctl(tap, _TUNSETPERSIST, 1)
    ip.apply(*_end_of_link(UPLINK, (GATEWAY, GATEWAY_MAC), (GUEST, GUEST_MAC)))


def enter_container_network(machine: Machine) -> None:
    """Leave the thread in a new namespace for a container, which is linked to a new edge namespace.

    The host's root owns both, so root in the container can change neither.
    """
    linux.unshare(linux.CLONE_NEWNET)
    with open(linux.OWN_NETWORK) as guest:
        _enter_edge(machine)
        ip.apply(ip.add_veth(UPLINK, "eth0", guest.fileno()))
        ip.apply(*_end_of_link(UPLINK, (GATEWAY, GATEWAY_MAC), (GUEST, GUEST_MAC)))
        linux.setns(guest.fileno())
    eth0 = _end_of_link("eth0", (GUEST, GUEST_MAC), (GATEWAY, GATEWAY_MAC))
    ip.apply(ip.bring_up(ip.LOOPBACK), *eth0, ip.add_default_route(GATEWAY))
    _set("ipv4/ip_unprivileged_port_start", 0)


def listen_at_edge(machine: Machine, cleanup: ExitStack, *, is_refusing: bool) -> list[socket.socket]:
    """Enter an edge namespace, and return a socket for all of the guest's TCP and one for its DNS. Repeatable.

    `is_refusing` says that this worker has given it the rules of `REFUSING`, and none since.
    """
    with machine.network_namespace.open() as edge:
        linux.setns(edge.fileno())
    to_self = ip.route_all_to_self(_ROUTING_TABLE)
    with suppress(FileExistsError):  # the rule, from an earlier call
        ip.apply(ip.bring_up(ip.LOOPBACK), to_self, ip.add_rule(100, _DIVERTED, _ROUTING_TABLE))
    if is_refusing:
        nftables.add([each for each in nftables.compiled(DIVERTING) if each not in nftables.compiled(REFUSING)])
    else:
        nftables.replace(nftables.compiled(DIVERTING))
    sockets = []
    for kind, port in ((socket.SOCK_STREAM, _PROXY_PORT), (socket.SOCK_DGRAM, _DNS_PORT)):
        sockets.append(each := cleanup.enter_context(socket.socket(socket.AF_INET, kind)))
        each.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        each.bind((GATEWAY, port))
    sockets[0].listen(256)
    return sockets


def refuse_at_edge(machine: Machine) -> None:
    """Enter an edge namespace, and undo the diversion."""
    with machine.network_namespace.open() as edge:
        linux.setns(edge.fileno())
    nftables.replace(nftables.compiled(REFUSING))


def _enter_edge(machine: Machine) -> None:
    linux.unshare(linux.CLONE_NEWNET)
    machine.keep_network()
    nftables.add(nftables.compiled(REFUSING))
    _set("ipv4/icmp_ratemask", 0)  # A refusal that is left out would be a timeout.
    # The firewall does not see ARP, whose forged senders would fill the neighbour table that all namespaces share.
    _set("ipv4/conf/all/rp_filter", 1)
    with suppress(FileNotFoundError):  # It would only keep the kernel's timers busy. A host may have no IPv6.
        _set("ipv6/conf/all/disable_ipv6", 1)


def _end_of_link(name: str, own: tuple[str, str], other: tuple[str, str]) -> Sequence[Message]:
    """Each end is an address and a MAC. A neighbour that is fixed takes none of the host's 1,024 learnt entries."""
    device, (address, mac) = socket.if_nametoindex(name), own
    return ip.bring_up(device, mac), ip.add_address(device, address, PREFIX_LENGTH), ip.add_neighbour(device, *other)


def _set(name: str, value: int) -> None:
    linux.write_setting(f"/proc/sys/net/{name}", value)
