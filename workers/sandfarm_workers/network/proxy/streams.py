"""Byte streams over a socket and over TLS. They read only when asked, so a slow reader slows the writer."""

import asyncio
import socket
import ssl
import struct
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol

BLOCK_BYTES = 128 << 10
_RECORD_BYTES = 16 << 10


class Stream(Protocol):
    async def receive(self) -> bytes:
        """Empty at the end. Canceling it loses nothing."""

    async def send(self, data: bytes) -> None: ...

    async def finish(self) -> None:
        """Say that nothing more will be sent."""


class SocketStream:
    def __init__(self, peer: socket.socket) -> None:
        peer.setblocking(False)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 300)
        self.socket = peer
        self._loop = asyncio.get_running_loop()
        self._unread = b""

    async def receive(self) -> bytes:
        await asyncio.sleep(0)  # A peer that is always ready must not starve the others.
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        while True:  # `sock_recv` would lose what it has read if it is canceled at that moment.
            with suppress(BlockingIOError):
                return self.socket.recv(BLOCK_BYTES)
            readable = asyncio.Event()
            self._loop.add_reader(self.socket.fileno(), readable.set)
            try:
                await readable.wait()
            finally:
                self._loop.remove_reader(self.socket.fileno())

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    async def send(self, data: bytes) -> None:
        await self._loop.sock_sendall(self.socket, data)

    async def finish(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def is_quiet(self) -> bool:
        """Whether it is open, with nothing to read."""
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self, *, reset: bool = False) -> None:
        """A reset also drops what the kernel has yet to send."""
        if reset:
            with suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class TlsStream:
    """Without a server name it is the server's side."""

    def __init__(self, inner: SocketStream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._sending = asyncio.Lock()

    async def shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return await self._flush()
            except ssl.SSLWantReadError:
                await self._flush()
                if not await self._fill():
                    raise ConnectionResetError("the connection ended during the TLS handshake") from None

    async def receive(self) -> bytes:
        records: list[bytes] = []
        while True:
            try:
                while record := self._tls.read(_RECORD_BYTES):
                    records.append(record)
                return b"".join(records)
            except ssl.SSLZeroReturnError:
                return b"".join(records)
            except ssl.SSLWantReadError:
                if records:
                    return b"".join(records)
                if self._outgoing.pending > BLOCK_BYTES:  # answers to a peer that asks and never reads
                    await self._flush()
                if not await self._fill():
                    return b""

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def finish(self) -> None:
        with suppress(ssl.SSLError):  # It would wait for the peer's own farewell.
            self._tls.unwrap()
        await self._flush()
        await self._inner.finish()

    async def _fill(self) -> bool:
        return bool(self._incoming.write(await self._inner.receive()))

    async def _flush(self) -> None:
        async with self._sending:
            if data := self._outgoing.read():
                await self._inner.send(data)


async def copy(source: Stream, target: Stream) -> None:
    while data := await source.receive():
        await target.send(data)
    await target.finish()


async def together(*jobs: Coroutine[Any, Any, None], until_first: bool = False) -> None:
    """Run jobs until all have ended, or the first. A failure ends the rest, and none outlives this call."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED if until_first else asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
