"""Suspends the sandboxes of a host that is about to take them with it."""

import os
import signal
import threading
import time
from collections.abc import Callable

import structlog
from redis import RedisError

from sandfarm_core.errors import RequestError
from sandfarm_core.records import Sandbox
from sandfarm_core.redis.connections import trouble_with
from sandfarm_core.states import OperationState
from sandfarm_core.store import Store

log = structlog.get_logger()

_STALLED_AFTER_S = 600
_AGAIN_AFTER_S = 2


def reopen(store: Store, host_id: str) -> None:
    if (host := store.hosts.get(host_id)) and host.is_closing:
        store.hosts.set_draining(host_id, False)


class Closing:
    """Makes SIGTERM and SIGINT wait for the sandboxes to be suspended. A second signal stops the worker at once."""

    def __init__(self, has_sandboxes: Callable[[], bool], stop: Callable[[], None]) -> None:
        self._has_sandboxes, self._stop = has_sandboxes, stop
        self._is_asked, self._is_stopping = threading.Event(), threading.Event()
        self._can_suspend = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def prepare(self, store: Store, host_id: str) -> None:
        """A signal that came while the worker was starting has waited for this."""
        reopen(store, host_id)
        self._can_suspend = True
        threading.Thread(target=self._close, args=(store, host_id), name="closing", daemon=True).start()

    def _on_signal(self, *_: object) -> None:
        if self._is_asked.is_set() or not (self._can_suspend or self._has_sandboxes()):
            self._is_stopping.set()
            self._stop()
        self._is_asked.set()

    def _close(self, store: Store, host_id: str) -> None:
        self._is_asked.wait()
        log.info("suspending the sandboxes before stopping")
        # Giving up would only lose them sooner.
        while (problem := _try_suspending(store, host_id)) and self._has_sandboxes():
            log.error("some sandboxes are not suspended yet", cause=problem)
            time.sleep(_AGAIN_AFTER_S)
        if not self._is_stopping.is_set():
            os.kill(os.getpid(), signal.SIGTERM)


def _try_suspending(store: Store, host_id: str) -> str | None:
    try:
        return suspend_all(store, host_id, lambda: True)
    except RedisError as error:
        return trouble_with(error)
    except RequestError:  # The farm has given this host up, and its sandboxes with it.
        return None


def suspend_all(store: Store, host_id: str, go_on: Callable[[], bool]) -> str | None:
    """Returns why some are left, if any are. `go_on` is asked now and then."""
    began_at = store.database.now()
    if not ((host := store.hosts.get(host_id)) and host.is_draining):  # An operator's drain outlasts a restart.
        store.hosts.set_draining(host_id, True, is_closing=True)

    def failure_of(sandbox: Sandbox) -> str | None:
        (operation,) = store.operations.get_many([sandbox.operation_id])
        if (
            operation
            and operation.created_at >= began_at
            and operation.state is OperationState.FAILED
            and operation.error
        ):
            return f"{sandbox.id}: {operation.error.message}"
        return None

    count, progressed_at = 0, time.monotonic()
    while (left := store.sandboxes.on_host(host_id)) and go_on():
        if all(failures := list(map(failure_of, left))):
            return failures[0]
        if len(left) != count:
            count, progressed_at = len(left), time.monotonic()
        elif time.monotonic() > progressed_at + _STALLED_AFTER_S:
            return f"none has been suspended in {_STALLED_AFTER_S} s"
        time.sleep(0.1)
    return None
