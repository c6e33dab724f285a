"""A sandbox's code interpreter. `sandfarm.interpreter` describes the methods."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from sandfarm import calls
from sandfarm.aio.transport import AsyncTransport
from sandfarm.calls import Call
from sandfarm.code_calls import LAUNCH, LAUNCH_TIMEOUT_S, CellReader, CodeCalls, CodeOptions, require_launched
from sandfarm.code_models import CodeContext, CodeResult
from sandfarm.errors import SandfarmError, Unavailable

if TYPE_CHECKING:
    from sandfarm.aio.sandbox import AsyncSandbox

T = TypeVar("T")


class AsyncContexts:
    def __init__(self, transport: AsyncTransport, sandbox: "AsyncSandbox") -> None:
        self._transport = transport
        self._sandbox = sandbox
        self._calls = CodeCalls(sandbox.id)

    async def create(self, language: str = "python", *, cwd: str | None = None) -> CodeContext:
        return await self._send(self._calls.create_context(language, cwd))

    async def list(self) -> list[CodeContext]:
        return await self._send(self._calls.list_contexts())

    async def restart(self, context: CodeContext | str = "python") -> None:
        await self._send(self._calls.restart_context(context))

    async def remove(self, context: CodeContext | str) -> None:
        await self._send(self._calls.remove_context(context))

    async def run(self, code: str, options: CodeOptions) -> CodeResult:
        call, reader = self._calls.execute(code, options), CellReader(options)

        async def execute() -> CodeResult:
            async with self._transport.open(call) as response:
                async for block in response.aiter_bytes():
                    for called in filter(inspect.isawaitable, reader.feed(block)):
                        await called
            return reader.result()

        return await self._with_server(execute)

    async def _send(self, call: Call[T]) -> T:
        return await self._with_server(lambda: self._transport.send(call))

    async def _with_server(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except Unavailable:
            calls.is_running(await self._sandbox.refresh())  # Its end, if that is the cause, says more.
            raise
        except SandfarmError as error:
            if error.code != "port_closed":
                raise
        require_launched(await self._sandbox.run(LAUNCH, timeout=LAUNCH_TIMEOUT_S), self._sandbox.info)
        return await attempt()
