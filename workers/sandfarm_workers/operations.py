"""Claims a sandbox's operation, so that it is done once however often its message arrives."""

from collections.abc import Callable

import structlog

from sandfarm_core.store import Store
from sandfarm_core.store.lifecycle import Claim
from sandfarm_workers.leases import Leases

log = structlog.get_logger()


class Superseded(Exception):
    """The operation was canceled, or has passed to another attempt."""


def require(claim_stands: bool) -> None:
    if not claim_stands:
        raise Superseded


class Claimer:
    def __init__(self, host_id: str, store: Store, leases: Leases) -> None:
        self._host_id = host_id
        self._store = store
        self._leases = leases

    def handler(self, first_phase: str, work: Callable[[Claim], None]) -> Callable[[str], None]:
        """Make a task's handler. If `work` raises, the lease lapses and the operation is dispatched again."""

        def handle(operation_id: str) -> None:
            with self._leases.hold(operation_id) as is_first:
                if is_first and (claim := self._store.operations.claim(operation_id, self._host_id, first_phase)):
                    try:
                        work(claim)
                    finally:  # not before, while someone waits
                        log.info("operation handled", kind=claim.operation.kind.value, sandbox_id=claim.sandbox.id)

        return handle
