"""The action of `snapshot_names.lua`."""

from sandfarm_core.records import Snapshot
from sandfarm_core.store.database import Database


def take_over_name(database: Database, project: str, snapshot_id: str, name: str) -> Snapshot:
    """Name a snapshot, and delete any other of that name. One that has a name keeps it."""
    actions = database.actions(__package__, "snapshot_names.lua")
    return actions.must("take_over_name", Snapshot, project=project, id=snapshot_id, name=name)
