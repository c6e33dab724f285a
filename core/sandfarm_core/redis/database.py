"""The connection to Redis."""

import itertools
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import redis
import structlog

from sandfarm_core.errors import SetupError
from sandfarm_core.records import RECORD_VERSION
from sandfarm_core.redis.actions import Actions, RegisteredScript
from sandfarm_core.redis.connections import blocking_pool
from sandfarm_core.redis.linker import link
from sandfarm_core.settings import Settings
from sandfarm_core.states import MOVES

log = structlog.get_logger()

LEASE_S = 10  # how long an operation may go without a sign of life
HOST_FRESH_S = 15  # how recent a heartbeat must be for its host to get work
DURATION_BOUNDS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000)
OUTAGES = (redis.ConnectionError, redis.TimeoutError)
_REPEAT_AFTER_S = 0.5


class _Client(redis.Redis):
    """Repeats the commands of a thread that is patient, until Redis answers."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        while True:
            try:
                return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
            except OUTAGES:
                if _thread.give_up is None or _thread.give_up.wait(_REPEAT_AFTER_S):
                    raise


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.give_up: threading.Event | None = None
        self.caller = secrets.token_hex(8)
        self.calls = itertools.count(1)


_thread = _ThreadState()


def _next_call() -> tuple[str, int] | None:
    return (_thread.caller, next(_thread.calls)) if _thread.give_up else None


@contextmanager
def outlasting_outages(give_up: threading.Event) -> Iterator[None]:
    """Make this thread wait for Redis instead of failing, until `give_up` is set. Pipelines still fail.

    An action takes effect once, even if its reply was lost. A plain command may be run twice.
    """
    _thread.give_up = give_up
    try:
        yield
    finally:
        _thread.give_up = None


class Database:
    def __init__(self, settings: Settings, max_connections: int = 32, timeout_s: float = 10) -> None:
        settings.require("redis_url")
        pool = blocking_pool(settings.redis_url, max_connections, timeout_s)
        # Typed as Any, since redis-py declares every reply as "a value or an awaitable".
        self.redis: Any = _Client(connection_pool=pool)
        channel_prefix = f"sf:{pool.connection_kwargs.get('db', 0)}"  # Channels ignore database numbers.
        self.changes_channel = f"{channel_prefix}:changes"
        self.room_channel = f"{channel_prefix}:room"
        self._default_isolation = settings.default_isolation
        self._suspended_retention_ms = round(settings.suspended_retention_s * 1000)

    def wait_until_reachable(self) -> None:
        """Roles may start in any order."""
        while True:
            try:
                return self.require_no_eviction()
            except redis.AuthenticationError:
                raise SetupError("Redis refuses the password in SANDFARM_REDIS_URL") from None
            except redis.RedisError as error:
                log.warning("waiting for Redis", error=str(error))
                time.sleep(0.5)

    def require_no_eviction(self) -> None:
        """Managed services refuse CONFIG, but answer INFO."""
        if (policy := self.redis.info("memory").get("maxmemory_policy", "noeviction")) != "noeviction":
            raise SetupError(
                f"Redis has the maxmemory-policy {policy}, with which it would drop the farm's records when it is "
                "short of memory; set it to noeviction"
            )

    def now(self) -> int:
        """Redis's time in milliseconds, which is that of every record."""
        seconds, microseconds = self.redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    def is_replicated(self) -> bool:
        """Whether all that has been written so far has reached a replica, or there is none to fail over to."""
        if not self.redis.info("replication").get("connected_slaves"):
            return True
        # WAIT covers the stream up to its own connection's last write.
        _, replicas = self.redis.pipeline(transaction=False).set("sf:replicated", 1, ex=1).wait(1, 2000).execute()
        return bool(replicas)

    def actions(self, package: str, file: str) -> Actions:
        """The actions that a Lua file of that package returns."""
        return Actions(self.script(package, file, runner="redis.call"), _next_call)

    def script(self, package: str, file: str, runner: str | None = None) -> RegisteredScript:
        return RegisteredScript(self.redis, link(Path(str(files(package) / file)), self.lua_constants, runner))

    @property
    def lua_constants(self) -> dict[str, str | int]:
        """The module `redis.constants`."""
        return {
            "VERSION": RECORD_VERSION,
            "LEASE_MS": LEASE_S * 1000,
            "HOST_FRESH_MS": HOST_FRESH_S * 1000,
            "DURATION_BOUNDS_MS": " ".join(map(str, DURATION_BOUNDS_MS)),
            "DEFAULT_ISOLATION": self._default_isolation,
            "SUSPENDED_RETENTION_MS": self._suspended_retention_ms,
            "CHANGES_CHANNEL": self.changes_channel,
            "ROOM_CHANNEL": self.room_channel,
            "MOVES": "".join(f",{kind} {old} {new}" for kind, old, new in MOVES) + ",",
        }
