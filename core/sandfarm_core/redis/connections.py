"""Connections that lead to Redis's master, and leave a server that is no longer it. The store and Celery use them."""

import functools
import os
import re
import socket
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakSet

import redis
import structlog
from redis.backoff import NoBackoff
from redis.retry import Retry

from sandfarm_core.redis.url import Address, RedisUrl, parse_redis_url

log = structlog.get_logger()

_ASK_EVERY_S = 1
_SENTINEL_TIMEOUT_S = 2
_TRUSTED_FOR_S = 0.1  # A connection that answered this recently is not checked before it is used.
# What a blocked client is told, and how Redis 6 reports READONLY from within a script.
_DEMOTED = re.compile(r"^UNBLOCKED force unblock|-READONLY ")
# Celery's consumer and subscriptions wait without a timeout, so the kernel must notice a link that has died silently.
_GIVE_UP_AFTER_10_S = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 1, socket.TCP_USER_TIMEOUT: 10_000}
_COMMON_OPTIONS: dict[str, Any] = {
    "socket_keepalive": True,
    "socket_keepalive_options": _GIVE_UP_AFTER_10_S,
    "protocol": 2,
    "retry": Retry(NoBackoff(), 0),  # A repeated action could apply twice.
}


class CannotPersist(redis.ConnectionError):
    """Redis takes no writes while its disk is full. That is waited out like any outage."""


class _Pool(redis.BlockingConnectionPool):
    def ensure_connection(self, connection: Any) -> None:
        """Under gevent, the check for a closed connection costs as much as a command."""
        if time.monotonic() - connection.answered_at > _TRUSTED_FOR_S:
            super().ensure_connection(connection)


def pool_options(url_text: str, timeout_s: float = 10) -> dict[str, Any]:
    """The arguments of a redis-py pool."""
    url = parse_redis_url(url_text)
    options = {"socket_timeout": timeout_s, "socket_connect_timeout": 5, **_COMMON_OPTIONS, **url.options}
    if "path" in options:
        del options["socket_keepalive"], options["socket_keepalive_options"]  # which are TCP's
    return options | {"connection_class": _connection_class(url_text)}


def blocking_pool(url_text: str, max_connections: int, timeout_s: float = 10) -> redis.ConnectionPool:
    """Callers wait up to `timeout_s` for one of `max_connections`."""
    options = {"max_connections": max_connections, "timeout": timeout_s} | pool_options(url_text, timeout_s)
    return _Pool(**options)  # type: ignore[no-untyped-call]


def trouble_with(error: Exception) -> str:
    if isinstance(error, CannotPersist):
        return "Redis cannot write to its disk"
    if isinstance(error, redis.OutOfMemoryError):
        return "Redis is out of memory"
    return "Redis refused a command" if isinstance(error, redis.ResponseError) else "Redis is unreachable"


def redis_addresses(url_text: str) -> set[Address]:
    """The server, or else the Sentinels and every server that they have named to this process."""
    url = parse_redis_url(url_text)
    if url.sentinels:
        return {*url.sentinels, *_watch(url_text, os.getpid()).servers}
    return {(url.options["host"], url.options.get("port", 6379))} if "host" in url.options else set()


class _Answer(NamedTuple):
    epoch: int  # It rises with each failover.
    master: Address


