"""A worker's chores for the object store: removing garbage, and converting what version 1 of the store has left.

sf:store-version   string  2, once nothing of version 1 is left
sf:converting      string  exists while a worker is converting, and for a while after one has failed to
"""

import threading
from dataclasses import dataclass

import structlog

from sandfarm_core.backup.durable import Durable
from sandfarm_core.errors import HostError
from sandfarm_core.records import Sandbox, Snapshot
from sandfarm_core.storage.chunks import SHARED_SPACE
from sandfarm_core.store import Store
from sandfarm_workers.storage import version_1
from sandfarm_workers.storage.chunk_store import ChunkStore

log = structlog.get_logger()

_TURN_S = 60
# What version 1 kept only to spare work is of no use to this one.
_OUTDATED = ("artifacts/layers/", "artifacts/snapshots/", "artifacts/labs/")


@dataclass(eq=False)
class StoreUpkeep:
    _store: Store
    _chunks: ChunkStore
    _stopping: threading.Event
    _is_converted: bool = False

    def collect_garbage(self) -> None:
        # A failover must not bring back a record whose objects are gone.
        while (folders := self._store.garbage.some()) and self._store.database.is_replicated():
            had_turn = False
            for folder in filter(self._store.garbage.take_turn_at, folders):
                if self._stopping.is_set():
                    return
                self._store.garbage.add(folder)  # A role that is not yet upgraded has not released its packs.
                self._chunks.objects.delete_folder(folder)
                self._store.garbage.remove(folder)
                had_turn = True
            if not had_turn:
                return

    def convert_version_1(self) -> None:
        """It is not sealed, so it should not wait until it is asked for. But older workers still read and write it."""
        redis, objects = self._store.database.redis, self._chunks.objects
        self._is_converted = self._is_converted or bool(redis.exists("sf:store-version"))
        if self._is_converted or any(host.store_version < 2 for host in self._store.hosts.all()):
            return
        if not redis.set("sf:converting", 1, nx=True, ex=_TURN_S):
            return
        owners, failures = self._owners(), 0
        for key in [key for top in ("saved", "artifacts") for key in objects.keys(top)]:
            folder, _, name = key.rpartition("/")
            if self._stopping.is_set():
                return
            if name == version_1.MANIFEST:
                redis.set("sf:converting", 1, ex=_TURN_S)
                try:
                    self._convert(folder, owners.get(folder))
                except HostError as error:
                    failures += 1
                    log.error("something of an earlier release cannot be converted", folder=folder, error=str(error))
        if not failures:
            objects.delete_folder("blobs")
            redis.set("sf:store-version", 2)

    def _owners(self) -> dict[str, tuple[str, str]]:
        """For each saved state, its project and the hash of its old manifest."""
        durable, owners = Durable(self._store), {}
        records: list[Sandbox | Snapshot] = [*durable.sandboxes(), *durable.snapshots()]
        for record in records:
            for saved in filter(None, record.saved_states):
                owners[f"saved/{saved.id}"] = record.project, saved.manifest_sha256
        return owners

    def _convert(self, folder: str, owner: tuple[str, str] | None) -> None:
        objects, is_saved = self._chunks.objects, folder.startswith("saved/")
        if is_saved and not owner:
            if not self._store.snapshots.unheld([folder.removeprefix("saved/")]):
                raise HostError("its record was not found, and will be looked for again")
            return objects.delete_folder(folder)
        if folder.startswith(_OUTDATED) or "/snapshots/" in folder:
            return version_1.remove(objects, folder)
        if not (self._chunks.find(folder) or version_1.convert(self._chunks, folder, *owner or (SHARED_SPACE,))):
            raise HostError("some of its objects are missing")
        return version_1.remove(objects, folder)
