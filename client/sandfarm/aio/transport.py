"""HTTP with retries."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar

import httpx

from sandfarm.calls import Call, Page
from sandfarm.discovery import Connection
from sandfarm.errors import SandfarmError, unreachable
from sandfarm.models import Event
from sandfarm.sse import EventReader
from sandfarm.transport import Backoff, Throttle, expecting_json, http_options

T = TypeVar("T")


class AsyncTransport:
    def __init__(self, connection: Connection, retry_for: float) -> None:
        self.connection = connection
        self.retry_for = retry_for
        self._http = httpx.AsyncClient(**http_options(connection))

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, call: Call[T]) -> T:
        backoff = Backoff(self.retry_for if call.repeatable else 0)
        while True:
            try:
                async with self.open(call) as response:
                    return call.read(await _read_whole(response, call))
            except SandfarmError as error:
                await asyncio.sleep(backoff.pause_after(error))

    async def pages(self, call: Call[Page[T]]) -> AsyncIterator[T]:
        while True:
            items, cursor = await self.send(call)
            for item in items:
                yield item
            if cursor is None:
                return
            call = call.continued(cursor)

    async def events(self, reader: EventReader) -> AsyncIterator[Event]:
        backoff = Backoff(self.retry_for)
        while not reader.is_finished:
            try:
                async with self.open(reader.resume()) as response:
                    async for line in response.aiter_lines():
                        backoff.reset()
                        for event in reader.feed(line):
                            yield event
                reader.on_close(response.status_code)
            except SandfarmError as error:
                await asyncio.sleep(backoff.pause_after(error))

    @asynccontextmanager
    async def open(self, call: Call[Any]) -> AsyncIterator[httpx.Response]:
        throttle = Throttle(call, self.retry_for)
        while True:
            headers, body = call.encoded()
            request = self._http.build_request(call.method, call.target, headers=headers, content=body)
            try:
                with expecting_json(self.connection):
                    async with aclosing(await self._http.send(request, stream=True)) as response:
                        if call.max_reply_bytes is not None:  # httpx would unpack a block to any size.
                            response.headers.pop("Content-Encoding", None)
                        if response.is_success:
                            yield response
                            return
                        refusal = await _read_whole(response, call)
            except httpx.TransportError as error:
                raise unreachable(self.connection.url, error) from error
            await asyncio.sleep(throttle.pause_after(refusal))


async def _read_whole(response: httpx.Response, call: Call[Any]) -> httpx.Response:
    if call.max_reply_bytes is None:
        await response.aread()
        return response
    content = bytearray()
    async for block in response.aiter_bytes():
        content += block
        call.require_room(len(content))
    return httpx.Response(response.status_code, headers=response.headers, content=bytes(content))
