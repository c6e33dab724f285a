"""HTTP with retries. It uses httpcore, the engine of httpx, because httpx itself is slow to load."""

import json
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpcore

from sandfarm.errors import SandfarmError, unavailable
from sandfarm.transport import on_asyncio as runtime
from sandfarm.transport.calls import BLOCK_BYTES, Call, LineReader, Page, T, as_bytes
from sandfarm.transport.discovery import Connection
from sandfarm.transport.reach import Route
from sandfarm.transport.retries import Backoff, Throttle

_MAX_IDLE = 128
_HTTP_ERRORS = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError)


class AsyncResponse:
    """A reply whose body is yet to be read."""

    def __init__(self, raw: httpcore.Response, call: Call[Any]) -> None:
        self._raw = raw
        self._call = call
        self.status_code = raw.status
        self.headers = {name.decode().lower(): value.decode("latin-1") for name, value in raw.headers}
        self.content = b""

    async def read(self) -> None:
        blocks, size = [], 0
        async for block in self.iter_bytes():
            blocks.append(block)
            self._call.require_room(size := size + len(block))
        self.content = b"".join(blocks)

    def json(self) -> Any:
        return json.loads(self.content)

    def iter_bytes(self) -> AsyncIterator[bytes]:
        """Yield each piece as soon as it arrives."""
        return self._raw.aiter_stream()

    async def iter_lines(self) -> AsyncIterator[str]:
        """A line that breaks off is not yielded."""
        pending = bytearray()
        async for block in self.iter_bytes():
            pending += block
            if b"\n" in block:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    yield line.removesuffix(b"\r").decode(errors="replace")


class AsyncTransport:
    def __init__(self, connection: Connection, retry_for: float) -> None:
        self.connection = connection
        self.retry_for = retry_for
        self._route = Route(connection)
        # The pool only makes connections. If it lent them too, it would poll every idle socket for each request.
        self._pool = httpcore.AsyncConnectionPool(**self._route.pool_options, network_backend=runtime.NetworkBackend())
        self._idle: deque[httpcore.AsyncConnectionInterface] = deque()
        self._is_closed = False
        runtime.close_when_dropped(self, self._idle)

    async def close(self) -> None:
        self._is_closed = True
        while link := self._take_idle():
            await link.aclose()

    async def send(self, call: Call[T]) -> T:
        backoff = Backoff(self.retry_for if call.repeatable else 0)
        while True:
            try:
                async with self.open(call) as response:
                    await response.read()
                    return call.read(response)
            except SandfarmError as error:
                await runtime.sleep(backoff.pause_after(error))

    async def pages(self, call: Call[Page[T]]) -> AsyncIterator[T]:
        while True:
            items, cursor = await self.send(call)
            for item in items:
                yield item
            if cursor is None:
                return
            call = call.continued(cursor)

    async def collect(self, call: Call[Page[T]]) -> list[T]:
        return [item async for item in self.pages(call)]

    async def follow(self, reader: LineReader[T], name: str) -> AsyncGenerator[T, None]:
        """Read a stream to its end, over as many connections as that takes."""
        backoff = Backoff(self.retry_for)
        while not reader.is_finished:
            try:
                async with self.open(reader.resume()) as response:
                    async for line in response.iter_lines():
                        backoff.reset()
                        for item in reader.feed(line):
                            yield item
                if reader.is_finished or response.status_code == 204:
                    return
                raise unavailable(f"the {name} broke off")
            except SandfarmError as error:
                await runtime.sleep(backoff.pause_after(error))

    @asynccontextmanager
    async def open(self, call: Call[Any]) -> AsyncIterator[AsyncResponse]:
        """Make one attempt that is not throttled, and leave the body to be read."""
        throttle = Throttle(call, self.retry_for)
        while True:
            link = await self._borrow()
            try:
                raw = await link.handle_async_request(self._route.request(call, _in_blocks))
                try:
                    response = AsyncResponse(raw, call)
                    if 200 <= response.status_code < 300:
                        yield response
                        return
                    await response.read()
                finally:
                    await raw.aclose()  # It closes the connection too, unless the body was read to its end.
                    await self._give_back(link)
            except _HTTP_ERRORS as error:
                message = f"cannot reach the farm at {self.connection.url}: {str(error) or repr(error)}"
                raise unavailable(message) from error
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise SandfarmError(f"{self.connection.url} does not answer like a farm", "bad_reply") from error
            await runtime.sleep(throttle.pause_after(response))

    async def _borrow(self) -> httpcore.AsyncConnectionInterface:
        while link := self._take_idle():
            if not link.has_expired():
                return link
            await link.aclose()
        return self._pool.create_connection(self._route.origin)

    async def _give_back(self, link: httpcore.AsyncConnectionInterface) -> None:
        if link.is_idle() and not self._is_closed and len(self._idle) < _MAX_IDLE:
            self._idle.append(link)
        else:
            await link.aclose()

    def _take_idle(self) -> httpcore.AsyncConnectionInterface | None:
        try:
            return self._idle.pop()
        except IndexError:  # Looking first would race with other threads.
            return None


class AsyncFeature:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport


async def _in_blocks(body: Any) -> AsyncIterator[bytes]:
    """httpcore copies the rest of a block after each partial send, and an empty block would end a chunked body."""
    if isinstance(body, bytes):
        for start in range(0, len(body), BLOCK_BYTES):
            yield body[start : start + BLOCK_BYTES]
    else:
        async for piece in runtime.blocks_of(body):
            async for block in _in_blocks(as_bytes(piece)):
                yield block
