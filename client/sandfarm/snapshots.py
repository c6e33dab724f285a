"""Snapshots, which `Sandbox.snapshot` takes and `create(snapshot=...)` starts from."""

from sandfarm import lifecycle_calls
from sandfarm.models import Snapshot
from sandfarm.transport import Transport


class Snapshots:
    """A snapshot is given as itself, by its id, or by its name."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def get(self, snapshot: Snapshot | str) -> Snapshot:
        return self._transport.send(lifecycle_calls.get_snapshot(snapshot))

    def delete(self, snapshot: Snapshot | str) -> None:
        self._transport.send(lifecycle_calls.delete_snapshot(snapshot))

    def list(self, *, sandbox_id: str | None = None) -> list[Snapshot]:
        return list(self._transport.pages(lifecycle_calls.list_snapshots(sandbox_id)))
