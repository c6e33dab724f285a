"""The sandboxes of this host: starting and removing them, and keeping them in step with Redis."""

import json
from collections.abc import Callable

import structlog
from redis import RedisError

from sandfarm_core.errors import HostError, SandfarmError
from sandfarm_core.states import EndReason, SandboxState
from sandfarm_core.store import Store
from sandfarm_core.store.lifecycle import Claim
from sandfarm_workers.leases import Leases
from sandfarm_workers.machines import Tenant
from sandfarm_workers.tenancy import Tenancy

log = structlog.get_logger()


class _Superseded(Exception):
    """The operation was canceled, or has passed to another attempt."""


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, SandfarmError | OSError) else "see its log"


class HostSandboxes:
    def __init__(self, host_id: str, store: Store, tenancy: Tenancy, leases: Leases) -> None:
        self._host_id = host_id
        self._store = store
        self._tenancy = tenancy
        self._leases = leases

    def create(self, operation_id: str) -> None:
        self._perform(operation_id, "claiming", self._create)

    def delete(self, operation_id: str) -> None:
        self._perform(operation_id, "removing", self._delete)

    def reconcile(self) -> None:
        """End the records of machines that have died, and remove the machines of records that have ended.

        The order of the readings matters. A machine is held only after its record was placed here, and a
        sandbox is `running` only after its machine is held.
        """
        held = self._tenancy.placements()
        sandboxes = self._store.sandboxes.on_host(self._host_id)
        placed = {(sandbox.id, sandbox.epoch) for sandbox in sandboxes} | self._store.tasks.placed_on(self._host_id)
        for placement in held - placed:
            try:
                self._tenancy.remove(*placement)
            except (HostError, OSError):  # One that will not go must not keep the others from being looked after.
                log.exception("a machine could not be removed", sandbox_id=placement[0])
        for sandbox in sandboxes:
            if sandbox.state is not SandboxState.RUNNING:
                continue
            machine = self._tenancy.machine(sandbox.id, sandbox.epoch)
            if machine is None:
                self._store.sandboxes.mark_ended(sandbox, EndReason.HOST_LOST, "its host no longer has it")
            elif not machine.is_alive():
                self._store.sandboxes.mark_ended(sandbox, EndReason.CRASHED, "its kernel, agent or host stopped")

    def _perform(self, operation_id: str, phase: str, work: Callable[[Claim], None]) -> None:
        """Do an operation once, however often its message arrives. If this fails, its lease lapses."""
        with self._leases.hold(operation_id) as is_first:
            if is_first and (claim := self._store.operations.claim(operation_id, self._host_id, phase)):
                work(claim)

    def _create(self, claim: Claim) -> None:
        sandbox = claim.sandbox

        def enter_phase(phase: str) -> None:
            if not self._store.operations.enter_phase(claim, phase):
                raise _Superseded

        self._tenancy.remove(sandbox.id, sandbox.epoch)  # from an attempt that was cut short
        tenant = Tenant(
            sandbox_id=sandbox.id,
            epoch=sandbox.epoch,
            memory_mib=sandbox.shape.memory_mib,
            project=sandbox.project,
            network=sandbox.network,
        )
        try:
            self._tenancy.provide(tenant, sandbox.template, sandbox.shape, json.loads(claim.env), enter_phase)
            if not self._store.sandboxes.mark_running(claim):
                raise _Superseded
        except _Superseded:
            self._tenancy.remove(sandbox.id, sandbox.epoch)
        except RedisError:
            raise  # The record may say `running` all the same, so the machine stays.
        except Exception as error:
            self._tenancy.remove(sandbox.id, sandbox.epoch)
            message = f"its host could not start it: {cause_of(error)}"
            # It is no failure if a delete took the machine away.
            if self._store.sandboxes.mark_ended(sandbox, EndReason.START_FAILED, message):
                log.exception("start failed", sandbox_id=sandbox.id)

    def _delete(self, claim: Claim) -> None:
        # A start that is still under way finds its claim gone, and removes its machine itself.
        self._tenancy.remove(claim.sandbox.id, claim.sandbox.epoch)
        self._store.sandboxes.mark_ended(claim.sandbox)
