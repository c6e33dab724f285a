"""The processes that hold a context's state: a Jupyter kernel for Python, a shell for bash."""

import asyncio
import codecs
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import zmq.asyncio
from jupyter_client import AsyncKernelClient

from sandfarm_guest.interpreter import CHART_TYPE, DATA_TYPE
from sandfarm_guest.interpreter.cell import Cell

_PIPE_BYTES = 1 << 20  # the most that one can hold
_KEPT_CHARS = 1000
_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "image/svg+xml": "svg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    DATA_TYPE: "data",
    CHART_TYPE: "chart",
}
# Sourced, a cell changes the shell itself, and an interrupt can return from it.
_SHELL_LOOP = """
shopt -s expand_aliases
trap 'return 130 2> /dev/null' INT
while IFS= read -r -d '' -u {fd} _sandfarm_line || [ $? -gt 128 ]; do
    [ -n "$_sandfarm_line" ] || continue
    for _sandfarm_line in "$_sandfarm_line"; do eval "$_sandfarm_line" {fd}<&-; done
    echo $? >&{fd}
done
"""


class Runner(ABC):
    """Output comes through real pipes, so that of child processes and C libraries is in order, and survives a crash."""

    process: asyncio.subprocess.Process

    def __init__(self) -> None:
        self.cell: Cell | None = None  # the one that output goes to
        self.stray_output = ""  # the latest that belonged to no cell
        self._folder = Path(tempfile.mkdtemp(prefix="code-interpreter-", dir="/dev/shm"))
        self._pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}

    @abstractmethod
    async def start(self, cwd: str, env: dict[str, str]) -> None: ...

    @abstractmethod
    async def become_ready(self) -> None:
        """Like `run`, this need not notice the end of the process."""

    @abstractmethod
    async def run(self, cell: Cell, changes: dict[str, str | None]) -> None:
        """`changes` are to the sandbox's variables, and last. None removes one."""

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def collect_output(self) -> None:
        for fd in list(self._pipes):
            self._read(fd)

    def close(self) -> None:
        if hasattr(self, "process"):
            self.signal(signal.SIGKILL)
        for fd in list(self._pipes):
            self._close_pipe(fd)
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _spawn(self, argv: list[str], cwd: str, env: dict[str, str], **options: Any) -> None:
        ends = {}
        try:
            for stream in ("stdout", "stderr"):
                fd, ends[stream] = os.pipe()
                os.set_blocking(fd, False)
                self._pipes[fd] = (stream, codecs.getincrementaldecoder("utf-8")("replace"))
                asyncio.get_running_loop().add_reader(fd, self._read, fd)
            options |= {"stdin": asyncio.subprocess.DEVNULL, **ends}
            self.process = await asyncio.create_subprocess_exec(
                *argv, cwd=cwd, env=env, start_new_session=True, **options
            )
        finally:
            for end in ends.values():
                os.close(end)

    def _read(self, fd: int) -> None:
        stream, decoder = self._pipes[fd]
        try:
            data = os.read(fd, _PIPE_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._close_pipe(fd)
        elif self.cell:
            self.cell.print(stream, decoder.decode(data))
        else:
            self.stray_output = (self.stray_output + decoder.decode(data))[-_KEPT_CHARS:]

    def _close_pipe(self, fd: int) -> None:
        asyncio.get_running_loop().remove_reader(fd)
        del self._pipes[fd]
        os.close(fd)


class Kernel(Runner):
    def __init__(self) -> None:
        super().__init__()
        sockets = zmq.asyncio.Context.instance()
        sockets.rcvhwm = 0  # or results would be dropped when many come at once
        self._client = AsyncKernelClient(context=sockets, transport="ipc", ip=str(self._folder / "socket"))

    async def start(self, cwd: str, env: dict[str, str]) -> None:
        self._client.connection_file = str(self._folder / "connection.json")
        self._client.write_connection_file()
        argv = [sys.executable, "-P", "-m", f"{__package__}.kernel", "-f", self._client.connection_file]
        await self._spawn([*argv, f"--IPKernelApp.parent_handle={os.getpid()}"], cwd, env)
        self._client.start_channels(stdin=False, hb=False, control=False)

    async def become_ready(self) -> None:
        await self._client.get_iopub_msg()  # its welcome, after which nothing that it publishes is missed
        self._client.kernel_info()
        await self._client.get_shell_msg()

    async def run(self, cell: Cell, changes: dict[str, str | None]) -> None:
        content = {"code": cell.code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        request = self._client.session.msg("execute_request", content, metadata={"lasting": changes, "env": cell.env})
        self._client.shell_channel.send(request)
        while True:
            message = await self._client.get_iopub_msg()
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request["msg_id"]:
                continue
            self.collect_output()
            if kind == "execute_input":
                cell.send("number_of_executions", execution_count=content["execution_count"])
            elif kind in ("execute_result", "display_data", "update_display_data"):
                cell.show(_formats_of(content["data"]), is_main=kind == "execute_result")
            elif kind == "error":
                cell.fail(content["ename"], content["evalue"], "\n".join(content["traceback"]))
            elif kind == "status" and content["execution_state"] == "idle":
                break
            await asyncio.sleep(0)  # A flood of results must not hold up the timeout.
        while await self._client.shell_channel.msg_ready():  # A reply says nothing new, and may never come.
            await self._client.get_shell_msg()

    def close(self) -> None:
        for channel in (self._client.shell_channel, self._client.iopub_channel):
            channel.close()
        super().close()


def _formats_of(bundle: dict[str, Any]) -> dict[str, Any]:
    known = {_FORMATS[kind]: value for kind, value in bundle.items() if kind in _FORMATS}
    extra = {kind: value for kind, value in bundle.items() if kind not in _FORMATS}
    return known | ({"extra": extra} if extra else {})


class Shell(Runner):
    def __init__(self) -> None:
        super().__init__()
        self._count = 0
        self._socket, self._their_socket = socket.socketpair()
        self._socket.setblocking(False)

    async def start(self, cwd: str, env: dict[str, str]) -> None:
        with self._their_socket:
            fd = self._their_socket.fileno()
            await self._spawn(["/bin/bash", "-c", _SHELL_LOOP.format(fd=fd), "bash"], cwd, env, pass_fds=[fd])

    async def become_ready(self) -> None:
        await self._evaluate("true")

    async def run(self, cell: Cell, changes: dict[str, str | None]) -> None:
        self._count += 1
        cell.send("number_of_executions", execution_count=self._count)
        script = self._folder / "cell"
        script.write_bytes(cell.code.encode())
        lasting = [
            f"unset {name};" if value is None else f"export {name}={shlex.quote(value)};"
            for name, value in changes.items()
            if _is_shell_name(name)
        ]
        passing = [f"{name}={shlex.quote(value)}" for name, value in cell.env.items() if _is_shell_name(name)]
        if status := await self._evaluate(" ".join([*lasting, *passing, f"source {script}"])):
            cell.fail("ExitStatus", str(status))

    async def _evaluate(self, line: str) -> int:
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            await loop.sock_sendall(self._socket, line.encode(errors="replace") + b"\0")
            if status := await loop.sock_recv(self._socket, 16):
                return int(status)
        return await self.process.wait()

    def close(self) -> None:
        self._socket.close()
        super().close()


def _is_shell_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()
