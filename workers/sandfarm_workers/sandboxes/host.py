"""The sandboxes of this host: starting and removing them, and keeping them in step with Redis."""

import json
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog
from redis import RedisError

from sandfarm_core.errors import HostError, cause_of
from sandfarm_core.records import Sandbox
from sandfarm_core.sandboxes.store import Claim
from sandfarm_core.states import EndReason, SandboxState
from sandfarm_core.store import Store
from sandfarm_workers.host.leases import Superseded, require
from sandfarm_workers.host.machine import Tenant
from sandfarm_workers.host.takeovers import Takeovers
from sandfarm_workers.machines.backends.base import Volumes
from sandfarm_workers.machines.startup import StartupFailed
from sandfarm_workers.sandboxes.saved_states import SavedStates
from sandfarm_workers.sandboxes.tenancy import HELD, Tenancy
from sandfarm_workers.volumes.images import HostVolumes

log = structlog.get_logger()

_READ_ALL_EVERY_S = 60


class HostSandboxes:
    def __init__(
        self,
        host_id: str,
        store: Store,
        tenancy: Tenancy,
        saved_states: SavedStates,
        volumes: HostVolumes,
        takeovers: Takeovers,
    ) -> None:
        self._host_id = host_id
        self._store = store
        self._tenancy = tenancy
        self._saved_states = saved_states
        self._volumes = volumes
        self._takeovers = takeovers
        # What ended while no worker watched most likely ended with a restart of the host.
        self._found_dead = {placement for placement, machine in tenancy.machines().items() if not machine.is_alive()}
        self._read_all_at = 0.0

    def start(self, claim: Claim) -> None:
        """Start a new sandbox, or one that was suspended."""
        sandbox = claim.sandbox
        self._tenancy.remove(sandbox.id, sandbox.epoch)  # from an attempt that was cut short
        try:
            self._tenancy.remove_earlier(sandbox)
            self._takeovers.outwait_earlier_hosts(sandbox)
            self.provide_machine(claim)
            require(self._store.sandboxes.mark_running(claim))
        except Superseded:
            self._tenancy.remove(sandbox.id, sandbox.epoch)
        except RedisError:
            raise  # The record may say `running` all the same, so the machine stays.
        except Exception as error:
            self._tenancy.remove(sandbox.id, sandbox.epoch)
            if sandbox.saved:  # This host's copy may be what is wrong, and the next wake should not depend on it.
                self._saved_states.discard_copies([sandbox.saved.id])
            message = f"its host could not start it: {cause_of(error)}"
            may_be_ours = not isinstance(error, StartupFailed)
            # It is no failure if a delete took the machine away.
            if self._store.sandboxes.mark_ended(sandbox, EndReason.START_FAILED, message, try_elsewhere=may_be_ours):
                log.exception("start failed", sandbox_id=sandbox.id)

    def provide_machine(self, claim: Claim) -> None:
        sandbox, source = claim.sandbox, claim.sandbox.source
        order = (Tenant.of(sandbox, sandbox.network), sandbox.template, sandbox.shape, json.loads(claim.env))

        def enter_phase(phase: str) -> None:
            require(self._store.operations.enter_phase(claim, phase))

        if source:
            fetch = partial(self._saved_states.fetch_for_disk, source, sandbox.project, sandbox.shape.disk_mib)
            images = partial(self._images, sandbox, fetch if source.memory else None)
            machine = self._tenancy.restore(*order, fetch, memory=source.memory, on_phase=enter_phase, volumes=images)
            self._saved_states.keep_as_basis(
                source.id, self._saved_states.fetch(source, sandbox.project), machine.basis
            )
        else:
            fresh_images = partial(self._volumes.fetch, sandbox) if sandbox.mounts else None
            machine = self._tenancy.provide(*order, enter_phase, fresh_images)
        if not sandbox.has_unstored_writes:
            self._volumes.note_start(sandbox, machine)

    def _images(self, sandbox: Sandbox, fetch_memory: Callable[[], Path] | None) -> Volumes:
        if not sandbox.has_unstored_writes:
            return self._volumes.fetch(sandbox, fetch_memory() if fetch_memory else None)
        # A rollback leaves volumes as they are, and only the machine that it replaces has all that was written.
        self._tenancy.pause(machine := self._tenancy.living_machine(sandbox))
        if machine.is_held:
            raise HostError(HELD)
        return self._volumes.still_images(machine)

    def delete(self, deletion: Claim) -> None:
        began_at = time.monotonic()
        # A start that is still under way finds its claim gone, and removes its machine itself.
        self._tenancy.remove(deletion.sandbox.id, deletion.sandbox.epoch)
        self._store.sandboxes.mark_removed(deletion.sandbox, time.monotonic() - began_at)

    def reconcile(self) -> None:
        """End the records of machines that have died, and remove the machines of records that have ended.

        The order of the readings matters. A machine is held only after its record was placed here, and a
        sandbox is `running` only after its machine is held.

        The record of a sandbox that has one machine here, and a living one, is seldom read. It can differ only if
        Redis has lost writes.
        """
        machines, began_at = self._tenancy.machines(), time.monotonic()
        held, ids = set(machines), self._store.sandboxes.ids_on_host(self._host_id)
        reads_all, counts = began_at >= self._read_all_at, Counter(tenant_id for tenant_id, _ in held)
        placed = {
            (tenant_id, epoch)
            for (tenant_id, epoch), machine in machines.items()
            if not reads_all and tenant_id in ids and counts[tenant_id] == 1 and machine.is_alive()
        }
        in_doubt = ids - {sandbox_id for sandbox_id, _ in placed}
        sandboxes = list(filter(None, self._store.sandboxes.get_many(list(in_doubt))))
        placed |= {(sandbox.id, sandbox.epoch) for sandbox in sandboxes}
        if held - placed:
            placed |= self._store.tasks.placed_on(self._host_id)
        if reads_all:
            self._read_all_at = began_at + _READ_ALL_EVERY_S
        for placement in held - placed:
            try:
                self._tenancy.remove(*placement)
            except (HostError, OSError):  # One that will not go must not keep the others from being looked after.
                log.exception("a machine could not be removed", sandbox_id=placement[0])
        for sandbox in sandboxes:
            # An open operation may be replacing the machine, and notices by itself if that has died.
            if sandbox.pending or sandbox.state not in (SandboxState.RUNNING, SandboxState.PAUSED):
                continue
            machine = self._tenancy.machine(sandbox.id, sandbox.epoch)
            if machine is None or (sandbox.checkpoint and (sandbox.id, sandbox.epoch) in self._found_dead):
                self._store.sandboxes.mark_ended(sandbox, EndReason.HOST_LOST, "its host no longer has it")
            elif not machine.is_alive():
                self._store.sandboxes.mark_ended(sandbox, EndReason.CRASHED, "its kernel, agent or host stopped")
