"""The requests that pause, suspend, wake, snapshot, fork and roll back, for both clients."""

from dataclasses import dataclass
from typing import Any

from sandfarm.calls import (
    WAIT_S,
    Call,
    Page,
    Reply,
    idempotency_header,
    path_of,
    plain_options,
    read_one,
    read_page,
    wait_header,
)
from sandfarm.errors import OperationFailed, SandfarmError
from sandfarm.models import Operation, SandboxInfo, Snapshot, parse


@dataclass(frozen=True)
class Accepted:
    operation: Operation
    sandbox: SandboxInfo
    forks: list[SandboxInfo]


def transition(sandbox_id: str, verb: str, **options: Any) -> Call[Accepted]:
    def read(response: Reply) -> Accepted:
        reply = response.json()
        forks = [parse(SandboxInfo, fork) for fork in reply.get("forks", [])]
        return Accepted(parse(Operation, reply["operation"]), parse(SandboxInfo, reply["sandbox"]), forks)

    headers = idempotency_header() | wait_header(WAIT_S)
    return Call(
        "POST", path_of("sandboxes", sandbox_id, f"/{verb}"), read, json=plain_options(options), headers=headers
    )


def raise_unless_busy(error: SandfarmError) -> None:
    """Another operation on the sandbox ends by itself, however long it takes. The farm waited before it said so."""
    if error.code != "sandbox_not_ready":
        raise error


def require_success(operation: Operation) -> Operation:
    if operation.state != "succeeded":
        failure = operation.error or {"code": "canceled", "message": "it was deleted meanwhile"}
        message = f"{operation.kind} of {operation.sandbox_id} failed: {failure['message']}"
        raise OperationFailed(message, failure["code"], details={"operation_id": operation.id})
    return operation


def id_of(snapshot: Snapshot | str) -> str:
    return snapshot if isinstance(snapshot, str) else snapshot.id


def get_snapshot(snapshot: Snapshot | str) -> Call[Snapshot]:
    return Call("GET", path_of("snapshots", id_of(snapshot)), read_one(Snapshot))


def list_snapshots(sandbox_id: str | None) -> Call[Page[Snapshot]]:
    return Call("GET", "/v1/snapshots", read_page(Snapshot), query={"sandbox_id": sandbox_id})


def delete_snapshot(snapshot: Snapshot | str) -> Call[None]:
    return Call("DELETE", path_of("snapshots", id_of(snapshot)), lambda _: None, repeatable=False)
