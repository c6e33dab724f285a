"""What of Redis means something without the hosts, as a backup reads and writes it.

sf:restoring   string  the id of the backup that is being restored, until that is done
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from sandfarm_core.errors import SetupError
from sandfarm_core.records import Sandbox, Snapshot, Volume
from sandfarm_core.redis.table import Table
from sandfarm_core.storage.chunks import SHARED_SPACE, is_pack
from sandfarm_core.storage.keys import KEYS
from sandfarm_core.store import Store

R = TypeVar("R", Sandbox, Snapshot, Volume)

_RESTORING = "sf:restoring"
_HASHES = ("api-keys", "projects", "default-quotas", "templates", "standing-pools", "built-in", "host-kinds")
_PROJECT_HASHES = (
    *(f"project:{{}}:{name}" for name in ("quotas", "secrets", "registry-logins", "webhooks", "webhook-secrets")),
    "tags:{}",
)
_SETS = ("revoked-keys", "retired-projects")


class Tables(Struct, frozen=True, kw_only=True):
    """Keys that are copied as they are, by their names without `sf:`."""

    strings: dict[str, bytes]
    hashes: dict[str, dict[str, bytes]]
    sets: dict[str, list[str]]
    sorted_sets: dict[str, dict[str, float]]


class StoredFolders(Struct, frozen=True):
    """What a restore has put into the chunk store, besides what is built in."""

    needs: dict[str, list[str]]
    pack_sizes: dict[str, int]


class Durable:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.database.redis
        self._actions = store.database.actions(__package__, "restore_actions.lua")

    def now(self) -> int:
        return int(self._redis.time()[0] * 1000)

    def tables(self) -> Tables:
        """As they were at one moment."""
        owners = [*self._store.projects.names(), "*"]
        authorities = self._redis.scan_iter("sf:egress:authority:*", count=10_000)
        strings = ["tag-seq", "has-microvms", *(key.decode().removeprefix("sf:") for key in authorities)]
        hashes = [*_HASHES, *(name.format(owner) for owner in owners for name in _PROJECT_HASHES)]
        orders = [f"tag-order:{owner}" for owner in owners]
        reading = self._redis.pipeline()
        for read, names in ((reading.get, strings), (reading.hgetall, hashes), (reading.smembers, _SETS)):
            for name in names:
                read(f"sf:{name}")
        for name in orders:
            reading.zrange(f"sf:{name}", 0, -1, withscores=True)
        found = dict(zip([*strings, *hashes, *_SETS, *orders], reading.execute(), strict=True))
        return Tables(
            strings={name: found[name] for name in strings if found[name]},
            hashes={name: {f.decode(): value for f, value in found[name].items()} for name in hashes if found[name]},
            sets={name: sorted(member.decode() for member in found[name]) for name in _SETS if found[name]},
            sorted_sets={name: {m.decode(): score for m, score in found[name]} for name in orders if found[name]},
        )

    def storage_keys(self) -> dict[str, dict[str, bytes]]:
        fields = self._redis.hgetall(f"sf:{KEYS}")
        return {KEYS: {field.decode(): value for field, value in fields.items()}} if fields else {}

    def sandboxes(self) -> Iterator[Sandbox]:
        """All that have not ended, each project's newest first."""
        return self._records(self._store.sandboxes, only_open=True)

    def snapshots(self) -> Iterator[Snapshot]:
        return self._records(self._store.snapshots, only_open=False)

    def volumes(self) -> Iterator[Volume]:
        return self._records(self._store.volumes, only_open=False)

    def _records(self, table: Table[R], *, only_open: bool) -> Iterator[R]:
        for project in self._store.projects.names():
            yield from table.all_of(project, only_open=only_open)

    def require_empty(self, backup_id: str) -> None:
        """An interrupted restore of the same backup may go on."""
        self._store.database.require_no_eviction()
        if self._redis.get(_RESTORING) != backup_id.encode() and any(self._redis.scan_iter("sf:*", count=10_000)):
            raise SetupError("this Redis holds a farm already; restore into an empty one, before any role starts")

    def restore(
        self,
        backup_id: str,
        taken_at: int,
        tables: Tables,
        sandboxes: list[Sandbox],
        snapshots: list[Snapshot],
        folders: StoredFolders,
        volumes: Sequence[Volume] = (),
    ) -> None:
        self.require_empty(backup_id)
        self._redis.set(_RESTORING, backup_id)
        for volume in reversed(volumes):
            self._actions.run("restore_volume", bool, record=_as_stored(volume))
        for snapshot in reversed(snapshots):
            self._actions.run("restore_snapshot", bool, record=_as_stored(snapshot))
        for sandbox in reversed(sandboxes):
            record = _as_stored(sandbox.as_suspended())  # One that was waking goes back to sleep.
            self._actions.run("restore_sandbox", bool, record=record, taken_at=taken_at)
        for folder, needs in folders.needs.items():
            if folder.startswith("artifacts/"):
                self._store.templates.objects.register("/".join(folder.split("/")[:3]))
            sizes = {needed: folders.pack_sizes[needed] for needed in needs if is_pack(needed)}
            self._actions.run("restore_holds", bool, folder=folder, needs=needs, sizes=sizes, shared=SHARED_SPACE)
        writing = self._redis.pipeline()
        for name, value in tables.strings.items():
            writing.set(f"sf:{name}", value)
        for name, fields in tables.hashes.items():
            writing.hset(f"sf:{name}", mapping=fields)
        for name, members in tables.sets.items():
            writing.sadd(f"sf:{name}", *members)
        for name, scores in tables.sorted_sets.items():
            writing.zadd(f"sf:{name}", scores)
        writing.delete(_RESTORING, *{f"sf:project:{each.project}:no-webhooks" for each in sandboxes}).execute()


def _as_stored(record: Sandbox | Snapshot | Volume) -> str:
    """Lua takes a null for a value and an empty list for an object, so both are left out."""
    fields = {name: value for name, value in asdict(record).items() if value not in (None, [])}
    return msgspec.json.encode(fields).decode()
