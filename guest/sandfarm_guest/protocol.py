"""The wire format between a host and a guest agent.

A connection carries one request at a time. The agent greets with `hello`, the host sends a request message, and the
agent answers `ok` or `error`; a stream follows where the request opens one. The host closes first, because
vsock has no reliable half-close. `docs/explanation/architecture.md` lists the messages.

A frame is a channel byte, a 32-bit length and a payload: a JSON object on the message channel, and on the
others a 64-bit stream offset followed by bytes.
"""

from __future__ import annotations

import struct

from sandfarm_guest.light import dumps, loads

TYPE_CHECKING = False  # Importing typing would cost every sandbox time and memory.
if TYPE_CHECKING:
    from typing import Any

Message = dict[str, "Any"]

VERSION = 3
VSOCK_PORT = 52
TOOLS = "/.sandfarm"  # where the tools image is mounted
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # of a command that is given none
BUILD_FOLDER = "/.sandfarm-build"  # what a build keeps on its sandbox's disk, and in no layer
MODULES = f"{TOOLS}/modules"  # on a microVM's: those of its kernel, and a `modprobe` for them
ATTRIBUTE_HEADER, FILE_CAPABILITIES = "SCHILY.xattr.", "security.capability"  # in a build's tars

STDIN, STDOUT, STDERR, FILE, MESSAGE = range(5)
STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr"}

MAX_MESSAGE_BYTES = 4 << 20
MAX_CHUNK_BYTES = 256 << 10
MAX_CHANGES = 64  # of files, in one message
# How much of each stream of a command may be on its way without having been acknowledged.
WINDOW_BYTES = 1 << 20

_HEADER = struct.Struct(">BI")
_OFFSET = struct.Struct(">Q")


def is_kept_attribute(name: str) -> bool:
    """Whether a template keeps an extended attribute. The others steer the kernel, or an overlay."""
    return name == FILE_CAPABILITIES or (name.startswith("user.") and not name.startswith("user.overlay."))


def tools_python(root: str = TOOLS) -> list[str]:
    """Start the tools' interpreter through its own loader: the template's C library may be another, or missing."""
    return [f"{root}/lib/ld.so", "--library-path", f"{root}/lib", f"{root}/bin/sandfarm-agent", "-ISB", "-Xutf8"]


class ProtocolError(Exception):
    """The peer sent something that the protocol does not allow."""


class Chunk:
    """Bytes of one stream, and where in that stream they begin."""

    __slots__ = ("channel", "data", "offset")

    def __init__(self, channel: int, offset: int, data: bytes) -> None:
        self.channel = channel
        self.offset = offset
        self.data = data


def encode(frame: Message | Chunk) -> bytes:
    if isinstance(frame, Chunk):
        return _HEADER.pack(frame.channel, _OFFSET.size + len(frame.data)) + _OFFSET.pack(frame.offset) + frame.data
    payload = dumps(frame).encode()
    return _HEADER.pack(MESSAGE, len(payload)) + payload


class Decoder:
    """Cuts a byte stream into frames. A bad header is refused before its payload is awaited."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_frame(self) -> Message | Chunk | None:
        if len(self._buffer) < _HEADER.size:
            return None
        channel, length = _HEADER.unpack_from(self._buffer)
        _check_header(channel, length)
        end = _HEADER.size + length
        if len(self._buffer) < end:
            return None
        frame: Message | Chunk
        if channel == MESSAGE:
            frame = _parse_message(self._buffer[_HEADER.size : end])
        else:
            (offset,) = _OFFSET.unpack_from(self._buffer, _HEADER.size)
            frame = Chunk(channel, offset, bytes(memoryview(self._buffer)[_HEADER.size + _OFFSET.size : end]))
        del self._buffer[:end]
        return frame


def _check_header(channel: int, length: int) -> None:
    if channel > MESSAGE:
        raise ProtocolError(f"unknown channel {channel}")
    fits = length <= MAX_MESSAGE_BYTES if channel == MESSAGE else 0 < length - _OFFSET.size <= MAX_CHUNK_BYTES
    if not fits:
        raise ProtocolError(f"a frame of {length} bytes on channel {channel}")


def _parse_message(payload: bytearray) -> Message:
    try:
        message = loads(payload.decode())
    except (ValueError, RecursionError):
        raise ProtocolError("a message that is not JSON") from None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("a message without a type")
    return message
