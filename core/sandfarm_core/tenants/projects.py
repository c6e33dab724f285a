"""Projects and their quotas, which `quotas.lua` enforces. All keys begin with `sf:`.

projects           hash  name to record
retired-projects   set   the names of deleted projects, whose ended records a new owner must not see
default-quotas     hash  quota to limit, or to -1 for none
project:P:quotas   hash  likewise, where the project differs from the defaults
project:P:usage    hash  quota to the amount in use
"""

import time
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from sandfarm_core.records import Version
from sandfarm_core.redis.database import Database
from sandfarm_core.tenants.keys import UNLIMITED_FOR_S

COUNTED = (
    "sandboxes",
    "cpus",
    "memory_mib",
    "suspended",
    "snapshots",
    "volumes",
    "stored_mib",
    "queued_sandboxes",
    "queued_jobs",
)
QUOTAS = (*COUNTED, "requests_per_second")

Limits = dict[str, int | None]  # None is no limit.
Changes = Mapping[str, int | Literal["default"] | None]


class Project(Struct, frozen=True, kw_only=True):
    version: Version
    name: str
    created_at: int
    quotas: Limits  # those in force
    own: str  # the quotas that do not follow the defaults, separated by spaces
    usage: dict[str, int]

    @property
    def own_quotas(self) -> list[str]:
        return sorted(self.own.split())


class Projects:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis
        self._actions = database.actions(__package__, "project_actions.lua")

    def create(self, name: str, quotas: Changes) -> Project:
        return self._run("create_project", name, quotas)

    def get(self, name: str) -> Project:
        return self.update(name, {})

    def update(self, name: str, quotas: Changes) -> Project:
        project = self._run("update_project", name, quotas)
        _await_effect(quotas)
        return project

    def headroom(self, name: str) -> Limits:
        """How much more of each counted quota a project may take."""
        return self._actions.must("headroom", Limits, name=name, quotas=COUNTED)

    def names(self) -> list[str]:
        return sorted(name.decode() for name in self._redis.hkeys("sf:projects"))

    def delete(self, name: str) -> None:
        """Revoke an empty project's keys, and retire its name."""
        self._actions.run("delete_project", bool, name=name)

    def defaults(self) -> Limits:
        return self.update_defaults({})

    def update_defaults(self, quotas: Changes) -> Limits:
        limits = self._actions.must("update_defaults", Limits, changes=quotas, quotas=QUOTAS)
        _await_effect(quotas)
        return limits

    def _run(self, action: str, name: str, changes: Changes) -> Project:
        return self._actions.must(action, Project, name=name, changes=changes, quotas=QUOTAS, counted=COUNTED)


def _await_effect(changes: Changes) -> None:
    if changes.get("requests_per_second") is not None:
        time.sleep(UNLIMITED_FOR_S)