class _MasterWatch:
    """Keeps asking the Sentinels, and breaks every connection to a server that they do not name.

    An old master that is cut off says nothing, and one that has yet to hear of the failover takes writes that will be
    thrown away. So waiting for an error from it is not enough.
    """

    def __init__(self, url: RedisUrl) -> None:
        timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_TIMEOUT_S)
        options: dict[str, Any] = _COMMON_OPTIONS | url.sentinel_options | timeouts
        options["connection_class"] = url.connection_class
        self._sentinels: list[Any] = [
            redis.Redis(connection_pool=redis.ConnectionPool(host=host, port=port, **options))
            for host, port in url.sentinels
        ]
        self._responsive = self._sentinels  # A new connection does not wait for the others.
        self._interval_s = _ASK_EVERY_S
        self._name = url.master_name
        self._connections: WeakSet[Any] = WeakSet()
        self._lock = threading.Lock()
        self._is_watching = False
        self._master: Address | None = None
        self.servers: frozenset[Address] = frozenset()

    def direct(self, connection: Any) -> None:
        """Point a connection at the master. Until one has been named, this raises what the Sentinels say."""
        try:
            # The last answer will not do: an old master that restarts takes writes until the Sentinels demote it.
            self._ask_each(self._responsive if self._master else self._sentinels)
        except redis.RedisError:
            if self._master is None:
                raise
        assert self._master
        connection.host, connection.port = self._master
        with self._lock:
            self._connections.add(connection)
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._keep_watching, name="sentinels", daemon=True).start()

    def _keep_watching(self) -> None:
        while True:
            time.sleep(self._interval_s)
            with suppress(redis.RedisError):  # Without Sentinels, the last master is still the best guess.
                self._ask_each(self._sentinels)
            with self._lock:
                astray = [each for each in self._connections if (each.host, each.port) != self._master]
            for connection in astray:
                connection.interrupt()

    def _ask_each(self, sentinels: list[Any]) -> None:
        answers, errors = {}, []
        for sentinel in sentinels:
            try:
                answers[sentinel] = self._ask(sentinel)
            except redis.RedisError as error:
                errors.append(error)
        self._responsive = list(answers)
        if not answers:
            if errors and all(isinstance(error, redis.AuthenticationError) for error in errors):
                raise errors[0]
            causes = "; ".join(map(str, errors))
            raise redis.ConnectionError(f"no Sentinel names a master for {self._name!r}: {causes}")
        master = max(answers.values()).master  # A Sentinel that is cut off with the old master still names that.
        if self._master not in (None, master):
            log.warning("Redis has a new master", address="{}:{}".format(*master))
        self._master = master

    def _ask(self, sentinel: Any) -> _Answer:
        # During a failover, the state's own address is still the old one.
        epoch = sentinel.execute_command("SENTINEL MASTER", self._name)["config-epoch"]
        host, port = sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name)
        master, replicas = (host.decode(), int(port)), sentinel.execute_command("SENTINEL SLAVES", self._name)
        self.servers |= {master, *((replica["ip"], replica["port"]) for replica in replicas)}
        return _Answer(epoch, master)


@functools.cache
def _watch(url_text: str, process_id: int) -> _MasterWatch:
    """One for each process, since a fork inherits no thread."""
    return _MasterWatch(parse_redis_url(url_text))


@functools.cache
def _connection_class(url_text: str) -> type:
    url = parse_redis_url(url_text)

    class MasterConnection(url.connection_class):  # type: ignore[name-defined,misc]
        answered_at = 0.0

        def connect_check_health(self, *args: Any, **kwargs: Any) -> None:
            if url.sentinels and not self.is_connected:
                _watch(url_text, os.getpid()).direct(self)
            super().connect_check_health(*args, **kwargs)

        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            """A managed Redis fails over by moving its host name, which only a new connection looks up."""
            try:
                response = super().read_response(*args, **kwargs)
            except redis.ResponseError as error:
                if "MISCONF " in str(error):
                    raise CannotPersist(str(error)) from None
                if not (isinstance(error, redis.ReadOnlyError) or _DEMOTED.search(str(error))):
                    raise
                self.disconnect()
                raise redis.ConnectionError(f"the server is not the master: {error}") from None
            self.answered_at = time.monotonic()
            return response

        def interrupt(self) -> None:
            """Make whoever uses this connection, in any thread, find it closed."""
            if peer := self._sock:
                with suppress(OSError):
                    socket.socket.shutdown(peer, socket.SHUT_RDWR)  # beneath TLS, whose state is the user's

    return MasterConnection
