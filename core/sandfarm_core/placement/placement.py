"""Records new sandboxes and tasks, and finds room for them. The Lua files have the rules."""

import msgspec
from msgspec import Struct

from sandfarm_core.records import (
    Change,
    Evaluation,
    ExpiryAction,
    IdlePolicy,
    Operation,
    Shape,
    Task,
    TaskOrder,
    Template,
    VolumeMount,
    new_id,
)
from sandfarm_core.states import Isolation
from sandfarm_core.store import Store
from sandfarm_core.templates.builds import Credentials


class Idempotency(Struct, frozen=True):
    key: str  # a hash of the caller's key
    fingerprint: str  # a hash of the request


class Import(Struct, frozen=True):
    key: str  # Those who give the same one share a build.
    is_ahead: bool  # Nothing waits for it, so it counts against the quotas.


class SandboxOrder(Struct, frozen=True, kw_only=True):
    project: str
    template: Template
    shape: Shape
    lifetime_s: float
    is_open_ended: bool | None = None
    env: dict[str, str] = {}
    labels: dict[str, str] = {}
    isolation: Isolation | None = None
    network: str | None = None
    idle: IdlePolicy | None = None
    on_expiry: ExpiryAction | None = None
    retention_s: float | None = None
    annex: str | None = None
    checkpoint_every_s: float | None = None
    mounts: list[VolumeMount] | None = None  # never empty
    origin: str | None = None  # a snapshot to start from, whose `shape` the order has
    sizes: dict[str, int] | None = None  # in place of that snapshot's
    disk_only: bool = False  # without its memory
    needs_memory: bool = False  # Refuse rather than start without it.
    awaits: str | None = None  # a build, which gives the real template


_OF_THE_REQUEST = ("sizes", "disk_only", "needs_memory", "awaits")
_RECORDED = [name for name in SandboxOrder.__struct_fields__ if name not in ("env", *_OF_THE_REQUEST)]


def once(idempotency: Idempotency | None) -> dict[str, str]:
    return {"idempotency_key": idempotency.key, "fingerprint": idempotency.fingerprint} if idempotency else {}


class Placement:
    def __init__(self, store: Store) -> None:
        self._sandboxes = store.database.actions(__package__, "sandbox_queue_actions.lua")
        self._tasks = store.database.actions(__package__, "task_queue_actions.lua")

    def submit(self, order: SandboxOrder, queue_timeout_s: float, idempotency: Idempotency | None = None) -> Change:
        """Record a sandbox, and place it at once if there is room. The caller dispatches the operation."""
        sandbox = {name: value for name in _RECORDED if (value := getattr(order, name)) is not None}
        return self._sandboxes.must(
            "submit",
            Change,
            sandbox={"id": new_id("sb"), "queue_timeout_ms": round(queue_timeout_s * 1000), **sandbox},
            **{name: getattr(order, name) for name in _OF_THE_REQUEST},
            env=msgspec.json.encode(order.env).decode(),
            operation_id=new_id("op"),
            **once(idempotency),
        )

    def admit_next(self) -> Operation | None:
        """Place one waiting sandbox, if any fits. The caller dispatches the operation."""
        return self._sandboxes.run("admit", Operation)

    def submit_jobs(self, project: str, jobs: list[TaskOrder], idempotency: Idempotency | None = None) -> list[Task]:
        """Queue all of the jobs or none. Their inputs are one object, alone in its folder.

        A repeated request gets the first one's jobs, and its own input is then the caller's to discard.
        """
        return self._tasks.must("submit_jobs", list[Task], project=project, tasks=jobs, **once(idempotency))

    def submit_evaluation(
        self, evaluation: dict[str, object], shards: list[TaskOrder], idempotency: Idempotency | None = None
    ) -> Evaluation:
        arguments = {"evaluation": evaluation, "tasks": shards, **once(idempotency)}
        return self._tasks.must("submit_evaluation", Evaluation, **arguments)

    def submit_build(
        self,
        project: str,
        build: TaskOrder,
        credentials: Credentials | str | None = None,
        as_import: Import | None = None,
        idempotency: Idempotency | None = None,
        sealed_secrets: str | None = None,
    ) -> Task:
        """An open import with the same key, or a repeated request's first, is returned in its place."""
        return self._tasks.must(
            "submit_build",
            Task,
            project=project,
            task=build,
            credentials=credentials,
            as_import=as_import,
            sealed_secrets=sealed_secrets,
            **once(idempotency),
        )

    def admit_next_task(self) -> Task | None:
        """Place one waiting task, if any fits. The caller dispatches it."""
        return self._tasks.run("admit_task", Task)
