"""The Celery consumer of one host's queues. A task carries an operation's id and nothing else."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery.concurrency.base import apply_target
from celery.concurrency.thread import ApplyResult, TaskPool

from sandfarm_core.dispatch import BULK, CONTROL, LANE_BY_KIND, LANES, celery_app, queue_name
from sandfarm_core.settings import Settings
from sandfarm_core.states import OperationKind
from sandfarm_workers.sandboxes import HostSandboxes

_THREADS_BY_LANE = {CONTROL: 16, BULK: 128}


class LanePool(TaskPool):  # type: ignore[misc]
    """Celery's thread pool with separate threads for each lane, so that slow starts never hold up deletes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lanes = {lane: ThreadPoolExecutor(threads, lane) for lane, threads in _THREADS_BY_LANE.items()}

    def on_apply(self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any) -> Any:
        lane = self._lanes[LANE_BY_KIND[OperationKind(args[0])]]
        return ApplyResult(lane.submit(apply_target, target, args, kwargs, callback, accept_callback))

    def on_stop(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(cancel_futures=True)
        super().on_stop()


def consume(settings: Settings, host_id: str, sandboxes: HostSandboxes, on_ready: Callable[[], None]) -> None:
    """Run tasks until SIGTERM or SIGINT."""
    app = celery_app(settings)
    app.set_default()

    @app.task(name=OperationKind.CREATE_SANDBOX.value)  # type: ignore[untyped-decorator]
    def create_sandbox(operation_id: str) -> None:
        sandboxes.create(operation_id)

    @app.task(name=OperationKind.DELETE_SANDBOX.value)  # type: ignore[untyped-decorator]
    def delete_sandbox(operation_id: str) -> None:
        sandboxes.delete(operation_id)

    app.WorkController(
        hostname=host_id,
        queues=[queue_name(host_id, lane) for lane in LANES],
        pool_cls=LanePool,
        concurrency=sum(_THREADS_BY_LANE.values()),
        ready_callback=lambda _: on_ready(),
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    ).start()
