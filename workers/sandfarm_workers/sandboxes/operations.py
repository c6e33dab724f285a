"""Claims a sandbox's operation, so that it is done once however often its message arrives."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import structlog

from sandfarm_core import tracing
from sandfarm_core.sandboxes.store import Claim
from sandfarm_core.store import Store
from sandfarm_workers.host.leases import Leases

log = structlog.get_logger()


class Claimer:
    def __init__(self, host_id: str, store: Store, leases: Leases) -> None:
        self._host_id = host_id
        self._store = store
        self._leases = leases
        self._turns = threading.Condition()
        self._at_work: Counter[str] = Counter()  # by sandbox; a delete does not wait for a start
        self._reserved: Counter[str] = Counter()

    def handler(self, first_phase: str, work: Callable[[Claim], None]) -> Callable[[str], None]:
        """Make a task's handler. If `work` raises, the lease lapses and the operation is dispatched again."""
        return self._handler(partial(self._store.operations.claim, phase=first_phase), work)

    def delete_handler(self, work: Callable[[Claim], None]) -> Callable[[str], None]:
        return self._handler(self._store.operations.open_delete, work)

    def _handler(
        self, take: Callable[[str, str], Claim | None], work: Callable[[Claim], None]
    ) -> Callable[[str], None]:
        def handle(operation_id: str) -> None:
            with self._leases.hold(operation_id) as is_first:
                if is_first and (claim := take(operation_id, self._host_id)):
                    try:
                        with (
                            tracing.working_on(claim.operation, self._store.operations.get_many),
                            self._working_on(claim.sandbox.id),
                        ):
                            work(claim)
                    finally:  # not before, while someone waits
                        log.info("operation handled", kind=claim.operation.kind.value, sandbox_id=claim.sandbox.id)

        return handle

    @contextmanager
    def between_operations(self, sandbox_id: str) -> Iterator[bool]:
        """Yields whether no operation is at work on a sandbox. None begins until the block ends."""
        with self._turns:
            is_free = sandbox_id not in self._at_work
            self._reserved[sandbox_id] += 1
        try:
            yield is_free
        finally:
            with self._turns:
                self._reserved -= Counter([sandbox_id])
                self._turns.notify_all()

    @contextmanager
    def alone_at(self, sandbox_id: str) -> Iterator[None]:
        """For a delete. It waits until the operation that it has superseded has let go of the machine."""
        with self._turns:
            self._turns.wait_for(lambda: self._at_work[sandbox_id] == 1)
            self._reserved[sandbox_id] += 1
        try:
            yield
        finally:
            with self._turns:
                self._reserved -= Counter([sandbox_id])
                self._turns.notify_all()

    @contextmanager
    def _working_on(self, sandbox_id: str) -> Iterator[None]:
        with self._turns:
            self._turns.wait_for(lambda: sandbox_id not in self._reserved)
            self._at_work[sandbox_id] += 1
        try:
            yield
        finally:
            with self._turns:
                self._at_work -= Counter([sandbox_id])
                self._turns.notify_all()
