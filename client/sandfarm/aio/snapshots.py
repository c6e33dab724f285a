"""Snapshots, which `Sandbox.snapshot` takes and `create(snapshot=...)` starts from."""

from sandfarm import lifecycle_calls
from sandfarm.aio.transport import AsyncTransport
from sandfarm.models import Snapshot


class AsyncSnapshots:
    """A snapshot is given as itself, by its id, or by its name."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def get(self, snapshot: Snapshot | str) -> Snapshot:
        return await self._transport.send(lifecycle_calls.get_snapshot(snapshot))

    async def delete(self, snapshot: Snapshot | str) -> None:
        await self._transport.send(lifecycle_calls.delete_snapshot(snapshot))

    async def list(self, *, sandbox_id: str | None = None) -> list[Snapshot]:
        return [snapshot async for snapshot in self._transport.pages(lifecycle_calls.list_snapshots(sandbox_id))]
