"""A sandbox's files."""

from collections.abc import AsyncIterable, AsyncIterator

from sandfarm import calls
from sandfarm.aio.transport import AsyncTransport
from sandfarm.calls import FilePath
from sandfarm.models import FileEntry


class AsyncFiles:
    def __init__(self, transport: AsyncTransport, sandbox_id: str) -> None:
        self._transport = transport
        self._sandbox_id = sandbox_id

    async def read(self, path: FilePath, *, user: str | None = None) -> bytes:
        return await self._transport.send(calls.read_file(self._sandbox_id, path, user))

    async def stream(self, path: FilePath, *, user: str | None = None) -> AsyncIterator[bytes]:
        async with self._transport.open(calls.read_file(self._sandbox_id, path, user)) as response:
            async for block in response.aiter_bytes():
                yield block

    async def write(
        self,
        path: FilePath,
        data: str | bytes | AsyncIterable[bytes],
        *,
        mode: int | None = None,
        user: str | None = None,
    ) -> FileEntry:
        return await self._transport.send(calls.write_file(self._sandbox_id, path, data, mode, user))

    async def list(self, path: FilePath = "~", *, user: str | None = None) -> list[FileEntry]:
        return [entry async for entry in self._transport.pages(calls.list_directory(self._sandbox_id, path, user))]
