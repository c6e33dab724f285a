"""A sandbox."""

from typing import Self, Unpack

from sandfarm import calls
from sandfarm.aio.command import AsyncCommand
from sandfarm.aio.files import AsyncFiles
from sandfarm.aio.metrics import AsyncMetrics
from sandfarm.aio.network import AsyncNetwork
from sandfarm.aio.ports import AsyncPorts
from sandfarm.aio.transport import AsyncTransport
from sandfarm.errors import SandfarmError
from sandfarm.models import CommandLine, CommandOptions, CommandResult, Process, SandboxInfo
from sandfarm.sandbox import SandboxHandle
from sandfarm.session import MAX_OUTPUT_BYTES, Session, TextCallback


class AsyncSandbox(SandboxHandle):
    def __init__(self, transport: AsyncTransport, info: SandboxInfo) -> None:
        self._transport = transport
        self.info = info
        self.files = AsyncFiles(transport, info.id)
        self.metrics = AsyncMetrics(transport, info.id)
        self.network = AsyncNetwork(transport, info.id)
        self.ports = AsyncPorts(transport, info.id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            await self.delete(wait=kind is None)
        except SandfarmError:
            if kind is None:
                raise

    async def run(
        self,
        command: CommandLine,
        *,
        stdin: str | bytes | None = None,
        on_stdout: TextCallback | None = None,
        on_stderr: TextCallback | None = None,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        **options: Unpack[CommandOptions],
    ) -> CommandResult:
        async with await self._start(command, stdin, False, options, inline=not (on_stdout or on_stderr)) as running:
            return await running.wait(on_stdout=on_stdout, on_stderr=on_stderr, max_output_bytes=max_output_bytes)

    async def start(
        self,
        command: CommandLine,
        *,
        stdin: str | bytes | None = None,
        keep_stdin_open: bool = False,
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand:
        return await self._start(command, stdin, keep_stdin_open, options, inline=False)

    async def attach(self, session_id: str, *, stdout_offset: int = 0, stderr_offset: int = 0) -> AsyncCommand:
        session = Session(stdout_offset, stderr_offset)
        session.begin(await self._transport.send(calls.renew_token(self.id, session_id)))
        return AsyncCommand(self._transport, self.id, session)

    async def processes(self) -> list[Process]:
        return [process async for process in self._transport.pages(calls.list_processes(self.id))]

    async def refresh(self) -> SandboxInfo:
        self.info = await self._transport.send(calls.get_sandbox(self.id))
        return self.info

    async def wait_until_running(self) -> None:
        while not calls.is_running(self.info):
            await self._transport.send(calls.get_operation(self.info.operation_id, calls.WAIT_S))
            await self.refresh()

    async def extend(self, lifetime: float) -> None:
        self.info = await self._transport.send(calls.extend_sandbox(self.id, lifetime))

    async def delete(self, *, wait: bool = True) -> None:
        self.info = await self._transport.send(calls.delete_sandbox(self.id, wait))

    async def _start(
        self, command: CommandLine, stdin: str | bytes | None, keep_open: bool, options: CommandOptions, inline: bool
    ) -> AsyncCommand:
        session = Session()
        call = session.start_call(self.id, command, options, stdin, keep_open, inline)
        session.begin(await self._transport.send(call))
        return AsyncCommand(self._transport, self.id, session)
