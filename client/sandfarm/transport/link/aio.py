"""HTTP/1.1, as in RFC 9112, on httpcore's sockets. httpcore's own would add a tenth to a short command's time."""

import re
import time
from collections.abc import AsyncIterator
from typing import Any

import httpcore

from sandfarm.transport import on_asyncio as runtime
from sandfarm.transport.calls import BLOCK_BYTES, T, as_bytes
from sandfarm.transport.reach import CONNECT_S, KEEP_ALIVE_S, SILENCE_S, Request, Route

_MAX_HEAD_BYTES = 100 << 10
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) ([0-9]{3})( .*)?")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(;.*)?")


class AsyncLink:
    """It carries one request at a time. Every failure of the network or the server is one of httpcore's errors."""

    def __init__(self, stream: httpcore.AsyncNetworkStream) -> None:
        self._stream = stream
        self._unread = bytearray()
        self._left: int | None = None  # of the body, if its length is known
        self._is_chunked = self._stays_open = False
        self.idle_since: float | None = None  # once a reply has been read to its end, if another request may follow

    @classmethod
    async def connect(cls, route: Route) -> "AsyncLink":
        first = route.proxy or route.farm
        link = cls(await runtime.NetworkBackend().connect_tcp(first.host, first.port, CONNECT_S))
        try:
            if first.tls:
                link._stream = await link._stream.start_tls(first.tls, first.host, CONNECT_S)
            if route.proxy and route.farm.tls:
                status, _ = await link.send(route.tunnel_request())
                if not 200 <= status < 300:
                    raise httpcore.ProxyError(f"the proxy answered with status {status}")
                link = cls(await link._stream.start_tls(route.farm.tls, route.farm.host, CONNECT_S))
        except BaseException:
            await link.close()
            raise
        return link

    async def close(self) -> None:
        await self._stream.aclose()

    def has_expired(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        is_fresh = self.idle_since is not None and time.monotonic() < self.idle_since + KEEP_ALIVE_S
        return not is_fresh or bool(self._stream.get_extra_info("is_readable"))

    async def send(self, request: Request) -> tuple[int, dict[str, str]]:
        """Returns the reply's status, and its headers with their names in lower case."""
        self.idle_since, self._stays_open = None, True
        try:
            await self._write(request)
        except httpcore.WriteError:  # The server may have said why it took no more.
            self._stays_open = False
        status = 100
        while status < 200:
            status, headers = await self._read_head()
        self._is_chunked, self._left = False, None
        if request.method == "HEAD" or status in (204, 304):
            self._left = 0
        elif coding := headers.get("transfer-encoding"):
            _require(coding.lower() == "chunked", "an unknown Transfer-Encoding")
            self._is_chunked = True
        elif (length := headers.get("content-length")) is not None:
            _require(length.isdecimal() and len(length) < 20, "a bad Content-Length")
            self._left = int(length)
        return status, headers

    async def body(self) -> AsyncIterator[bytes]:
        """Yield each piece as soon as it arrives."""
        if self._left is None and not self._is_chunked:
            while piece := await self._read_up_to(BLOCK_BYTES):
                yield piece
            return
        while size := await self._read_chunk_size() if self._is_chunked else self._left:
            while size:
                piece = _require(await self._read_up_to(size), "only a part of its reply")
                self._left = size = size - len(piece)
                yield piece
            if self._is_chunked:
                _require(not await self._read_until(b"\r\n"), "a chunk that is too long")
        while self._is_chunked and await self._read_until(b"\r\n"):  # trailers
            pass
        if self._stays_open and not self._unread:
            self.idle_since = time.monotonic()

    async def _write(self, request: Request) -> None:
        if isinstance(request.body, bytes) and len(request.body) <= BLOCK_BYTES:
            await self._stream.write(request.head + request.body, SILENCE_S)
            return
        await self._stream.write(request.head, SILENCE_S)
        sent = 0
        async for block in _in_blocks(request.body):
            sent += len(block)
            if request.length is not None and sent > request.length:
                break
            framed = b"%x\r\n%s\r\n" % (len(block), block) if request.length is None else block
            await self._stream.write(framed, SILENCE_S)
        if request.length is None:
            await self._stream.write(b"0\r\n\r\n", SILENCE_S)
        elif sent != request.length:
            raise httpcore.LocalProtocolError(f"what was to be sent no longer has {request.length} bytes")

    async def _read_head(self) -> tuple[int, dict[str, str]]:
        first, *lines = (await self._read_until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        match = _require(_STATUS_LINE.fullmatch(first), "something other than HTTP/1")
        headers = {name.lower(): value.strip(" \t") for name, _, value in (line.partition(":") for line in lines)}
        if match[1] == "0" or "close" in headers.get("connection", "").lower():
            self._stays_open = False
        return int(match[2]), headers

    async def _read_chunk_size(self) -> int:
        return int(_require(_CHUNK_SIZE.fullmatch(await self._read_until(b"\r\n")), "a chunk without a size")[1], 16)

    async def _read_until(self, end: bytes) -> bytes:
        while (size := self._unread.find(end)) < 0:
            _require(len(self._unread) < _MAX_HEAD_BYTES, "an overlong head")
            self._unread += _require(await self._stream.read(_MAX_HEAD_BYTES, SILENCE_S), "no whole reply, and hung up")
        return self._take(size + len(end))[:size]

    async def _read_up_to(self, size: int) -> bytes:
        return self._take(size) or await self._stream.read(min(size, BLOCK_BYTES), SILENCE_S)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken


def _require(value: T | None, what_came: str) -> T:
    if not value:
        raise httpcore.RemoteProtocolError(f"the server sent {what_came}")
    return value


async def _in_blocks(body: Any) -> AsyncIterator[bytes]:
    """httpcore copies the rest of a block after each partial send, and an empty block would end a chunked body."""
    if isinstance(body, bytes):
        for start in range(0, len(body), BLOCK_BYTES):
            yield body[start : start + BLOCK_BYTES]
    else:
        async for piece in runtime.blocks_of(body):
            async for block in _in_blocks(as_bytes(piece)):
                yield block
