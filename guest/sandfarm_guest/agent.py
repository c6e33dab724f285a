"""Accepts the host's connections and answers each one's request."""

from __future__ import annotations

import binascii
import os

from sandfarm_guest.commands.command import Command, Reader
from sandfarm_guest.commands.launcher import Program
from sandfarm_guest.commands.login_path import keep_for_login_shells
from sandfarm_guest.commands.table import CommandTable
from sandfarm_guest.errors import Refusal
from sandfarm_guest.files import entries, errands, slow_requests
from sandfarm_guest.files.uploads import start_upload
from sandfarm_guest.light import accept, signal
from sandfarm_guest.network.offline import set_offline
from sandfarm_guest.network.trust import install_trust
from sandfarm_guest.network.tunnel import list_ports, open_tunnel
from sandfarm_guest.protocol import PATH, Chunk, Message, ProtocolError
from sandfarm_guest.size.files import LiveFile
from sandfarm_guest.system.accounts import Account
from sandfarm_guest.system.connection import Connection, Handler
from sandfarm_guest.system.environment import publish_environment
from sandfarm_guest.system.loop import READ, Loop
from sandfarm_guest.system.machine import Machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.files.kept_watches import KeptWatches
    from sandfarm_guest.system.drives import Drives


class Agent:
    def __init__(self, loop: Loop, machine: Machine, live_files: list[LiveFile], drives: Drives | None = None) -> None:
        self._drives = drives
        self._machine = machine
        self._loop = loop
        self._live_files = live_files
        self._commands = CommandTable(self._loop, machine)
        self._env: dict[str, str] = {}
        self._trust: dict[str, str] = {}
        self._user = "root"
        self._cwd: str | None = None
        self._kept_watches: KeptWatches | None = None

    def run(self) -> None:
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGIO):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # PID 1 gets only the signals that it handles.
        self._loop.watch(self._signals, READ, self._on_signals)
        self._machine.listener.setblocking(False)
        self._listen()
        self._loop.run_forever()

    def _on_signals(self, _events: int) -> None:
        os.read(self._signals, 4096)
        for file in self._live_files:
            file.serve_openers()
        self._commands.reap()

    def _listen(self) -> None:
        self._loop.watch(self._machine.listener.fileno(), READ, self._accept)

    def _accept(self, _events: int) -> None:
        try:
            peer = accept(self._machine.listener)
        except OSError:  # Out of descriptors, or reset by a restore. Pause, so as not to spin.
            self._loop.watch(self._machine.listener.fileno(), 0, self._accept)
            self._loop.call_later(0.01, self._listen)
            return
        Connection(self._loop, peer, lambda connection: _AwaitingRequest(self, connection))

    def answer(self, connection: Connection, request: Message) -> None:
        reply: Message = {}
        match request["type"]:
            case "start":
                return self._start(connection, request)
            case "attach":
                return _follow(connection, self._commands.get(request), request)
            case "describe_command":
                command = self._commands.get(request)
                reply = {"command": command.describe(), "note": command.note}
            case "signal_command":
                self._commands.get(request).send_signal(request["signal"])
            case "resize_terminal":
                self._commands.get(request).resize(request["cols"], request["rows"])
            case "write_stdin":
                self._commands.get(request).append_input(binascii.a2b_base64(request["stdin"]), request["close"])
            case "read_file":
                return self._download(connection, *self._locate(request))
            case "write_file":
                return start_upload(self._loop, connection, *self._locate(request), request)
            case "list_directory" if request.get("depth", 1) == 1 and entries.is_small(*self._locate(request)):
                reply = entries.list_directory(*self._locate(request), request)
            case "stat":
                reply = entries.describe(*self._locate(request), request["follow_symlinks"], request.get("namespace"))
            case "make_directory":
                reply = entries.make_directory(*self._locate(request), request["mode"], request["exist_ok"])
            case "list_directory" | "move" | "remove" | "read_archive" | "write_archive" | "watch":
                return errands.start(slow_requests.answer, self._machine, connection, *self._locate(request), request)
            case "keep_watch":
                return self._watches().start(connection, *self._locate(request), request)
            case "poll_watch":
                return self._watches().pass_on(connection, request["id"])
            case "stop_watch":
                self._watches().stop(request["id"])
            case "list_commands":
                reply = {"commands": [command.describe() for command in self._commands.running()]}
            case "open_tunnel":
                return open_tunnel(self._loop, connection, request)
            case "list_ports":
                reply = list_ports()
            case "measure_usage":
                reply = self._machine.measure_usage()
            case "claim":
                self._machine.set_clock(request["time"])
                self._env, self._user, self._cwd = request["env"], request["user"], request["cwd"]
                self._install_trust(request)
            case "trust":
                self._install_trust(request)
            case "set_clock":
                self._machine.set_clock(request["time"])
            case "quiesce":
                self._machine.quiesce()
            case "resume":
                self._machine.set_clock(request["time"])
                self._machine.reseed(bytes.fromhex(request["entropy"]))
                self._machine.set_frozen(False)
            case "mount_root" if self._drives:
                self._drives.mount_root(request)
            case "mount_volumes" if self._drives:
                self._drives.mount_volumes(request["volumes"])
            case other:
                raise Refusal("unsupported", f"this sandbox's agent does not know the request {other!r}")
        return connection.send({"type": "ok", **reply})

    def _install_trust(self, request: Message) -> None:
        self._trust = install_trust(request.get("roots")) | set_offline(bool(request.get("offline")))
        publish_environment(self._trust | self._env, self._user)

    def _start(self, connection: Connection, request: Message) -> None:
        command = self._commands.start(request, self._prepare)
        command.stdin.write(0, binascii.a2b_base64(request.get("stdin", "")))
        if not request.get("keep_stdin_open"):
            command.stdin.finish()
        if request.get("attach"):
            _follow(connection, command, request)
        else:
            connection.send({"type": "ok", "pid": command.tree.pid, "stdin_offset": command.stdin.received()})

    def _download(self, connection: Connection, account: Account, path: str) -> None:
        for file in self._live_files:
            if file.path == os.path.realpath(path):  # The agent cannot wait for its own lease.
                file.refresh()
        connection.hand_to(entries.Download(connection, account, path))

    def _watches(self) -> KeptWatches:
        if self._kept_watches is None:
            from sandfarm_guest.files.kept_watches import KeptWatches

            self._kept_watches = KeptWatches(self._machine)
        return self._kept_watches

    def _locate(self, request: Message) -> tuple[Account, str]:
        account = Account(request.get("user") or self._user, bool(request.get("privileged")))
        return account, account.resolve(request["path"])

    def _prepare(self, request: Message) -> Program:
        account = Account(request.get("user") or self._user)
        home = account.home if os.path.isdir(account.home) else "/"
        cwd = account.resolve(request.get("cwd") or self._cwd or home)
        if not os.path.isdir(cwd):
            raise Refusal("invalid_request", f"cwd: {cwd} is not a directory")
        if not _can_enter(account, cwd):
            raise Refusal("permission_denied", f"cwd: {account.name} may not enter {cwd}")
        argv = request["command"]
        if isinstance(argv, str):
            argv = [_system_shell(), "-c", "--", argv]
        env = {"PATH": PATH, "HOME": account.home, "USER": account.name, "LOGNAME": account.name, "LANG": "C.UTF-8"}
        env["SHELL"] = _login_shell(account)
        if request.get("terminal"):
            env["TERM"] = "xterm-256color"
        given = self._trust | self._env | request.get("env", {})
        if "PATH" in given:
            given |= keep_for_login_shells(given["PATH"])
        return Program(argv, env | given, cwd, account)


def _system_shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


def _login_shell(account: Account) -> str:
    is_usable = os.path.isfile(account.shell) and not account.shell.endswith(("/nologin", "/false"))
    return account.shell if is_usable else _system_shell()


def _can_enter(account: Account, folder: str) -> bool:
    with account:
        return os.path.isdir(f"{folder}/.")


def _follow(connection: Connection, command: Command, request: Message) -> None:
    reader = Reader(connection, command, request)
    connection.hand_to(reader)
    command.attach(reader)


class _AwaitingRequest(Handler):
    def __init__(self, agent: Agent, connection: Connection) -> None:
        self._agent = agent
        self._connection = connection

    def on_frame(self, frame: Message | Chunk) -> None:
        if isinstance(frame, Chunk):
            raise ProtocolError("bytes before a request")
        self._connection.hand_to(Handler())
        self._agent.answer(self._connection, frame)
