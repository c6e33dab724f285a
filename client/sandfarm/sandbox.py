"""A sandbox, for the blocking client."""

from typing import Self, Unpack

from sandfarm import calls
from sandfarm.command import Command
from sandfarm.errors import SandfarmError
from sandfarm.files import Files
from sandfarm.metrics import Metrics
from sandfarm.models import CommandLine, CommandOptions, CommandResult, Process, SandboxInfo
from sandfarm.network import Network
from sandfarm.ports import Ports
from sandfarm.session import MAX_OUTPUT_BYTES, Session, TextCallback
from sandfarm.transport import Transport


class SandboxHandle:
    """What is known of a sandbox without asking the farm. `info` is as of the latest call that returned it."""

    info: SandboxInfo

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def isolation(self) -> str | None:
        """`microvm` or `container`."""
        return self.info.isolation

    @property
    def state(self) -> str:
        return self.info.state

    @property
    def labels(self) -> dict[str, str]:
        return self.info.labels

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.state}>"


class Sandbox(SandboxHandle):
    """As a context manager, it is deleted on exit."""

    def __init__(self, transport: Transport, info: SandboxInfo) -> None:
        self._transport = transport
        self.info = info
        self.files = Files(transport, info.id)
        self.metrics = Metrics(transport, info.id)
        self.network = Network(transport, info.id)
        self.ports = Ports(transport, info.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.delete(wait=kind is None)
        except SandfarmError:
            if kind is None:  # Otherwise the first error says more, and the lifetime cleans up.
                raise

    def run(
        self,
        command: CommandLine,
        *,
        stdin: str | bytes | None = None,
        on_stdout: TextCallback | None = None,
        on_stderr: TextCallback | None = None,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        **options: Unpack[CommandOptions],
    ) -> CommandResult:
        """Run a command to its end. A str goes to a shell, a list does not. A non-zero exit is a result."""
        with self._start(command, stdin, False, options, inline=not (on_stdout or on_stderr)) as running:
            return running.wait(on_stdout=on_stdout, on_stderr=on_stderr, max_output_bytes=max_output_bytes)

    def start(
        self,
        command: CommandLine,
        *,
        stdin: str | bytes | None = None,
        keep_stdin_open: bool = False,
        **options: Unpack[CommandOptions],
    ) -> Command:
        """Start a command and return at once."""
        return self._start(command, stdin, keep_stdin_open, options, inline=False)

    def attach(self, session_id: str, *, stdout_offset: int = 0, stderr_offset: int = 0) -> Command:
        """Follow a command again, from the given byte of each stream."""
        session = Session(stdout_offset, stderr_offset)
        session.begin(self._transport.send(calls.renew_token(self.id, session_id)))
        return Command(self._transport, self.id, session)

    def processes(self) -> list[Process]:
        return list(self._transport.pages(calls.list_processes(self.id)))

    def refresh(self) -> SandboxInfo:
        self.info = self._transport.send(calls.get_sandbox(self.id))
        return self.info

    def wait_until_running(self) -> None:
        while not calls.is_running(self.info):
            self._transport.send(calls.get_operation(self.info.operation_id, calls.WAIT_S))
            self.refresh()

    def extend(self, lifetime: float) -> None:
        """Let the sandbox live for this many seconds from now."""
        self.info = self._transport.send(calls.extend_sandbox(self.id, lifetime))

    def delete(self, *, wait: bool = True) -> None:
        self.info = self._transport.send(calls.delete_sandbox(self.id, wait))

    def _start(
        self, command: CommandLine, stdin: str | bytes | None, keep_open: bool, options: CommandOptions, inline: bool
    ) -> Command:
        session = Session()
        session.begin(self._transport.send(session.start_call(self.id, command, options, stdin, keep_open, inline)))
        return Command(self._transport, self.id, session)
