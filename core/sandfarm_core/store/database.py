"""The connection to Redis, and the way that Lua actions are called."""

import json
import time
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
import redis
import structlog
from redis.backoff import NoBackoff
from redis.retry import Retry

from sandfarm_core.errors import RequestError, SetupError
from sandfarm_core.records import RECORD_VERSION
from sandfarm_core.settings import Settings
from sandfarm_core.states import OPERATION_MOVES, SANDBOX_MOVES, TASK_MOVES

log = structlog.get_logger()
T = TypeVar("T")

LEASE_S = 10  # how long an operation may go without a sign of life
HOST_FRESH_S = 15  # how recent a heartbeat must be for its host to get work
DURATION_BOUNDS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000)
_SHARED_PARTS = ("records", "hosts", "counters", "quotas", "saved", "lifecycle", "task_lifecycle")


class Database:
    def __init__(self, settings: Settings, max_connections: int = 32) -> None:
        settings.require("redis_url")
        try:
            pool = redis.BlockingConnectionPool.from_url(
                settings.redis_url,
                max_connections=max_connections,
                timeout=10,
                socket_timeout=10,
                socket_connect_timeout=5,
                socket_keepalive=True,
                protocol=2,
                retry=Retry(NoBackoff(), 0),  # A repeated action could apply twice.
            )
        except ValueError as error:
            raise SetupError(f"SANDFARM_REDIS_URL is not valid: {error}") from None
        if not pool.connection_kwargs.get("password"):
            raise SetupError("SANDFARM_REDIS_URL has no password. Whoever can write to Redis commands root workers.")
        # Typed as Any, since redis-py declares every reply as "a value or an awaitable".
        self.redis: Any = redis.Redis(connection_pool=pool)
        channel_prefix = f"sf:{pool.connection_kwargs.get('db', 0)}"  # Channels ignore database numbers.
        self.changes_channel = f"{channel_prefix}:changes"
        self.room_channel = f"{channel_prefix}:room"

    def wait_until_reachable(self) -> None:
        """Roles may start in any order."""
        while True:
            try:
                self.redis.ping()
                return
            except redis.AuthenticationError:
                raise SetupError("Redis refuses the password in SANDFARM_REDIS_URL") from None
            except redis.RedisError as error:
                log.warning("waiting for Redis", error=str(error))
                time.sleep(0.5)

    def actions(self, package: str, *names: str) -> "Actions":
        """Load Lua files of actions, on top of the functions that all of them share."""
        constants = {
            "VERSION": RECORD_VERSION,
            "LEASE_MS": LEASE_S * 1000,
            "HOST_FRESH_MS": HOST_FRESH_S * 1000,
            "DURATION_BOUNDS_MS": " ".join(map(str, DURATION_BOUNDS_MS)),
            "CHANGES_CHANNEL": self.changes_channel,
            "ROOM_CHANNEL": self.room_channel,
            "MOVES": {
                "sandbox": SANDBOX_MOVES,
                "operation": OPERATION_MOVES,
                "evaluation": OPERATION_MOVES,
                "task": TASK_MOVES,
            },
        }
        shared = files(__package__)
        parts = [
            *(f"local {constant} = {_lua(value)}" for constant, value in constants.items()),
            *((shared / f"{part}.lua").read_text() for part in _SHARED_PARTS),
            *((files(package) / name).read_text() for name in names),
            "return cjson.encode(actions[ARGV[1]](cjson.decode(ARGV[2])) or cjson.null)",
        ]
        return Actions(self.redis.register_script("\n".join(parts)))


def _lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{_lua(key)}] = {_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return _lua(dict.fromkeys(value, True))
    return json.dumps(value)


class Actions:
    def __init__(self, script: Any) -> None:
        self._script = script

    def run(self, action: str, result: type[T], /, **arguments: object) -> T | None:
        """Run an action. None means that it had nothing to do; a refusal is raised."""
        given = {name: value for name, value in arguments.items() if value is not None}
        reply = msgspec.json.decode(self._script(args=[action, msgspec.json.encode(given)]))
        if isinstance(reply, dict) and "refused" in reply:
            raise RequestError(reply["refused"], reply["message"], **reply.get("details", {}))
        return None if reply is None else msgspec.convert(reply, result)

    def must(self, action: str, result: type[T], /, **arguments: object) -> T:
        """Run an action that either answers or refuses."""
        reply = self.run(action, result, **arguments)
        assert reply is not None
        return reply
