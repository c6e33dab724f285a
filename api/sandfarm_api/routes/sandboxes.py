from typing import Any

from marshmallow import Schema, fields

from sandfarm_api import inputs
from sandfarm_api.endpoints import Call, Routes
from sandfarm_api.fields import count, environment, label_filter, label_pairs, labels, seconds, text
from sandfarm_api.schemas import OperationSchema, PageQuery, SandboxSchema, page_of
from sandfarm_core.records import BASE_TEMPLATE, Change, Sandbox
from sandfarm_core.states import Isolation, SandboxState

routes = Routes()


def _size(unit: str) -> fields.Integer:
    description = f"{unit}, rounded up to a size that the farm offers."
    return count(1, 1 << 30, strict=True, allow_none=True, metadata={"description": description})


class NewSandboxSchema(Schema):
    template = text(256, load_default=BASE_TEMPLATE)
    cpus = _size("Virtual CPUs")
    memory_mib = _size("Memory")
    disk_mib = _size("Writable disk")
    env = environment()
    labels = labels()
    lifetime = seconds("How long it lives once it runs (300 by default)", allow_none=True)
    isolation = fields.Enum(
        Isolation, by_value=True, allow_none=True, metadata={"description": "The least isolation that will do."}
    )


class ExtensionSchema(Schema):
    lifetime = seconds("How long it lives from now on", required=True)


class AcceptedSchema(Schema):
    operation_id = fields.String(attribute="operation.id")
    sandbox_id = fields.String(attribute="sandbox.id")
    operation = fields.Nested(OperationSchema)
    sandbox = fields.Nested(SandboxSchema)


class SandboxQuery(PageQuery):
    state = fields.List(
        fields.Enum(SandboxState, by_value=True),
        load_default=[state for state in SandboxState if state is not SandboxState.ENDED],
    )
    label = label_filter()
    template = fields.String(load_default=None)


def _accepted(call: Call, change: Change, wait_s: float) -> tuple[Change, int]:
    if not wait_s:
        return change, 202
    operation = call.farm.await_end(call.farm.store.operations, call.project, change.operation.id, wait_s)
    sandbox = call.farm.store.sandboxes.get(call.project, change.sandbox.id)
    return Change(sandbox, operation), 200 if operation.state.is_final else 202


@routes.add(
    "POST",
    "/sandboxes",
    body=NewSandboxSchema(),
    reply=AcceptedSchema(),
    statuses=(202, 200),
    headers=("Prefer", "Idempotency-Key"),
)
def create_sandbox(call: Call) -> tuple[Change, int]:
    """Create a sandbox

    With `Prefer: wait`, status 200 says that the operation has ended; its `state` says how.
    """
    wait_s = inputs.preferred_wait_s()
    change = call.farm.create_sandbox(call.project, idempotency=inputs.idempotency(call.body), **call.body)
    return _accepted(call, change, wait_s)


@routes.add("GET", "/sandboxes", query=SandboxQuery(), reply=page_of(SandboxSchema))
def list_sandboxes(call: Call) -> Any:
    """List sandboxes, newest first

    Ended ones are listed only if `state` asks for them. A sandbox must carry every `label`.
    """
    states, template = call.query["state"], call.query["template"]
    wanted_labels = label_pairs(call.query["label"])

    def matches(sandbox: Sandbox) -> bool:
        has_labels = wanted_labels <= sandbox.labels.items()
        return has_labels and sandbox.state in states and template in (None, sandbox.template.name)

    return call.farm.store.sandboxes.page(
        call.project, matches, call.query["limit"], call.query["cursor"], only_open=SandboxState.ENDED not in states
    )


@routes.add("GET", "/sandboxes/<sandbox_id>", reply=SandboxSchema())
def get_sandbox(call: Call, sandbox_id: str) -> Sandbox:
    """Get a sandbox"""
    return call.farm.store.sandboxes.get(call.project, sandbox_id)


@routes.add("PATCH", "/sandboxes/<sandbox_id>", body=ExtensionSchema(), reply=SandboxSchema())
def extend_sandbox(call: Call, sandbox_id: str) -> Sandbox:
    """Set how much longer a sandbox lives"""
    return call.farm.extend_sandbox(call.project, sandbox_id, call.body["lifetime"])


@routes.add("DELETE", "/sandboxes/<sandbox_id>", reply=AcceptedSchema(), statuses=(202, 200), headers=("Prefer",))
def delete_sandbox(call: Call, sandbox_id: str) -> tuple[Change, int]:
    """Delete a sandbox

    Deleting one that has ended succeeds, and leaves its `end_reason` as it is.
    """
    wait_s = inputs.preferred_wait_s()
    return _accepted(call, call.farm.stop_sandbox(call.project, sandbox_id), wait_s)
