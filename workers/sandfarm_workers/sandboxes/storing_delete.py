"""Deleting a sandbox that writes volumes. Its machine is kept until they are stored, however long that takes."""

import threading
from dataclasses import dataclass

import structlog

from sandfarm_core.errors import HostError, cause_of
from sandfarm_core.sandboxes.store import Claim
from sandfarm_core.storage.objects import StoreUnreachable
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.sandboxes.operations import Claimer
from sandfarm_workers.sandboxes.tenancy import Tenancy
from sandfarm_workers.volumes.images import Draft, HostVolumes

log = structlog.get_logger()

_FLUSHES = 3  # A hostile guest can fail every one, and must not keep its sandbox from ending.
_LONGEST_PAUSE_S = 10


@dataclass(eq=False)
class StoringDelete:
    _tenancy: Tenancy
    _claimer: Claimer
    _volumes: HostVolumes
    _leaving: threading.Event

    def perform(self, claim: Claim) -> None:
        """If this raises or the worker stops, the operation comes again and finds the machine as it was left."""
        cause_of_loss = ""
        if claim.sandbox.has_unstored_writes:
            with self._claimer.alone_at(claim.sandbox.id), self._volumes.drafting(claim.sandbox) as draft:
                try:
                    machine = self._flushed_machine(claim)
                except (HostError, OSError) as error:
                    log.error("a sandbox's volumes cannot be stored", sandbox_id=claim.sandbox.id, error=str(error))
                    cause_of_loss = str(error)
                else:
                    if machine is None:
                        return
                    self._copy(draft, machine)
                    if not self._store(claim, draft):
                        return
        self._tenancy.remove(claim.sandbox.id, claim.sandbox.epoch)
        self._volumes.store.sandboxes.mark_ended(claim.sandbox, message=cause_of_loss)

    def _flushed_machine(self, claim: Claim) -> Machine | None:
        """None if the claim has passed on, or this worker is stopping."""
        failures = 0
        while True:
            machine = self._tenancy.living_machine(claim.sandbox)
            try:
                self._tenancy.pause(machine)
                if machine.is_held:  # It may have been stopped without a last write. The disk keeps a reserve for that.
                    self._tenancy.release(machine, stays_paused=True)
                self._volumes.backend.flush_volumes(machine)
                return machine
            except (HostError, OSError):
                try:
                    self._volumes.saved_states.require_store()  # A microVM that waits for its image answers nothing.
                except StoreUnreachable as outage:
                    if not self._wait(claim, outage, _LONGEST_PAUSE_S):
                        return None
                else:
                    if (failures := failures + 1) == _FLUSHES:
                        raise

    def _wait(self, claim: Claim, cause: Exception, pause_s: float) -> bool:
        """Tell the owner why. Returns whether to go on."""
        log.warning("volumes are not stored yet", sandbox_id=claim.sandbox.id, error=str(cause))
        is_ours = self._volumes.store.sandboxes.report_volumes(claim, cause=cause_of(cause))
        return is_ours and not self._leaving.wait(pause_s)

    def _copy(self, draft: Draft, machine: Machine) -> None:
        try:
            with self._volumes.room.taking(draft.room_needed(machine)):
                draft.copy(machine)
        except HostError:  # A full disk must not keep the sandbox that fills it from ending.
            draft.copy(machine, in_place=True)

    def _store(self, claim: Claim, draft: Draft) -> bool:
        """False if the claim has passed on, or this worker is stopping."""
        sandboxes, pause_s = self._volumes.store.sandboxes, 0.5
        while True:
            try:
                is_recorded = sandboxes.report_volumes(claim, draft.upload())
            except (HostError, OSError) as error:
                if not self._wait(claim, error, pause_s):
                    return False
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            else:
                draft.settle(is_recorded=is_recorded)
                return is_recorded
