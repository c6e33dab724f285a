"""The sandboxes of this host: starting and removing them, and keeping them in step with Redis."""

import json
import os
import threading
from collections.abc import Callable

import structlog
from redis import RedisError

from sandfarm_core.errors import HostError, SandfarmError
from sandfarm_core.records import HostOffer
from sandfarm_core.settings import Settings
from sandfarm_core.states import EndReason, SandboxState
from sandfarm_core.store import Store
from sandfarm_core.store.lifecycle import Claim
from sandfarm_workers.backends.base import Backend, Blueprint
from sandfarm_workers.machines import Machine, Tenant
from sandfarm_workers.pool import WarmPool

log = structlog.get_logger()


class _Superseded(Exception):
    """The operation was canceled, or has passed to another attempt."""


class HostSandboxes:
    def __init__(self, settings: Settings, store: Store, backend: Backend, offer: HostOffer) -> None:
        self._store = store
        self._backend = backend
        self._offer = offer
        self._lock = threading.Lock()
        self._machines: dict[str, Machine] = {}  # by sandbox id
        self._memory_being_started: dict[str, int] = {}
        self._cold_starts = threading.Semaphore(2 * (os.cpu_count() or 1))
        self._operations: set[str] = set()
        self.pool = WarmPool(settings, backend, self._spare_memory_mib)

    def adopt(self, machines: list[Machine]) -> None:
        """Take over what an earlier worker left. Unclaimed machines may be half started, so they go."""
        for machine in machines:
            if machine.tenant and machine.tenant.sandbox_id not in self._machines:
                self._machines[machine.tenant.sandbox_id] = machine
            else:
                machine.destroy()

    def operations_under_way(self) -> list[str]:
        with self._lock:
            return list(self._operations)

    def create(self, operation_id: str) -> None:
        self._perform(operation_id, "claiming", self._create)

    def delete(self, operation_id: str) -> None:
        self._perform(operation_id, "removing", self._delete)

    def reconcile(self) -> None:
        """End the records of machines that have died, and remove the machines of records that have ended.

        The order of the readings matters. A machine is in the table only after its record was placed here,
        and a record is `running` only after its machine is in the table.
        """
        with self._lock:
            held = dict(self._machines)
        records = {sandbox.id: sandbox for sandbox in self._store.sandboxes.on_host(self._offer.id)}
        for sandbox_id, machine in held.items():
            if machine.tenant and (sandbox_id not in records or records[sandbox_id].epoch != machine.tenant.epoch):
                log.warning("removing a machine that the farm has given up", sandbox_id=sandbox_id)
                self._remove(sandbox_id)
        for sandbox in records.values():
            if sandbox.state is not SandboxState.RUNNING:
                continue
            current = self._machines.get(sandbox.id)
            if current is None:
                self._store.sandboxes.mark_ended(sandbox, EndReason.HOST_LOST, "its host no longer has it")
            elif not current.is_alive():
                self._remove(sandbox.id)
                self._store.sandboxes.mark_ended(sandbox, EndReason.CRASHED, "its kernel, agent or host stopped")

    def _perform(self, operation_id: str, phase: str, work: Callable[[Claim], None]) -> None:
        """Do an operation once, however often its message arrives. If this fails, its lease lapses."""
        with self._lock:
            if operation_id in self._operations:
                return
            self._operations.add(operation_id)
        try:
            with structlog.contextvars.bound_contextvars(operation_id=operation_id):
                if claim := self._store.operations.claim(operation_id, self._offer.id, phase):
                    work(claim)
        finally:
            with self._lock:
                self._operations.discard(operation_id)

    def _create(self, claim: Claim) -> None:
        sandbox = claim.sandbox
        self._remove(sandbox.id)  # from an attempt that was cut short
        try:
            self._start(claim)
            if not self._store.sandboxes.mark_running(claim):
                raise _Superseded
        except _Superseded:
            self._remove(sandbox.id)
        except RedisError:
            raise  # The record may say `running` all the same, so the machine stays.
        except Exception as error:
            self._remove(sandbox.id)
            cause = str(error) if isinstance(error, SandfarmError | OSError) else "see its log"
            # It is no failure if a delete took the machine away.
            if self._store.sandboxes.mark_ended(
                sandbox, EndReason.START_FAILED, f"its host could not start it: {cause}"
            ):
                log.exception("start failed", sandbox_id=sandbox.id)

    def _start(self, claim: Claim) -> None:
        blueprint = Blueprint(claim.sandbox.template.release, claim.sandbox.shape)
        if warm := self.pool.take(blueprint):
            try:
                return self._hand_over(warm, claim)
            except HostError as error:
                log.warning("a warm machine failed; starting another", error=str(error))
                self._remove(claim.sandbox.id)
        with self._lock:
            self._memory_being_started[claim.sandbox.id] = blueprint.shape.memory_mib
        try:
            self.pool.give_way()
            self._enter_phase(claim, "preparing")
            self._backend.prepare(blueprint)
            with self._cold_starts:
                self._enter_phase(claim, "starting")
                machine = self._backend.start(blueprint)
            return self._hand_over(machine, claim)
        finally:
            with self._lock:
                del self._memory_being_started[claim.sandbox.id]

    def _hand_over(self, machine: Machine, claim: Claim) -> None:
        sandbox, template = claim.sandbox, claim.sandbox.template
        with self._lock:
            self._machines[sandbox.id] = machine
            machine.claim(Tenant(sandbox_id=sandbox.id, epoch=sandbox.epoch, memory_mib=sandbox.shape.memory_mib))
        env = template.env | {"SANDFARM_SANDBOX_ID": sandbox.id} | json.loads(claim.env)
        self._backend.agent.tell(machine, "claim", env=env, user=template.user, cwd=template.cwd)

    def _enter_phase(self, claim: Claim, phase: str) -> None:
        if not self._store.operations.enter_phase(claim, phase):
            raise _Superseded

    def _delete(self, claim: Claim) -> None:
        # A start that is still under way finds its claim gone, and removes its machine itself.
        self._remove(claim.sandbox.id)
        self._store.sandboxes.mark_ended(claim.sandbox)

    def _remove(self, sandbox_id: str) -> None:
        if machine := self._machines.get(sandbox_id):
            machine.destroy()  # It stays in the table if this fails, to be tried again.
            with self._lock:
                if self._machines.get(sandbox_id) is machine:
                    del self._machines[sandbox_id]

    def _spare_memory_mib(self) -> int:
        with self._lock:
            held = {key: machine.tenant.memory_mib for key, machine in self._machines.items() if machine.tenant}
            return self._offer.memory_capacity_mib - sum((held | self._memory_being_started).values())
