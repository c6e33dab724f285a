"""The operations on a sandbox between its create and its delete."""

import time
from typing import Any

from marshmallow import Schema, ValidationError, fields, validates_schema

from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import BEGINS_WORK, Call, Routes
from sandfarm_api.http.fields import count, flag, labels, matching, seconds, size, text
from sandfarm_api.http.schemas import AcceptedSchema, SandboxSchema
from sandfarm_api.http.waiting import await_change
from sandfarm_api.sandboxes.lifecycle import begin_transition
from sandfarm_api.sandboxes.snapshot_routes import SnapshotSchema
from sandfarm_core.placement.transitions import Transition
from sandfarm_core.records import Change
from sandfarm_core.sandboxes.shapes import choose_sizes
from sandfarm_core.states import OperationKind

routes = Routes("lifecycle")

MAX_FORKS = 100
SNAPSHOT_NAME = r"(?!snap[0-9a-f]{20}$)\w[\w.:-]{0,127}"
_ROUNDED = "rounded up to a size that the farm offers."


class PausingSchema(Schema):
    stops_clock = fields.Boolean(
        metadata={"description": "Keep it as long as a suspended sandbox, and renew its lifetime when it wakes."}
    )


class SavingSchema(Schema):
    memory = fields.Boolean(
        allow_none=True,
        metadata={"description": "By default kept where it can be. True is refused elsewhere. False keeps the disk."},
    )


class RestoringSchema(Schema):
    from_disk = flag("Start afresh from the saved disk.")


class StartingFields(Schema):
    """What a create and a wake share. A saved state that is given another size starts from its disk."""

    cpus = size(f"Virtual CPUs, {_ROUNDED}")
    memory_mib = size(f"Memory, {_ROUNDED}")
    disk_mib = size(f"Writable disk, {_ROUNDED}")
    memory = fields.Boolean(
        allow_none=True, metadata={"description": "True is refused if the saved processes would not go on."}
    )

    @validates_schema
    def check_memory(self, body: dict[str, Any], **_: Any) -> None:
        if body.get("memory") and body.get("from_disk"):
            raise ValidationError("Must not be true together with from_disk.", "memory")


class WakingSchema(RestoringSchema, StartingFields):
    accept_loss = flag("Go on although it has lost writes.")


class NewSnapshotSchema(SavingSchema):
    name = fields.String(
        allow_none=True,
        validate=matching(SNAPSHOT_NAME, "up to 128 letters, digits or `_.:-`, and no id"),
    )


class ForkingSchema(SavingSchema):
    count = count(1, MAX_FORKS, strict=True, load_default=1)
    labels = labels()
    lifetime = seconds("How long each lives (as long as its parent was given, by default)", allow_none=True)


class RollbackSchema(RestoringSchema):
    snapshot = text(256, required=True, metadata={"description": "Its id or name."})


class SnapshotAcceptedSchema(AcceptedSchema):
    snapshot = fields.Nested(SnapshotSchema, allow_none=True, metadata={"description": "Null if it has failed."})


class ForkAcceptedSchema(AcceptedSchema):
    forks = fields.List(fields.Nested(SandboxSchema))


def accepted(call: Call, change: Change, wait_s: float) -> tuple[Change, int]:
    if not wait_s:
        return change, 202
    change = await_change(call.farm, change, wait_s)
    return change, 200 if change.operation.state.is_final else 202


def _transition(call: Call, sandbox_id: str, kind: OperationKind, **details: Any) -> tuple[Change, int]:
    wait_s = inputs.preferred_wait_s()
    deadline = time.monotonic() + wait_s
    memory = call.body.get("memory")
    wish = Transition(kind, call.body.get("from_disk") or memory is False, needs_memory=memory is True, **details)
    change = begin_transition(call.farm, call.project, sandbox_id, wish, wait_s, inputs.idempotency(call.body))
    return accepted(call, change, wait_s and max(0.001, deadline - time.monotonic()))


@routes.add("POST", "/sandboxes/<sandbox_id>/pause", body=PausingSchema(), reply=AcceptedSchema(), **BEGINS_WORK)
def pause_sandbox(call: Call, sandbox_id: str) -> tuple[Change, int]:
    """Freeze a sandbox on its host"""
    return _transition(call, sandbox_id, OperationKind.PAUSE_SANDBOX, **call.body)


@routes.add("POST", "/sandboxes/<sandbox_id>/suspend", body=SavingSchema(), reply=AcceptedSchema(), **BEGINS_WORK)
def suspend_sandbox(call: Call, sandbox_id: str) -> tuple[Change, int]:
    """Move a sandbox to the object store

    If that fails, it goes on as it was.
    """
    return _transition(call, sandbox_id, OperationKind.SUSPEND_SANDBOX)


@routes.add("POST", "/sandboxes/<sandbox_id>/wake", body=WakingSchema(), reply=AcceptedSchema(), **BEGINS_WORK)
def wake_sandbox(call: Call, sandbox_id: str) -> tuple[Change, int]:
    """Let a paused or suspended sandbox run again

    A suspended one can be given another size, with which it starts from its disk. A disk cannot shrink.
    """
    sizes = choose_sizes(call.farm.settings, *map(call.body.get, ("cpus", "memory_mib", "disk_mib")))
    return _transition(call, sandbox_id, OperationKind.WAKE_SANDBOX, accepts_loss=call.body["accept_loss"], sizes=sizes)


@routes.add("POST", "/sandboxes/<sandbox_id>/rollback", body=RollbackSchema(), reply=AcceptedSchema(), **BEGINS_WORK)
def roll_back_sandbox(call: Call, sandbox_id: str) -> tuple[Change, int]:
    """Replace a sandbox's state with a snapshot's"""
    return _transition(call, sandbox_id, OperationKind.ROLL_BACK_SANDBOX, snapshot=call.body["snapshot"])


@routes.add(
    "POST", "/sandboxes/<sandbox_id>/snapshots", body=NewSnapshotSchema(), reply=SnapshotAcceptedSchema(), **BEGINS_WORK
)
def snapshot_sandbox(call: Call, sandbox_id: str) -> tuple[dict[str, Any], int]:
    """Take a snapshot"""
    change, status = _transition(call, sandbox_id, OperationKind.SNAPSHOT_SANDBOX, name=call.body.get("name"))
    (snapshot,) = call.store.snapshots.get_many([change.operation.snapshot_id or ""])
    return {"sandbox": change.sandbox, "operation": change.operation, "snapshot": snapshot}, status


@routes.add("POST", "/sandboxes/<sandbox_id>/fork", body=ForkingSchema(), reply=ForkAcceptedSchema(), **BEGINS_WORK)
def fork_sandbox(call: Call, sandbox_id: str) -> tuple[dict[str, Any], int]:
    """Make copies of a sandbox

    Each fork starts with an operation of its own: on the same host at once, and elsewhere once the sandbox has been
    uploaded, which ends this operation.
    """
    details = {"count": call.body["count"], "labels": call.body.get("labels"), "lifetime_s": call.body.get("lifetime")}
    change, status = _transition(call, sandbox_id, OperationKind.FORK_SANDBOX, **details)
    forks = list(filter(None, call.store.sandboxes.get_many(change.operation.fork_ids)))
    return {"sandbox": change.sandbox, "operation": change.operation, "forks": forks}, status
