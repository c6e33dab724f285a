"""Calls Lua. Each `_actions.lua` is a script of its own, and lies beside the Python that calls it."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from redis import Redis, ResponseError

from sandfarm_core.errors import RequestError
from sandfarm_core.redis.linker import Script
from sandfarm_core.tracing import current_traceparent

T = TypeVar("T")


class LuaError(ResponseError):
    """A script failed. The message names the file and the line."""


class RegisteredScript:
    def __init__(self, redis: Redis, script: Script) -> None:
        self._script = script
        self._call = redis.register_script(script.text)

    def __call__(self, *arguments: str | bytes | int) -> Any:
        try:
            return self._call(args=arguments)
        except ResponseError as error:
            message = self._script.locate(str(error))
            if type(error) is ResponseError and message != str(error):
                raise LuaError(message) from None
            error.args = (message,)  # It keeps its class, by which callers tell a full Redis.
            raise


class Actions:
    def __init__(self, script: RegisteredScript, next_call: Callable[[], tuple[str, int] | None]) -> None:
        """`next_call` gives its caller's name and a number to each call that may be repeated."""
        self._script = script
        self._next_call = next_call

    def run(self, action: str, result: type[T], /, **arguments: object) -> T | None:
        """Run an action. None means that it had nothing to do; a refusal is raised."""
        return self._run(action, result, arguments, self._next_call() or ())

    def run_repeatable(self, action: str, result: type[T], /, **arguments: object) -> T | None:
        """For an action that does no harm if it runs twice, so that its reply need not be kept."""
        return self._run(action, result, arguments, ())

    def must(self, action: str, result: type[T], /, **arguments: object) -> T:
        """Run an action that either answers or refuses."""
        reply = self.run(action, result, **arguments)
        assert reply is not None
        return reply

    def _run(self, action: str, result: type[T], arguments: dict[str, object], call: tuple[str | int, ...]) -> T | None:
        arguments["traceparent"] = current_traceparent()
        given = {name: value for name, value in arguments.items() if value is not None}
        reply = msgspec.json.decode(self._script(action, msgspec.json.encode(given), *call))
        if isinstance(reply, dict) and "refused" in reply:
            raise RequestError(reply["refused"], reply["message"], **reply.get("details", {}))
        return None if reply is None else msgspec.convert(reply, result)
