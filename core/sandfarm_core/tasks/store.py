"""Batch work: reading its records, and the actions of `task_actions.lua`."""

from collections.abc import Mapping

from sandfarm_core.errors import not_found
from sandfarm_core.records import Failure, SavedState, Task
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.table import Table
from sandfarm_core.states import TaskKind


class Tasks(Table[Task]):
    """A worker's writes return False if its placement no longer stands, so a task has exactly one result."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "task", Task)
        self._actions = database.actions(__package__, "task_actions.lua")

    def get(self, project: str, record_id: str) -> Task:
        """Get a job. Users do not see shards, and builds have a table of their own."""
        (task,) = self.get_many([record_id])
        if task is None or task.project != project or task.kind is not TaskKind.JOB:
            raise not_found("job", record_id)
        return task

    def cancel_job(self, project: str, job_id: str) -> Task:
        return self._actions.must("cancel_job", Task, project=project, id=job_id)

    def claim(self, task_id: str, host_id: str) -> Task | None:
        return self._actions.run("claim", Task, id=task_id, host=host_id)

    def report_progress(self, shard: Task, judged: int) -> bool:
        return self._write("report_progress", shard, judged=judged)

    def finish(
        self,
        task: Task,
        result: str | None,
        failure: Failure | None = None,
        verdicts: Mapping[str, int] | None = None,
        contents: Mapping[str, SavedState] | None = None,
    ) -> bool:
        """`contents` become those of the volumes that it writes, by their ids."""
        return self._write("finish", task, result=result, failure=failure, verdicts=verdicts, contents=contents)

    def retry(self, task: Task, cause: str, *, is_handed_back: bool = False) -> bool:
        """Queue a task again after a fault of the farm, or fail it if there have been too many."""
        return self._write("retry", task, cause=cause, is_handed_back=is_handed_back)

    def is_any_queued(self) -> bool:
        return bool(self._redis.exists("sf:task-projects"))

    def placed_on(self, host_id: str) -> set[tuple[str, int]]:
        placed = self._redis.hgetall(f"sf:host:{host_id}:tasks")
        return {(task_id.decode(), int(epoch)) for task_id, epoch in placed.items()}

    def _write(self, action: str, task: Task, **arguments: object) -> bool:
        return bool(
            self._actions.run(action, bool, id=task.id, epoch=task.epoch, started_at=task.started_at, **arguments)
        )
