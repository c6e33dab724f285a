"""Sends operations to workers through Celery. A message is only a hint: Redis's records are the truth."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import msgspec
import redis
import structlog
from celery import Celery
from kombu.connection import Connection
from kombu.messaging import Producer
from kombu.transport import redis as kombu_redis

from sandfarm_core.records import Operation, Task
from sandfarm_core.redis.connections import blocking_pool, pool_options
from sandfarm_core.settings import Settings
from sandfarm_core.states import OperationKind, TaskKind

log = structlog.get_logger()

CONTROL, BULK, BATCH = LANES = ("control", "bulk", "batch")
STORING_DELETE = "sandbox.delete.storing"  # It uploads volumes first, which other deletes must not wait for.
# Work that frees resources must never wait behind work that takes them.
LANE_BY_KIND: dict[str, str] = {
    **dict.fromkeys(OperationKind, BULK),
    OperationKind.DELETE_SANDBOX: CONTROL,
    STORING_DELETE: BULK,
    **dict.fromkeys(TaskKind, BATCH),
}
_MAX_SENDERS = 16


def queue_name(host_id: str, lane: str) -> str:
    return f"host.{host_id}.{lane}"


class _Channel(kombu_redis.Channel):
    """kombu's own pools know only some of redis-py's options, so these take their place."""

    def __init__(self, transport: Any) -> None:
        self._url = transport.client.transport_options["url"]
        self.connection_class = pool_options(self._url)["connection_class"]
        super().__init__(transport)  # type: ignore[no-untyped-call]

    @cached_property
    def pool(self) -> redis.ConnectionPool:
        return blocking_pool(self._url, _MAX_SENDERS)

    @cached_property
    def async_pool(self) -> redis.ConnectionPool:
        derived = super().async_pool.connection_class  # It tells kombu's event loop of disconnects.
        options: dict[str, Any] = {"health_check_interval": self.health_check_interval} | pool_options(self._url)
        return redis.ConnectionPool(**options | {"connection_class": derived})

    @cached_property
    def _sender(self) -> redis.Redis:
        return redis.Redis(connection_pool=self.pool)

    @contextmanager
    def conn_or_acquire(self, client: redis.Redis | None = None) -> Iterator[redis.Redis]:
        yield client or self._sender  # kombu would make a client for each message, which costs more than sending it.

    def close(self) -> None:
        super().close()  # type: ignore[no-untyped-call]
        self.pool.disconnect()
        self.async_pool.disconnect()


class Transport(kombu_redis.Transport):
    """kombu's Redis transport on the store's kind of connection, so that both follow a failover, and check TLS."""

    Channel = _Channel


def _transport_options(settings: Settings) -> dict[str, Any]:
    return {
        "url": settings.redis_url,
        "socket_timeout": 10,
        "ack_emulation": False,  # It would cost two round trips a message, and the scheduler repeats what was lost.
        "priority_steps": [0],
    }


def celery_app(settings: Settings) -> Celery:
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # It is another application's, and Celery would prefer it to what follows.
    app = Celery("sandfarm", broker="redis", fixups=[], set_as_current=False)  # The name is only for its log.
    app.conf.update(
        broker_transport=f"{__name__}:Transport",
        broker_transport_options=_transport_options(settings),
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,  # or a Redis that is out of memory would end the worker
        worker_enable_remote_control=False,
        worker_enable_prefetch_count_reduction=False,
        worker_hijack_root_logger=False,
        worker_prefetch_multiplier=0,  # A queue has one consumer, so there is nobody to leave tasks to.
    )
    return app


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self._options = _transport_options(settings)
        self._producer: Producer | None = None

    def send(self, operation: Operation | Task) -> None:
        """Tell an operation's or a task's host about it, if it has one and is not finished."""
        if operation.host is None or operation.state.is_final:
            return
        task_id = secrets.token_hex(16)
        kind = STORING_DELETE if isinstance(operation, Operation) and operation.stores_volumes else operation.kind.value
        try:
            # Version 2 of Celery's protocol, as its manual shows it. `send_task` takes three times as long.
            self._connected().publish(
                msgspec.json.encode([[operation.id], {}, {}]),
                routing_key=queue_name(operation.host, LANE_BY_KIND[kind]),
                headers={"lang": "py", "task": kind, "id": task_id, "ignore_result": True},
                correlation_id=task_id,
                content_type="application/json",
                content_encoding="utf-8",
            )
        except redis.RedisError as error:
            log.warning("dispatch failed; the scheduler will repeat it", operation_id=operation.id, error=str(error))

    def discard_queues(self, host_id: str) -> None:
        with self._connected().channel.conn_or_acquire() as client:  # A full Redis would refuse `queue_purge`.
            client.delete(*(queue_name(host_id, lane) for lane in LANES))

    def _connected(self) -> Producer:
        """One producer serves all threads, and outlasts outages: each message takes a connection from a pool."""
        if self._producer is None:
            connection = Connection(transport=Transport, transport_options=self._options)
            connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            self._producer = Producer(connection.default_channel)
        return self._producer
