"""What the API does to sandboxes and operations, apart from HTTP."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from flask import current_app

from sandfarm_api.notifications import Notifications, end_of
from sandfarm_api.template_choice import choose_template
from sandfarm_core.dispatch import Dispatcher
from sandfarm_core.errors import RequestError, invalid
from sandfarm_core.objects import open_object_store
from sandfarm_core.records import (
    BASE_TEMPLATE,
    Change,
    Evaluation,
    Operation,
    Sandbox,
    Task,
)
from sandfarm_core.settings import Settings
from sandfarm_core.shapes import choose_shape
from sandfarm_core.states import EndReason, Isolation, SandboxState
from sandfarm_core.store import Store
from sandfarm_core.store.lifecycle import ended_error
from sandfarm_core.store.table import Table
from sandfarm_core.tokens import Signer
from sandfarm_scheduler.placement import Idempotency, Placement, SandboxOrder

Work = TypeVar("Work", Operation, Task, Evaluation)

DEFAULT_LIFETIME_S = 300
_REREAD_S = 2


class Farm:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.signer = Signer(settings.signing_key)
        self.store = Store(settings)
        self.notifications = Notifications(self.store.database)
        self.objects = open_object_store(settings)
        self.placement = Placement(self.store)
        self._dispatcher = Dispatcher(settings)

    def create_sandbox(
        self,
        project: str,
        *,
        template: str = BASE_TEMPLATE,
        cpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        env: dict[str, str] | None = None,
        labels: dict[str, str] | None = None,
        lifetime: float | None = None,
        isolation: Isolation | None = None,
        idempotency: Idempotency | None = None,
    ) -> Change:
        shape = choose_shape(self.settings, cpus, memory_mib, disk_mib)
        lifetime_s = self._allowed_lifetime(lifetime or min(DEFAULT_LIFETIME_S, self.settings.max_lifetime_s))
        order = SandboxOrder(
            project=project,
            template=choose_template(self, project, template).template,
            shape=shape,
            lifetime_s=lifetime_s,
            env=env or {},
            labels=labels or {},
            isolation=isolation,
        )
        change = self.placement.submit(order, self.settings.queue_timeout_s, idempotency)
        self._dispatcher.send(change.operation)
        return change

    def extend_sandbox(self, project: str, sandbox_id: str, lifetime_s: float) -> Sandbox:
        return self.store.sandboxes.extend(project, sandbox_id, self._allowed_lifetime(lifetime_s))

    def stop_sandbox(
        self, project: str, sandbox_id: str, reason: EndReason = EndReason.DELETED, message: str = "it was deleted"
    ) -> Change:
        change = self.store.sandboxes.stop(project, sandbox_id, reason, message)
        self._dispatcher.send(change.operation)
        return change

    def running_sandbox(self, project: str, sandbox_id: str) -> Sandbox:
        sandbox = self.store.sandboxes.get(project, sandbox_id)
        if sandbox.end_reason:
            raise ended_error(sandbox)
        if sandbox.state is not SandboxState.RUNNING:
            message = f"sandbox {sandbox.id} is still {sandbox.state}"
            raise RequestError("sandbox_not_ready", message, operation_id=sandbox.operation_id)
        return sandbox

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

    def _allowed_lifetime(self, lifetime_s: float) -> float:
        if lifetime_s > self.settings.max_lifetime_s:
            raise invalid("lifetime", f"this farm allows at most {self.settings.max_lifetime_s} seconds")
        return lifetime_s


def current_farm() -> Farm:
    farm: Farm = current_app.extensions["sandfarm"]
    return farm
