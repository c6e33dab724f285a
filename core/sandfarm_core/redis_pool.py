"""The store's pool of connections. The checks and counters of redis-py's own cost more than a round trip does."""

import threading
import time
from contextlib import suppress
from typing import Any

import redis

_TRUSTED_FOR_S = 0.1  # A connection that answered this recently is not checked before it is used.


class Pool(redis.ConnectionPool):
    """Callers wait up to `timeout` seconds for one of `max_connections`."""

    def __init__(self, max_connections: int, timeout: float, **options: Any) -> None:
        self._timeout_s = timeout
        super().__init__(max_connections=max_connections, **options)

    def reset(self) -> None:
        """Called at the start, and after a fork."""
        self._slots = threading.Semaphore(self.max_connections)
        self._idle: list[tuple[Any, float]] = []
        super().reset()

    def get_connection(self, *_: Any, **__: Any) -> Any:
        self._checkpid()
        if not self._slots.acquire(timeout=self._timeout_s):
            raise redis.ConnectionError("every connection to Redis is in use")
        try:
            connection, released_at = self._idle.pop()
        except IndexError:
            return self.connection_class(**self.connection_kwargs)  # It connects when it is first used.
        if time.monotonic() - released_at > _TRUSTED_FOR_S:
            self._drop_if_closed(connection)
        return connection

    def release(self, connection: Any) -> None:
        if connection.pid == self.pid:
            self._idle.append((connection, time.monotonic()))
            self._slots.release()

    def disconnect(self, inuse_connections: bool = True) -> None:
        for connection, _ in list(self._idle):
            connection.disconnect()

    def _drop_if_closed(self, connection: Any) -> None:
        with suppress(redis.RedisError, OSError):
            if not (connection._sock and connection.can_read()):
                return
        connection.disconnect()
