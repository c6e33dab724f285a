"""What the worker says to its proxy over their socket pair. Each request gets one `Reply`."""

import socket
import struct
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from sandfarm_core.network.audit import Entry
from sandfarm_core.network.policy import Policy
from sandfarm_core.network.reach import Surroundings
from sandfarm_core.network.secrets import OpenSecret

_LENGTH = struct.Struct("!I")
_MAX_MESSAGE_BYTES = 64 << 20


class Start(Struct, frozen=True, tag=True):
    authority: bytes
    extra_roots: str
    max_connections: int
    time_scale: float
    mib_per_s: int
    root: str  # an empty folder


class SignWith(Struct, frozen=True, tag=True):
    """Open connections go on."""

    authority: bytes


class Enforce(Struct, frozen=True, tag=True):
    """The first for a machine carries its TCP and UDP sockets. Connections that it forbids close before the reply."""

    machine_id: str
    policy: Policy
    secrets: list[OpenSecret]


class Release(Struct, frozen=True, tag=True):
    machine_id: str


class Collect(Struct, frozen=True, tag=True):
    """Hand over a machine's new log entries."""

    machine_id: str


class Poll(Struct, frozen=True, tag=True):
    """Only asks for the reply."""


class Reply(Struct, frozen=True):
    entries: list[Entry] = []
    have_entries: list[str] = []  # machines


Request = Surroundings | SignWith | Enforce | Release | Collect | Poll


def send(peer: socket.socket, message: Struct, sockets: Sequence[socket.socket] = ()) -> None:
    data = msgspec.msgpack.encode(message)
    socket.send_fds(peer, [_LENGTH.pack(len(data))], [each.fileno() for each in sockets])
    peer.sendall(data)


def receive(peer: socket.socket, kind: Any, max_sockets: int = 0) -> tuple[Any, list[socket.socket]]:
    head, fds, _, _ = socket.recv_fds(peer, _LENGTH.size, max_sockets)
    if len(head) < _LENGTH.size or (length := _LENGTH.unpack(head)[0]) > _MAX_MESSAGE_BYTES:
        raise ConnectionResetError("the other side has ended")
    data = bytearray()
    while len(data) < length:
        if not (block := peer.recv(length - len(data))):
            raise ConnectionResetError("the other side has ended")
        data += block
    return msgspec.msgpack.decode(data, type=kind), [socket.socket(fileno=fd) for fd in fds]
