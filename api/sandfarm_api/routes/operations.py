from typing import Any

from marshmallow import fields

from sandfarm_api import inputs
from sandfarm_api.endpoints import Call, Routes
from sandfarm_api.schemas import OperationSchema, PageQuery, page_of
from sandfarm_core.records import Operation
from sandfarm_core.states import OperationKind, OperationState

routes = Routes()


class OperationQuery(PageQuery):
    state = fields.List(fields.Enum(OperationState, by_value=True), load_default=list(OperationState))
    kind = fields.Enum(OperationKind, by_value=True, load_default=None)
    sandbox_id = fields.String(load_default=None)


@routes.add("GET", "/operations", query=OperationQuery(), reply=page_of(OperationSchema))
def list_operations(call: Call) -> Any:
    """List operations, newest first"""
    states, kind, sandbox_id = (call.query[name] for name in ("state", "kind", "sandbox_id"))

    def matches(operation: Operation) -> bool:
        return (
            operation.state in states and kind in (None, operation.kind) and sandbox_id in (None, operation.sandbox_id)
        )

    only_open = not any(state.is_final for state in states)
    return call.farm.store.operations.page(
        call.project, matches, call.query["limit"], call.query["cursor"], only_open=only_open
    )


@routes.add("GET", "/operations/<operation_id>", reply=OperationSchema(), headers=("Prefer",))
def get_operation(call: Call, operation_id: str) -> Operation:
    """Get an operation"""
    return call.farm.await_end(call.farm.store.operations, call.project, operation_id, inputs.preferred_wait_s())


@routes.add("POST", "/operations/<operation_id>/cancel", reply=OperationSchema())
def cancel_operation(call: Call, operation_id: str) -> Operation:
    """Cancel a create that has not ended"""
    return call.farm.cancel_operation(call.project, operation_id)
