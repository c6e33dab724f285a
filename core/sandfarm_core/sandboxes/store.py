"""Reading sandboxes, and what the API and workers may do to one."""

import math
import time
from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from sandfarm_core.errors import RequestError, not_found
from sandfarm_core.records import (
    Change,
    ExpiryAction,
    Failure,
    IdlePolicy,
    Operation,
    Sandbox,
    SavedState,
    new_id,
)
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.table import Table
from sandfarm_core.states import EndReason, SandboxState


class Claim(Struct, frozen=True):
    sandbox: Sandbox
    operation: Operation
    env: str = "{}"  # JSON

    @property
    def arguments(self) -> dict[str, object]:
        """What an action needs to tell whether it still stands."""
        return {name: getattr(self.operation, name) for name in ("id", "attempt", "project", "sandbox_id")}


WRITES_LOST = (
    "its host's disk failed some of its writes, so its latest files may be damaged; "
    "roll it back, or wake it with `accept_loss` to go on with what is left"
)


def ended_error(sandbox: Sandbox) -> RequestError:
    return RequestError(
        "sandbox_ended", f"sandbox {sandbox.id} has ended: {sandbox.end_message}", reason=sandbox.end_reason
    )


def needs_touch(sandbox: Sandbox) -> bool:
    """A renewal reaches a little further than a lifetime, so that most calls need none."""
    is_running_down = (sandbox.expires_at or math.inf) < (time.time() + sandbox.lifetime_s) * 1000
    return sandbox.idle is not None or (sandbox.is_open_ended and is_running_down)


class Sandboxes(Table[Sandbox]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "sandbox", Sandbox)
        self._actions = database.actions(__package__, "sandbox_actions.lua")

    def stop(self, project: str, sandbox_id: str, reason: EndReason, message: str) -> Change:
        """Open a delete operation, or return the one that exists. The caller dispatches it."""
        return self._actions.must(
            "stop", Change, project=project, id=sandbox_id, operation_id=new_id("op"), reason=reason, message=message
        )

    def update(
        self,
        project: str,
        sandbox_id: str,
        lifetime_s: float | None = None,
        idle: IdlePolicy | Literal[False] | None = None,
        *,
        only_longer: bool = False,
        on_expiry: ExpiryAction | None = None,
        retention_s: float | None = None,
        annex: str | None = None,
        checkpoint_every_s: float | None = None,
    ) -> Sandbox:
        """None leaves a value as it is, False removes the idle policy, and an interval of 0 ends checkpoints.

        A lifetime counts from now or, if the clock has stopped, from the next wake. The caller bounds both times.
        """
        sandbox = self._actions.must(
            "update",
            Sandbox,
            project=project,
            id=sandbox_id,
            lifetime_s=lifetime_s,
            only_longer=only_longer,
            idle=idle,
            on_expiry=on_expiry,
            retention_s=retention_s,
            annex=annex,
            checkpoint_every_s=checkpoint_every_s,
        )
        if sandbox.end_reason:
            raise ended_error(sandbox)
        return sandbox

    def touch(self, sandboxes: Iterable[Sandbox]) -> None:
        """Restart the timers of sandboxes that are in use."""
        if due := list(filter(needs_touch, sandboxes)):
            timeouts = {sandbox.id: sandbox.idle.timeout_s for sandbox in due if sandbox.idle}
            self._actions.run("touch", bool, timeouts=timeouts, renewed=[each.id for each in due if each.is_open_ended])

    def report_disk(self, sandbox: Sandbox, *, is_held: bool, faults: int | None = None) -> None:
        """Say whether its host holds it still for want of room, and how many faults its disk has had, if more."""
        self._actions.run(
            "report_disk", bool, id=sandbox.id, epoch=sandbox.epoch, is_held=is_held, faults=faults, message=WRITES_LOST
        )

    def report_volumes(
        self, deletion: Claim, contents: Mapping[str, SavedState] | None = None, cause: str = ""
    ) -> bool:
        """Record a sandbox's last writes, or else why they are not stored yet. False if the claim no longer stands."""
        return self._finish("report_volumes", deletion, contents=contents, cause=cause)

    # Each of these finishes an operation. False means that the claim on it no longer stands.

    def mark_running(self, claim: Claim) -> bool:
        return bool(self._actions.run_repeatable("mark_running", bool, epoch=claim.sandbox.epoch, **claim.arguments))

    def mark_paused(self, claim: Claim, retention_s: float) -> bool:
        return self._finish("mark_paused", claim, retention_s=retention_s)

    def mark_saved(
        self,
        claim: Claim,
        saved: SavedState,
        retention_s: float,
        *,
        loses_processes: bool = False,
        contents: Mapping[str, SavedState] | None = None,
    ) -> bool:
        """`contents` become those of the volumes that it writes, by their ids, in the same step."""
        facts = {"saved": saved, "loses_processes": loses_processes, "contents": contents}
        return self._finish("mark_saved", claim, retention_s=retention_s, **facts)

    def mark_busy(self, claim: Claim) -> bool:
        return self._finish("mark_busy", claim)

    def mark_failed(self, claim: Claim, failure: Failure) -> bool:
        return self._finish("mark_failed", claim, failure=failure)

    def _finish(self, action: str, claim: Claim, **arguments: object) -> bool:
        return bool(self._actions.run(action, bool, **claim.arguments, **arguments))

    def mark_ended(
        self, sandbox: Sandbox, reason: EndReason | None = None, message: str = "", *, try_elsewhere: bool = False
    ) -> bool:
        """Record that nothing is left of a sandbox on its host, unless it has moved on since it was read.

        With `try_elsewhere`, one that was starting is queued for another host, if there is one. Otherwise, one that
        was waking is suspended again, and one whose host is lost goes back to its checkpoint.
        """
        assert reason or sandbox.state is SandboxState.STOPPING
        assert not try_elsewhere or sandbox.state is SandboxState.STARTING
        return self._end(sandbox, reason=reason, message=message, try_elsewhere=try_elsewhere)

    def mark_removed(self, sandbox: Sandbox, took_s: float) -> bool:
        """Finish a delete that was done without a claim."""
        assert sandbox.state is SandboxState.STOPPING
        return self._end(sandbox, message="", removal_ms=round(took_s * 1000))

    def _end(self, sandbox: Sandbox, **outcome: object) -> bool:
        as_read = {name: getattr(sandbox, name) for name in ("id", "project", "epoch", "operation_id", "state")}
        return bool(self._actions.run_repeatable("mark_ended", bool, **as_read, **outcome))

    def reread(self, change: Change) -> Change:
        keys = f"sf:sandbox:{change.sandbox.id}", f"sf:operation:{change.operation.id}"
        sandbox, operation = self._redis.mget(keys)
        if not (sandbox and operation):
            raise not_found("operation", change.operation.id)
        return Change(self._decoder.decode(sandbox), msgspec.json.decode(operation, type=Operation))

    def ids_on_host(self, host_id: str) -> set[str]:
        return {member.decode() for member in self._redis.smembers(f"sf:host:{host_id}:sandboxes")}

    def on_host(self, host_id: str) -> list[Sandbox]:
        return [sandbox for sandbox in self.get_many(list(self.ids_on_host(host_id))) if sandbox]
