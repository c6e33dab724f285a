"""Sends operations to workers through Celery. A message is only a hint: Redis's records are the truth."""

import structlog
from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError

from sandfarm_core.records import Operation, Task
from sandfarm_core.settings import Settings
from sandfarm_core.states import OperationKind, TaskKind

log = structlog.get_logger()

CONTROL, BULK, BATCH = LANES = ("control", "bulk", "batch")
# Work that frees resources must never wait behind work that takes them.
LANE_BY_KIND: dict[str, str] = {
    **dict.fromkeys(OperationKind, BULK),
    OperationKind.DELETE_SANDBOX: CONTROL,
    **dict.fromkeys(TaskKind, BATCH),
}


def queue_name(host_id: str, lane: str) -> str:
    return f"host.{host_id}.{lane}"


def celery_app(settings: Settings) -> Celery:
    app = Celery("sandfarm", broker=settings.redis_url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_publish_retry=False,  # The scheduler repeats what was lost.
        broker_pool_limit=16,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True},
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_prefetch_multiplier=0,  # A queue has one consumer, so there is nobody to leave tasks to.
    )
    if settings.redis_url.startswith("rediss://"):  # Left alone, kombu would trust any certificate.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
    return app


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self._celery = celery_app(settings)

    def send(self, operation: Operation | Task) -> None:
        """Tell an operation's or a task's host about it, if it has one and is not finished."""
        if operation.host is None or operation.state.is_final:
            return
        queue = queue_name(operation.host, LANE_BY_KIND[operation.kind])
        try:
            self._celery.send_task(operation.kind.value, args=(operation.id,), queue=queue, ignore_result=True)
        except (KombuError, RedisError, OSError) as error:
            log.warning("dispatch failed; the scheduler will repeat it", operation_id=operation.id, error=str(error))

    def discard_queues(self, host_id: str) -> None:
        with self._celery.connection_for_write() as connection:
            for lane in LANES:
                connection.default_channel.queue_purge(queue_name(host_id, lane))
