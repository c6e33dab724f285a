"""Kinds of host, and the saves that depend on each. Saved memory loads only on the kind of host that saved it.

host-kinds    hash    a kind to its `HostFacts`, which outlast its hosts
save-census   string  the latest `Census`
"""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from sandfarm_core.fleet.hosts import Hosts
from sandfarm_core.records import Sandbox, SavedState, Snapshot, Version
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.table import Table
from sandfarm_core.tenants.projects import Projects

SaveType = Literal["suspended", "snapshot", "checkpoint"]
SAVE_TYPES: tuple[SaveType, ...] = ("suspended", "snapshot", "checkpoint")
_CENSUS_EVERY_S, _RECORDS_PER_STEP = 300, 500


class HostFacts(Struct, frozen=True, kw_only=True):
    version: Version = 1
    kernel: str
    cpu: str
    firecracker: str


class Save(Struct, frozen=True, kw_only=True):
    kind: str
    type: SaveType
    project: str
    id: str  # of the sandbox or the snapshot
    saved_at: int | None


class Census(Struct, kw_only=True):
    version: Version = 1
    counted_at: int | None = None
    saves: dict[str, dict[SaveType, int]] = {}  # by kind

    def add(self, save: Save) -> None:
        self.saves.setdefault(save.kind, dict.fromkeys(SAVE_TYPES, 0))[save.type] += 1


class HostKind(Struct, frozen=True, kw_only=True):
    id: str
    facts: HostFacts | None  # A worker of the first release gave none.
    hosts: int  # that send heartbeats, and are not draining
    draining_hosts: int
    saves: dict[SaveType, int]
    counted_at: int | None


class HostKinds:
    """Saves are counted by reading the records now and then, which costs a sandbox's life nothing."""

    def __init__(self, database: Database, hosts: Hosts, projects: Projects) -> None:
        self._database, self._redis = database, database.redis
        self._hosts, self._projects = hosts, projects
        self._under_way: tuple[Census, Iterator[Save | None]] | None = None
        self._next_census_at = 0.0

    def describe(self, kind: str, facts: HostFacts) -> None:
        self._redis.hset("sf:host-kinds", kind, msgspec.json.encode(facts))

    def all(self, *, recount: bool = False) -> list[HostKind]:
        """Those that have a host or a save."""
        census = (
            self._count() if recount else msgspec.json.decode(self._redis.get("sf:save-census") or "{}", type=Census)
        )
        hosts = [host for host in self._hosts.fresh() if host.kind]
        kinds = sorted({*census.saves, *(host.kind for host in hosts)})
        return [
            HostKind(
                id=kind,
                facts=text and msgspec.json.decode(text, type=HostFacts),
                hosts=sum(host.kind == kind and not host.is_draining for host in hosts),
                draining_hosts=sum(host.kind == kind and host.is_draining for host in hosts),
                saves=census.saves.get(kind) or dict.fromkeys(SAVE_TYPES, 0),
                counted_at=census.counted_at,
            )
            for kind, text in zip(kinds, self._redis.hmget("sf:host-kinds", kinds) if kinds else [], strict=True)
        ]

    def saves_on(self, kind: str) -> list[Save]:
        return [save for save in self._walk() if save and save.kind == kind]

    def count_if_due(self) -> None:
        """For the scheduler. Each call reads only so many records."""
        if not self._under_way and time.monotonic() < self._next_census_at:
            return
        census, walk = self._under_way or (Census(counted_at=self._database.now()), self._walk())
        self._under_way, self._next_census_at = None, time.monotonic() + _CENSUS_EVERY_S  # A failure ends the walk.
        step = list(islice(walk, _RECORDS_PER_STEP))
        for save in filter(None, step):
            census.add(save)
        if len(step) == _RECORDS_PER_STEP:
            self._under_way = census, walk
        else:
            self._redis.set("sf:save-census", msgspec.json.encode(census))

    def _count(self) -> Census:
        census = Census(counted_at=self._database.now())
        for save in filter(None, self._walk()):
            census.add(save)
        return census

    def _walk(self) -> Iterator[Save | None]:
        """One item for each project and each record, so that a caller can bound its work."""
        sandboxes, snapshots = Table(self._database, "sandbox", Sandbox), Table(self._database, "snapshot", Snapshot)
        for project in self._projects.names():
            yield None
            for sandbox in sandboxes.all_of(project, only_open=True):
                yield _save(sandbox, "suspended", sandbox.saved) or _save(sandbox, "checkpoint", sandbox.checkpoint)
            for snapshot in snapshots.all_of(project):
                yield _save(snapshot, "snapshot", snapshot.saved)


def _save(record: Sandbox | Snapshot, save_type: SaveType, saved: SavedState | None) -> Save | None:
    if not (saved and saved.memory):
        return None
    saved_at = saved.saved_at or None
    return Save(kind=saved.host_kind, type=save_type, project=record.project, id=record.id, saved_at=saved_at)
