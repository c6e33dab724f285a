"""What the API does to sandboxes and operations, apart from HTTP."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from flask import current_app
from msgspec.structs import replace

from sandfarm_api.notifications import Notifications, changes_of, end_of
from sandfarm_api.open_links import OpenLinks
from sandfarm_api.policies import stored_policy
from sandfarm_api.template_choice import Choice, choose_template
from sandfarm_core.dispatch import Dispatcher
from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.objects import open_object_store
from sandfarm_core.records import (
    Change,
    Evaluation,
    ExpiryAction,
    IdlePolicy,
    Operation,
    Sandbox,
    Task,
)
from sandfarm_core.settings import Settings
from sandfarm_core.shapes import choose_shape
from sandfarm_core.states import EndReason, Isolation, OperationKind
from sandfarm_core.store import Store
from sandfarm_core.store.lifecycle import ended_error
from sandfarm_core.store.table import Table
from sandfarm_core.tokens import Signer
from sandfarm_scheduler.placement import Idempotency, Placement, SandboxOrder
from sandfarm_scheduler.transitions import Transition, Transitions

Work = TypeVar("Work", Operation, Task, Evaluation)

DEFAULT_LIFETIME_S = 300
_REREAD_S = 2
_WAKE_S = 90  # below the clients' timeout


class Farm:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.signer = Signer(settings.signing_key, settings.public_key)
        self.store = Store(settings, max_connections=10)  # Its commands are short, however many clients it holds.
        self.notifications = Notifications(self.store.database)
        self.objects = open_object_store(settings)
        self.placement = Placement(self.store)
        self.open_links = OpenLinks(self.store)
        self._transitions = Transitions(self.store, settings.queue_timeout_s)
        self._dispatcher = Dispatcher(settings)

    def create_sandbox(
        self,
        project: str,
        *,
        template: str | None = None,
        snapshot: str | None = None,
        from_disk: bool = False,
        cpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        env: dict[str, str] | None = None,
        labels: dict[str, str] | None = None,
        lifetime: float | None = None,
        isolation: Isolation | None = None,
        network: Any = None,
        idle: IdlePolicy | None = None,
        on_expiry: ExpiryAction | None = None,
        retention_s: float | None = None,
        annex: str | None = None,
        idempotency: Idempotency | None = None,
        **image: Any,
    ) -> Change:
        lifetime_s = self.lifetime_or_default(lifetime)
        policy = stored_policy(self.store, project, network)
        origin = self.store.snapshots.get(project, snapshot) if snapshot else None
        if origin:
            choice = Choice(replace(origin.template, network=origin.network), shape=origin.shape)
        else:
            choice = choose_template(self, project, template, **image)
        shape = choose_shape(self.settings, cpus, memory_mib, disk_mib, choice.shape)
        if origin and (cpus or memory_mib or disk_mib) and shape != origin.shape:
            raise invalid("snapshot", "a sandbox has the size of its snapshot; leave the size out")
        order = SandboxOrder(
            project=project,
            template=origin.template if origin else choice.template,
            shape=origin.shape if origin else shape,
            lifetime_s=lifetime_s,
            env=env or {},
            labels=labels or {},
            isolation=isolation,
            network=policy or choice.template.network,
            idle=idle,
            on_expiry=on_expiry,
            retention_s=retention_s,
            annex=annex,
            origin=origin.id if origin else None,
            disk_only=from_disk,
            awaits=choice.awaits,
        )
        change = self.placement.submit(order, self.settings.queue_timeout_s, idempotency)
        self._dispatcher.send(change.operation)
        return change

    def begin_transition(
        self, project: str, sandbox_id: str, wish: Transition, wait_s: float = 0, idempotency: Idempotency | None = None
    ) -> Change:
        """A sandbox has one operation at a time, so this waits up to `wait_s` for its turn."""
        deadline = time.monotonic() + wait_s
        self.allowed_lifetime(wish.lifetime_s)
        while True:
            try:
                change = self._transitions.begin(project, sandbox_id, wish, idempotency)
            except RequestError as refusal:
                if refusal.code != "sandbox_not_ready" or time.monotonic() >= deadline:
                    raise
                ahead = refusal.details["operation_id"]
                self.await_end(self.store.operations, project, ahead, deadline - time.monotonic())
            else:
                self._dispatcher.send(change.operation)
                return change

    def stop_sandbox(
        self, project: str, sandbox_id: str, reason: EndReason = EndReason.DELETED, message: str = "it was deleted"
    ) -> Change:
        change = self.store.sandboxes.stop(project, sandbox_id, reason, message)
        self._dispatcher.send(change.operation)
        return change

    def live_sandbox(self, project: str, sandbox_id: str) -> Sandbox:
        """Get a sandbox without waking it. If it has ended, raise the reason."""
        sandbox = self.store.sandboxes.get(project, sandbox_id)
        if sandbox.end_reason:
            raise ended_error(sandbox)
        return sandbox

    def running_sandbox(self, project: str, sandbox_id: str) -> Sandbox:
        """Get a sandbox whose agent takes calls, waking it if it is asleep."""
        sandbox = self.live_sandbox(project, sandbox_id)
        if sandbox.idle:  # Read after the touch, the record cannot be about to fall asleep.
            self.store.sandboxes.touch([sandbox])
            sandbox = self.live_sandbox(project, sandbox_id)
        if sandbox.started_at and not sandbox.takes_calls:
            sandbox = self._await_readiness(project, sandbox_id)
        if not sandbox.takes_calls:
            message = f"sandbox {sandbox.id} is still {'busy' if sandbox.started_at else sandbox.state}"
            raise RequestError("sandbox_not_ready", message, operation_id=sandbox.operation_id)
        return sandbox

    def _await_readiness(self, project: str, sandbox_id: str) -> Sandbox:
        deadline, wake_id = time.monotonic() + _WAKE_S, None
        with self.notifications.watch(changes_of(sandbox_id)) as changed:
            while True:
                changed.clear()
                sandbox = self.live_sandbox(project, sandbox_id)
                if sandbox.takes_calls or time.monotonic() >= deadline:
                    return sandbox
                if sandbox.pending is OperationKind.WAKE_SANDBOX:
                    wake_id = sandbox.operation_id
                elif sandbox.is_asleep and not sandbox.pending:
                    if wake_id and (failure := self.store.operations.get(project, wake_id).error):
                        message = f"sandbox {sandbox_id} is still {sandbox.state}: {failure.message}"
                        raise RequestError("wake_failed", message, operation_id=wake_id)
                    wish, remaining_s = Transition(OperationKind.WAKE_SANDBOX), deadline - time.monotonic()
                    wake_id = self.begin_transition(project, sandbox_id, wish, remaining_s).operation.id
                changed.wait(_REREAD_S)

    def cancel_operation(self, project: str, operation_id: str) -> Operation:
        self._dispatcher.send(self.store.operations.cancel(project, operation_id))
        return self.store.operations.get(project, operation_id)

    def await_end(self, table: Table[Work], project: str, record_id: str, wait_s: float) -> Work:
        """Return an operation, a job or an evaluation once it has ended, or as it stands after `wait_s`."""
        deadline = time.monotonic() + wait_s
        with self.notifications.watch(end_of(record_id)) as ended:
            while True:
                ended.clear()
                record = table.get(project, record_id)
                remaining_s = deadline - time.monotonic()
                if record.state.is_final or remaining_s <= 0:
                    return record
                ended.wait(min(remaining_s, _REREAD_S))

    @contextmanager
    def discarding_if_refused(self, folder: str) -> Iterator[None]:
        """For the step that records what was stored in `folder`. If Redis fails, it may be recorded all the same."""
        try:
            yield
        except RequestError:
            self.store.garbage.add(folder)
            raise

    def allowed_lifetime(self, lifetime_s: float | None, field: str = "lifetime") -> float | None:
        if lifetime_s and lifetime_s > self.settings.max_lifetime_s:
            raise invalid(field, f"this farm allows at most {self.settings.max_lifetime_s} seconds")
        return lifetime_s

    def lifetime_or_default(self, lifetime_s: float | None, field: str = "lifetime") -> float:
        allowed_s = self.allowed_lifetime(lifetime_s, field)
        return min(DEFAULT_LIFETIME_S, self.settings.max_lifetime_s) if allowed_s is None else allowed_s


def current_farm() -> Farm:
    farm: Farm = current_app.extensions["sandfarm"]
    return farm
