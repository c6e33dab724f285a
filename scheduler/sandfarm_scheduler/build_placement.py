"""Queues builds. They are tasks, so `task_placement.lua` has the rules."""

from sandfarm_core.builds import Credentials
from sandfarm_core.records import Task, TaskOrder
from sandfarm_core.store import Store
from sandfarm_scheduler.placement import PLACEMENT_LUA, Idempotency


class BuildPlacement:
    def __init__(self, store: Store) -> None:
        self._actions = store.database.actions(__package__, *PLACEMENT_LUA, "task_placement.lua")

    def submit(
        self,
        project: str,
        build: TaskOrder,
        credentials: Credentials | None = None,
        import_key: str | None = None,
        idempotency: Idempotency | None = None,
    ) -> Task:
        """An open build with the same `import_key`, or a repeated request's first, is returned in its place."""
        return self._actions.must(
            "submit_build",
            Task,
            project=project,
            task=build,
            credentials=credentials,
            import_key=import_key,
            idempotency_key=idempotency and idempotency.key,
            fingerprint=idempotency and idempotency.fingerprint,
        )
