"""Saving a sandbox: capturing its machine's state in a folder, and uploading that."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from sandfarm_core.errors import HostError, RequestError, SandfarmError
from sandfarm_core.records import SavedState
from sandfarm_core.sandboxes.store import WRITES_LOST, Claim
from sandfarm_core.settings import Settings
from sandfarm_core.states import OperationKind
from sandfarm_core.store import Store
from sandfarm_workers.host.disk_room import DiskRoom
from sandfarm_workers.host.leases import Superseded, require
from sandfarm_workers.host.machine import ENV_FILE, Machine
from sandfarm_workers.machines.backends.base import Backend
from sandfarm_workers.sandboxes.disk_guard import audit_writes
from sandfarm_workers.sandboxes.saved_states import SavedStates, folder_of
from sandfarm_workers.sandboxes.tenancy import HELD, Tenancy
from sandfarm_workers.volumes.images import Draft, HostVolumes


@dataclass(eq=False)
class Saver:
    _settings: Settings
    _store: Store
    _backend: Backend
    _tenancy: Tenancy
    _saved_states: SavedStates
    _room: DiskRoom
    _volumes: HostVolumes

    def save(self, claim: Claim) -> None:
        """Finishes the operation, unless it raises."""
        with (
            self._backend.cache.holding(),
            self._backend.cache.scratch() as scratch,
            self._volumes.drafting(claim.sandbox) as draft,
        ):
            if captured := claim.operation.captured:  # Forks may run from it already, and the rest must be like them.
                return self._upload(
                    claim, draft, captured, self._saved_states.fetch(captured, claim.sandbox.project), scratch / "basis"
                )
            machine = self._tenancy.living_machine(claim.sandbox)
            disk = machine.disk.stat().st_blocks * 512 + self._backend.unflushed_bytes(machine)
            memory = claim.sandbox.shape.memory_mib << 20 if claim.operation.memory else 0
            copies = 0 if self._saved_states.has_reflinks else disk + draft.room_needed(machine)
            with self._room.taking(memory + copies):
                match claim.operation.kind:
                    case OperationKind.FORK_SANDBOX:
                        return self._fork(claim, draft, machine, scratch / "basis")
                    case OperationKind.CHECKPOINT_SANDBOX:  # It is for when this host is gone, so no copy is kept.
                        return self._store_whole(claim, draft, machine, scratch)
                self._saved_states.make(
                    _saved_id(claim), lambda folder: self._store_whole(claim, draft, machine, folder)
                )
                return None

    def discard_needless_copies(self) -> None:
        self._saved_states.discard_copies(self._store.snapshots.needing_no_copy(self._saved_states.copies()))

    def _store_whole(self, claim: Claim, draft: Draft, machine: Machine, folder: Path) -> None:
        saved, loses_processes = self._capture(claim, draft, machine, folder)
        self._upload(claim, draft, saved, folder, machine.basis, loses_processes=loses_processes)
        if claim.operation.kind is OperationKind.SUSPEND_SANDBOX:
            self._tenancy.remove(claim.sandbox.id, claim.sandbox.epoch)

    def _fork(self, claim: Claim, draft: Draft, machine: Machine, earlier_basis: Path) -> None:
        captured: list[SavedState] = []

        def capture(folder: Path) -> None:
            captured.append(self._capture(claim, draft, machine, folder)[0])
            # The machine may be removed during the upload, which must then have nothing in its folder.
            with suppress(FileNotFoundError):
                machine.basis.rename(earlier_basis)
            self._saved_states.keep_as_basis(captured[0].id, folder, machine.basis)
            # Before the copy appears, or it would be discarded as needless.
            require(self._store.operations.start_forks(claim, captured[0]))

        copy = self._saved_states.make(_saved_id(claim), capture)
        for saved in captured:  # none if Redis has forgotten an attempt of this number; the next has a new one
            self._upload(claim, draft, saved, copy, earlier_basis)

    def _capture(self, claim: Claim, draft: Draft, machine: Machine, folder: Path) -> tuple[SavedState, bool]:
        """Also returns whether it leaves out processes. Unless it is being suspended, the sandbox then goes on."""
        sandbox, memory = claim.sandbox, bool(claim.operation.memory)
        suspends = claim.operation.kind is OperationKind.SUSPEND_SANDBOX
        self._tenancy.pause(machine)
        if machine.is_held:
            raise HostError(HELD)
        keeps_volumes = self._flush_volumes(claim, machine)
        memory = memory and keeps_volumes  # It would not fit their last stored content.
        host_kind = self._backend.save(machine, sandbox.shape, folder, memory=memory)
        if keeps_volumes:
            draft.copy(machine)
        if memory:
            self._volumes.add_blanks(sandbox, machine, folder)
        has_lost_writes = audit_writes(self._store, self._backend, sandbox, machine) or sandbox.has_lost_writes
        # A drain saves what is left. The sandbox then stays suspended until its owner accepts the loss.
        if has_lost_writes and not claim.operation.is_move:
            raise RequestError("writes_lost", WRITES_LOST)
        disk_faults, loses_processes = self._backend.disk_faults(machine), self._backend.loses_processes(machine)
        shutil.copy(machine.folder / ENV_FILE, folder)
        if not suspends:
            self._tenancy.restore_pace(sandbox)
        require(self._store.operations.enter_phase(claim, "uploading", is_uploading=not suspends))
        self._backend.complete_save(machine, folder)
        saved = SavedState(
            id=_saved_id(claim),
            size_bytes=0,
            isolation=self._backend.isolation,
            memory=memory,
            host_kind=host_kind,
            host=sandbox.host or "",
            disk_faults=disk_faults if memory else 0,
            saved_at=claim.operation.phases[-1].started_at,
            is_local=True,
        )
        return saved, loses_processes

    def _flush_volumes(self, claim: Claim, machine: Machine) -> bool:
        """False if they are damaged. That must not hold up a drain, which then leaves them as they were last stored."""
        try:
            self._backend.flush_volumes(machine)
        except HostError:
            if not claim.operation.is_move:
                raise
            self._store.sandboxes.report_disk(claim.sandbox, is_held=False, faults=self._backend.disk_faults(machine))
            return False
        return True

    def _upload(
        self, claim: Claim, draft: Draft, saved: SavedState, folder: Path, basis: Path, *, loses_processes: bool = False
    ) -> None:
        options = {"may_refuse": not claim.operation.is_move, "is_repeated": claim.operation.captured is not None}
        try:
            size_bytes = self._saved_states.upload(saved.id, claim.sandbox.project, folder, basis, **options)
            durable = replace(saved, size_bytes=size_bytes, is_local=False)
            if contents := draft.upload():
                self._store.holds.renew([folder_of(saved.id)])
            is_recorded = self._store.sandboxes.mark_saved(
                claim,
                durable,
                self._settings.suspended_retention_s,
                loses_processes=loses_processes,
                contents=contents,
            )
            draft.settle(is_recorded=is_recorded)
            require(is_recorded)
        except (Superseded, SandfarmError):
            # The store lists an ended operation's uploads as garbage, but they may be removed before ours has arrived.
            # While it is open, the folder is left alone: a fork's next attempt would write to it again.
            (operation,) = self._store.operations.get_many([claim.operation.id])
            if operation is None or operation.state.is_final:
                self._store.garbage.add(folder_of(saved.id))
            raise


def _saved_id(claim: Claim) -> str:
    return f"{claim.operation.id}-{claim.operation.attempt}"  # as `tidy_after_saving` expects
