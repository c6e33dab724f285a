"""Netlink, by which the kernel's network is set up, in the calling thread's namespace. See netlink(7)."""

import os
import socket
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ROUTE, NETFILTER = 0, 12
ACKNOWLEDGE, REPLACE, EXCLUSIVE, CREATE, APPEND = 4, 0x100, 0x200, 0x400, 0x800
_REQUEST, _DUMP = 1, 0x300
_ERROR, _DONE = 2, 3
_NO_FLAGS = 0x3FFF
_MESSAGE, _ATTRIBUTE = struct.Struct("=IHH8x"), struct.Struct("=HH")  # Each begins with its length and its kind.
_MAX_REPLY_BYTES = 32 << 10


class Message(NamedTuple):
    kind: int
    flags: int
    body: bytes


def attribute(kind: int, value: bytes | str | int) -> bytes:
    if isinstance(value, int):
        value = struct.pack("=I", value)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def only_attributes(data: bytes, kinds: Sequence[int]) -> bytes:
    return b"".join(attribute(kind, value) for kind, value in _split(data, _ATTRIBUTE) if kind & _NO_FLAGS in kinds)


def send(protocol: int, messages: Sequence[Message]) -> None:
    """The last one that changes something must ask to be acknowledged, and no other. Errors come before that."""
    next(_replies(protocol, messages))


def dump(protocol: int, kind: int, body: bytes) -> Iterator[Message]:
    for answer, data in _replies(protocol, [Message(kind, _DUMP, body)]):
        if answer == _DONE:
            return
        yield Message(answer, 0, data)


def _replies(protocol: int, messages: Sequence[Message]) -> Iterator[tuple[int, bytes]]:
    framed = (_MESSAGE.pack(_MESSAGE.size + len(body), kind, _REQUEST | flags) + body for kind, flags, body in messages)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as kernel:
        kernel.sendall(b"".join(framed))
        while True:  # The kernel has done all by the time that a call returns, so there is nothing to wait for.
            for kind, body in _split(kernel.recv(_MAX_REPLY_BYTES, socket.MSG_DONTWAIT), _MESSAGE):
                if kind in (_ERROR, _DONE) and (number := -struct.unpack_from("=i", body)[0]):
                    raise OSError(number, f"the kernel refused a change to a network: {os.strerror(number)}")
                yield kind, body


def _split(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(data):
        length, kind, *_ = header.unpack_from(data, offset)
        yield kind, data[offset + header.size : offset + length]
        offset += length + -length % 4
