"""What the API does to a sandbox that exists, apart from HTTP."""

import time

from sandfarm_api.farm import Farm
from sandfarm_api.http.waiting import REREAD_S, await_end
from sandfarm_api.sandboxes.creation import allowed_lifetime
from sandfarm_api.server.notifications import changes_of
from sandfarm_core.errors import RequestError
from sandfarm_core.placement.placement import Idempotency
from sandfarm_core.placement.transitions import Transition
from sandfarm_core.records import Change, Sandbox
from sandfarm_core.sandboxes.store import ended_error, needs_touch
from sandfarm_core.states import EndReason, OperationKind, SandboxState

_WAKE_S = 90  # below the clients' timeout


def begin_transition(
    farm: Farm,
    project: str,
    sandbox_id: str,
    wish: Transition,
    wait_s: float = 0,
    idempotency: Idempotency | None = None,
) -> Change:
    """A sandbox has one operation at a time, so this waits up to `wait_s` for its turn.

    The caller could not foresee a checkpoint, so that is waited for in any case.
    """
    began_at = time.monotonic()
    allowed_lifetime(farm, wish.lifetime_s)
    while True:
        try:
            change = farm.transitions.begin(project, sandbox_id, wish, idempotency)
        except RequestError as refusal:
            is_checkpoint = refusal.details.get("pending") == OperationKind.CHECKPOINT_SANDBOX
            deadline = began_at + max(wait_s, _WAKE_S if is_checkpoint else 0)
            if refusal.code != "sandbox_not_ready" or time.monotonic() >= deadline:
                raise
            ahead = refusal.details["operation_id"]
            await_end(farm, farm.store.operations, project, ahead, deadline - time.monotonic())
        else:
            farm.dispatcher.send(change.operation)
            return change


def stop_sandbox(
    farm: Farm, project: str, sandbox_id: str, reason: EndReason = EndReason.DELETED, message: str = "it was deleted"
) -> Change:
    change = farm.store.sandboxes.stop(project, sandbox_id, reason, message)
    farm.dispatcher.send(change.operation)
    return change


def live_sandbox(farm: Farm, project: str, sandbox_id: str) -> Sandbox:
    """Get a sandbox without waking it. If it has ended, raise the reason."""
    sandbox = farm.store.sandboxes.get(project, sandbox_id)
    if sandbox.end_reason:
        raise ended_error(sandbox)
    return sandbox


def running_sandbox(farm: Farm, project: str, sandbox_id: str, *, may_wake: bool = True) -> Sandbox:
    """Get a sandbox whose agent takes calls, waking it if it is asleep and may be woken."""
    sandbox = live_sandbox(farm, project, sandbox_id)
    if sandbox.has_lost_writes and sandbox.notice:
        raise RequestError("writes_lost", f"sandbox {sandbox.id}: {sandbox.notice.message}")
    if needs_touch(sandbox) and (may_wake or not sandbox.is_asleep):
        farm.store.sandboxes.touch([sandbox])
        sandbox = live_sandbox(farm, project, sandbox_id)  # Read after the touch, it cannot be about to fall asleep.
    if sandbox.started_at and not sandbox.takes_calls:
        sandbox = _await_readiness(farm, project, sandbox_id, may_wake)
    if not sandbox.takes_calls:
        message = f"sandbox {sandbox.id} is still {'busy' if sandbox.started_at else sandbox.state}"
        if sandbox.shown_state is not sandbox.state and sandbox.notice:
            message = f"sandbox {sandbox.id}: {sandbox.notice.message}"
        raise RequestError("sandbox_not_ready", message, operation_id=sandbox.operation_id)
    return sandbox


def _await_readiness(farm: Farm, project: str, sandbox_id: str, may_wake: bool) -> Sandbox:
    deadline, wake_id = time.monotonic() + _WAKE_S, None
    with farm.notifications.watch(changes_of(sandbox_id)) as changed:
        while True:
            changed.clear()
            sandbox = live_sandbox(farm, project, sandbox_id)
            if sandbox.takes_calls or sandbox.has_lost_writes or time.monotonic() >= deadline:
                return sandbox
            if not may_wake and (sandbox.is_asleep or sandbox.shown_state is SandboxState.PAUSED):
                raise RequestError("sandbox_not_ready", f"sandbox {sandbox_id} is {sandbox.shown_state}")
            if sandbox.pending is OperationKind.WAKE_SANDBOX:
                wake_id = sandbox.operation_id
            elif sandbox.is_asleep and not sandbox.pending:
                if wake_id and (failure := farm.store.operations.get(project, wake_id).error):
                    message = f"sandbox {sandbox_id} is still {sandbox.state}: {failure.message}"
                    raise RequestError("wake_failed", message, operation_id=wake_id)
                wish, remaining_s = Transition(OperationKind.WAKE_SANDBOX), deadline - time.monotonic()
                wake_id = begin_transition(farm, project, sandbox_id, wish, remaining_s).operation.id
            changed.wait(REREAD_S)
