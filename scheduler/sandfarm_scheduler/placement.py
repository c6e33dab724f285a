"""Records new sandboxes and finds room for them. `placement.lua` has the rules."""

import msgspec
from msgspec import Struct

from sandfarm_core.records import Change, Operation, Shape, Template, new_id
from sandfarm_core.states import Isolation
from sandfarm_core.store import Store


class Idempotency(Struct, frozen=True):
    key: str  # a hash of the caller's key
    fingerprint: str  # a hash of the request


class SandboxOrder(Struct, frozen=True, kw_only=True):
    project: str
    template: Template
    shape: Shape
    lifetime_s: float
    env: dict[str, str] = {}
    labels: dict[str, str] = {}
    isolation: Isolation | None = None


class Placement:
    def __init__(self, store: Store) -> None:
        self._actions = store.database.actions(__package__, "placement.lua")

    def submit(self, order: SandboxOrder, queue_timeout_s: float, idempotency: Idempotency | None = None) -> Change:
        """Record a sandbox, and place it at once if there is room. The caller dispatches the operation."""
        copied = {name: getattr(order, name) for name in ("project", "template", "shape", "labels", "lifetime_s")}
        return self._actions.must(
            "submit",
            Change,
            sandbox={"id": new_id("sb"), **copied},
            isolation=order.isolation,
            env=msgspec.json.encode(order.env).decode(),
            operation_id=new_id("op"),
            queue_timeout_ms=round(queue_timeout_s * 1000),
            idempotency_key=idempotency and idempotency.key,
            fingerprint=idempotency and idempotency.fingerprint,
        )

    def admit_next(self) -> Operation | None:
        """Place one waiting sandbox, if any fits. The caller dispatches the operation."""
        return self._actions.run("admit", Operation)
