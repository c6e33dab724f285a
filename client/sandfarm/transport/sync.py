# Generated from aio.py by client/generate_sync.py. Change that file, not this one.
"""HTTP with retries. It uses httpcore, the engine of httpx, because httpx itself is slow to load."""

import json
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import httpcore

from sandfarm.errors import SandfarmError, unavailable
from sandfarm.transport import on_threads as runtime
from sandfarm.transport.calls import BLOCK_BYTES, Call, LineReader, Page, T, as_bytes
from sandfarm.transport.discovery import Connection
from sandfarm.transport.reach import Route
from sandfarm.transport.retries import Backoff, Throttle

_MAX_IDLE = 128
_HTTP_ERRORS = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError)


class Response:
    """A reply whose body is yet to be read."""

    def __init__(self, raw: httpcore.Response, call: Call[Any]) -> None:
        self._raw = raw
        self._call = call
        self.status_code = raw.status
        self.headers = {name.decode().lower(): value.decode("latin-1") for name, value in raw.headers}
        self.content = b""

    def read(self) -> None:
        blocks, size = [], 0
        for block in self.iter_bytes():
            blocks.append(block)
            self._call.require_room(size := size + len(block))
        self.content = b"".join(blocks)

    def json(self) -> Any:
        return json.loads(self.content)

    def iter_bytes(self) -> Iterator[bytes]:
        """Yield each piece as soon as it arrives."""
        return self._raw.iter_stream()

    def iter_lines(self) -> Iterator[str]:
        """A line that breaks off is not yielded."""
        pending = bytearray()
        for block in self.iter_bytes():
            pending += block
            if b"\n" in block:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    yield line.removesuffix(b"\r").decode(errors="replace")


class Transport:
    def __init__(self, connection: Connection, retry_for: float) -> None:
        self.connection = connection
        self.retry_for = retry_for
        self._route = Route(connection)
        # The pool only makes connections. If it lent them too, it would poll every idle socket for each request.
        self._pool = httpcore.ConnectionPool(**self._route.pool_options, network_backend=runtime.NetworkBackend())
        self._idle: deque[httpcore.ConnectionInterface] = deque()
        self._is_closed = False
        runtime.close_when_dropped(self, self._idle)

    def close(self) -> None:
        self._is_closed = True
        while link := self._take_idle():
            link.close()

    def send(self, call: Call[T]) -> T:
        backoff = Backoff(self.retry_for if call.repeatable else 0)
        while True:
            try:
                with self.open(call) as response:
                    response.read()
                    return call.read(response)
            except SandfarmError as error:
                runtime.sleep(backoff.pause_after(error))

    def pages(self, call: Call[Page[T]]) -> Iterator[T]:
        while True:
            items, cursor = self.send(call)
            yield from items
            if cursor is None:
                return
            call = call.continued(cursor)

    def collect(self, call: Call[Page[T]]) -> list[T]:
        return list(self.pages(call))

    def follow(self, reader: LineReader[T], name: str) -> Generator[T, None]:
        """Read a stream to its end, over as many connections as that takes."""
        backoff = Backoff(self.retry_for)
        while not reader.is_finished:
            try:
                with self.open(reader.resume()) as response:
                    for line in response.iter_lines():
                        backoff.reset()
                        yield from reader.feed(line)
                if reader.is_finished or response.status_code == 204:
                    return
                raise unavailable(f"the {name} broke off")
            except SandfarmError as error:
                runtime.sleep(backoff.pause_after(error))

    @contextmanager
    def open(self, call: Call[Any]) -> Iterator[Response]:
        """Make one attempt that is not throttled, and leave the body to be read."""
        throttle = Throttle(call, self.retry_for)
        while True:
            link = self._borrow()
            try:
                raw = link.handle_request(self._route.request(call, _in_blocks))
                try:
                    response = Response(raw, call)
                    if 200 <= response.status_code < 300:
                        yield response
                        return
                    response.read()
                finally:
                    raw.close()  # It closes the connection too, unless the body was read to its end.
                    self._give_back(link)
            except _HTTP_ERRORS as error:
                message = f"cannot reach the farm at {self.connection.url}: {str(error) or repr(error)}"
                raise unavailable(message) from error
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise SandfarmError(f"{self.connection.url} does not answer like a farm", "bad_reply") from error
            runtime.sleep(throttle.pause_after(response))

    def _borrow(self) -> httpcore.ConnectionInterface:
        while link := self._take_idle():
            if not link.has_expired():
                return link
            link.close()
        return self._pool.create_connection(self._route.origin)

    def _give_back(self, link: httpcore.ConnectionInterface) -> None:
        if link.is_idle() and not self._is_closed and len(self._idle) < _MAX_IDLE:
            self._idle.append(link)
        else:
            link.close()

    def _take_idle(self) -> httpcore.ConnectionInterface | None:
        try:
            return self._idle.pop()
        except IndexError:  # Looking first would race with other threads.
            return None


class Feature:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport


def _in_blocks(body: Any) -> Iterator[bytes]:
    """httpcore copies the rest of a block after each partial send, and an empty block would end a chunked body."""
    if isinstance(body, bytes):
        for start in range(0, len(body), BLOCK_BYTES):
            yield body[start : start + BLOCK_BYTES]
    else:
        for piece in runtime.blocks_of(body):
            yield from _in_blocks(as_bytes(piece))
