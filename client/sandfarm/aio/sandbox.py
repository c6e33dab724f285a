"""A sandbox."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self, Unpack

from sandfarm import calls, command_calls, lifecycle_calls
from sandfarm.aio.command import AsyncCommand
from sandfarm.aio.files import AsyncFiles
from sandfarm.aio.interpreter import AsyncContexts
from sandfarm.aio.metrics import AsyncMetrics
from sandfarm.aio.network import AsyncNetwork
from sandfarm.aio.ports import AsyncPorts
from sandfarm.aio.transport import AsyncTransport
from sandfarm.code_calls import CodeOptions
from sandfarm.code_models import CodeResult
from sandfarm.errors import SandfarmError
from sandfarm.lifecycle_calls import Accepted
from sandfarm.models import (
    CommandLine,
    CommandOptions,
    CommandResult,
    IdleAction,
    Operation,
    Process,
    SandboxInfo,
    Snapshot,
)
from sandfarm.sandbox import SandboxHandle
from sandfarm.session import MAX_OUTPUT_BYTES, Session, TextCallback


class AsyncSandbox(SandboxHandle):
    def __init__(self, transport: AsyncTransport, info: SandboxInfo) -> None:
        self._transport = transport
        self.info = info
        self.contexts = AsyncContexts(transport, self)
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
        async with await self._start(
            command, stdin, False, options, 0 if on_stdout or on_stderr else calls.WAIT_S
        ) as running:
            return await running.wait(on_stdout=on_stdout, on_stderr=on_stderr, max_output_bytes=max_output_bytes)

    async def run_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeResult:
        return await self.contexts.run(code, options)

    async def start(
        self,
        command: CommandLine,
        *,
        stdin: str | bytes | None = None,
        keep_stdin_open: bool = False,
        wait: float = 0,
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand:
        return await self._start(command, stdin, keep_stdin_open, options, wait)

    async def attach(
        self, session_id: str, *, stdout_offset: int = 0, stderr_offset: int = 0, passive: bool = False
    ) -> AsyncCommand:
        session = Session(stdout_offset, stderr_offset, passive)
        session.begin(await self._transport.send(calls.renew_token(self.id, session_id)))
        return AsyncCommand(self._transport, self.id, session)

    async def process(self, session_id: str) -> Process:
        return await self._transport.send(command_calls.get_process(self.id, session_id))

    async def signal(self, session_id: str, number: int | str) -> None:
        await self._transport.send(command_calls.signal_process(self.id, session_id, number))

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

    async def pause(self) -> Operation:
        return (await self._transition("pause")).operation

    async def suspend(self, *, memory: bool = True) -> Operation:
        return (await self._transition("suspend", memory=memory)).operation

    async def wake(self, *, from_disk: bool = False) -> Operation:
        return (await self._transition("wake", from_disk=from_disk)).operation

    async def snapshot(self, name: str | None = None, *, memory: bool = True) -> Snapshot:
        taken = await self._transition("snapshots", name=name, memory=memory)
        return await self._transport.send(lifecycle_calls.get_snapshot(taken.operation.snapshot_id or ""))

    async def rollback(self, snapshot: Snapshot | str, *, from_disk: bool = False) -> Operation:
        target = lifecycle_calls.id_of(snapshot)
        return (await self._transition("rollback", snapshot=target, from_disk=from_disk)).operation

    async def fork(
        self,
        count: int = 1,
        *,
        memory: bool = True,
        labels: Mapping[str, str] | None = None,
        lifetime: float | None = None,
    ) -> list[Self]:
        forked = await self._transition("fork", count=count, memory=memory, labels=labels, lifetime=lifetime)
        forks = [type(self)(self._transport, info) for info in forked.forks]
        async with AsyncExitStack() as unless_running:
            for fork in forks:
                await unless_running.enter_async_context(fork)
            for fork in forks:
                await fork.wait_until_running()
            unless_running.pop_all()
        return forks

    async def set_idle_policy(self, timeout: float | None, action: IdleAction = "pause") -> None:
        self.info = await self._transport.send(calls.set_idle_policy(self.id, timeout, action))

    async def _transition(self, verb: str, **options: Any) -> Accepted:
        call, accepted = lifecycle_calls.transition(self.id, verb, **options), None
        while accepted is None:
            try:
                accepted = await self._transport.send(call)
            except SandfarmError as error:
                lifecycle_calls.raise_unless_busy(error)
        self.info, operation = accepted.sandbox, accepted.operation
        while operation.ended_at is None:
            operation = await self._transport.send(calls.get_operation(operation.id, calls.WAIT_S))
            await self.refresh()
        return replace(accepted, operation=lifecycle_calls.require_success(operation))

    async def _start(
        self, command: CommandLine, stdin: str | bytes | None, keep_open: bool, options: CommandOptions, wait_s: float
    ) -> AsyncCommand:
        session = Session()
        call = session.start_call(self.id, command, options, stdin, keep_open, wait_s)
        session.begin(await self._transport.send(call))
        return AsyncCommand(self._transport, self.id, session)
