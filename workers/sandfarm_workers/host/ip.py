"""What `ip` would do, without the milliseconds that it takes to start. Each change is a message of rtnetlink(7)."""

import socket
import struct

from sandfarm_workers.host import netlink
from sandfarm_workers.host.netlink import CREATE, EXCLUSIVE, REPLACE, Message, attribute

LOOPBACK = 1  # Devices are named by their index.
_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE, _NEW_NEIGHBOUR, _NEW_RULE = 16, 20, 24, 28, 32
_LINK, _ADDRESS, _NEIGHBOUR = struct.Struct("=4xiII"), struct.Struct("=BB2xi"), struct.Struct("=B3xiH2x")
_ROUTE = struct.Struct("=B3xBBBB4x")  # family, table, origin, scope and type. A rule has the same head.
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_LINKINFO, _IFLA_NET_NS_FD = 1, 3, 18, 28
_IFLA_INFO_KIND, _IFLA_INFO_DATA, _VETH_INFO_PEER = 1, 2, 1
_IFA_LOCAL, _RTA_OIF, _RTA_GATEWAY, _NDA_DST, _NDA_LLADDR, _FRA_PRIORITY, _FRA_FWMARK = 2, 4, 5, 1, 2, 6, 10
_IFF_UP, _NUD_PERMANENT, _FR_ACT_TO_TBL = 1, 0x80, 1
_RT_TABLE_MAIN, _RTPROT_BOOT, _RT_SCOPE_HOST, _RTN_UNICAST, _RTN_LOCAL = 254, 3, 254, 1, 2


def apply(*changes: Message) -> None:
    """Each is tried, and the first failure is raised."""
    *others, last = changes
    netlink.send(netlink.ROUTE, [*others, last._replace(flags=last.flags | netlink.ACKNOWLEDGE)])


def add_veth(name: str, peer_name: str, peer_namespace_fd: int) -> Message:
    peer = _LINK.pack(0, 0, 0) + attribute(_IFLA_IFNAME, peer_name) + attribute(_IFLA_NET_NS_FD, peer_namespace_fd)
    info = attribute(_IFLA_INFO_KIND, "veth") + attribute(_IFLA_INFO_DATA, attribute(_VETH_INFO_PEER, peer))
    body = _LINK.pack(0, 0, 0) + attribute(_IFLA_IFNAME, name) + attribute(_IFLA_LINKINFO, info)
    return Message(_NEW_LINK, CREATE | EXCLUSIVE, body)


def bring_up(device: int, mac: str = "") -> Message:
    address = attribute(_IFLA_ADDRESS, _mac_bytes(mac)) if mac else b""
    return Message(_NEW_LINK, 0, _LINK.pack(device, _IFF_UP, _IFF_UP) + address)


def add_address(device: int, address: str, prefix_length: int) -> Message:
    body = _ADDRESS.pack(socket.AF_INET, prefix_length, device) + attribute(_IFA_LOCAL, socket.inet_aton(address))
    return Message(_NEW_ADDRESS, CREATE | EXCLUSIVE, body)


def add_neighbour(device: int, address: str, mac: str) -> Message:
    body = _NEIGHBOUR.pack(socket.AF_INET, device, _NUD_PERMANENT) + attribute(_NDA_DST, socket.inet_aton(address))
    return Message(_NEW_NEIGHBOUR, CREATE | REPLACE, body + attribute(_NDA_LLADDR, _mac_bytes(mac)))


def add_default_route(gateway: str) -> Message:
    head = _ROUTE.pack(socket.AF_INET, _RT_TABLE_MAIN, _RTPROT_BOOT, 0, _RTN_UNICAST)
    return Message(_NEW_ROUTE, CREATE | EXCLUSIVE, head + attribute(_RTA_GATEWAY, socket.inet_aton(gateway)))


def route_all_to_self(table: int) -> Message:
    head = _ROUTE.pack(socket.AF_INET, table, _RTPROT_BOOT, _RT_SCOPE_HOST, _RTN_LOCAL)
    return Message(_NEW_ROUTE, CREATE | REPLACE, head + attribute(_RTA_OIF, LOOPBACK))


def add_rule(priority: int, mark: int, table: int) -> Message:
    body = _ROUTE.pack(socket.AF_INET, table, 0, 0, _FR_ACT_TO_TBL) + attribute(_FRA_PRIORITY, priority)
    return Message(_NEW_RULE, CREATE | EXCLUSIVE, body + attribute(_FRA_FWMARK, mark))


def _mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))
