"""One Firecracker process under its jailer."""

import itertools
import os
import secrets
import socket
import stat
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from sandfarm_core.errors import HostError
from sandfarm_workers.host import cgroups, linux
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.host.programs import run_within, tail
from sandfarm_workers.machines.backends import timer_threads
from sandfarm_workers.machines.backends.firecracker_release import FirecrackerRelease
from sandfarm_workers.machines.backends.vmm_api import VmmApi
from sandfarm_workers.machines.namespace import enter_microvm_network

VSOCK = "vsock.sock"
_API = "api.sock"
# Each VM gets a user of its own from this range, of which no container has any.
FIRST_UID, UID_COUNT = 2_001_000_000, 100_000_000
_MAX_THREADS = 128


class Vmm:
    """Paths inside the jail are the same for every VM, because a snapshot records them."""

    def __init__(self, machine: Machine, release: FirecrackerRelease, patience_s: float) -> None:
        self._machine = machine
        self._release = release
        self.version = release.number
        self.api = VmmApi(release.number, self._connect, self.log_tail)
        self._patience_s = patience_s
        self._mounts: list[Callable[[], None]] = []
        self._log = machine.folder / "vmm.log"
        # The jailer names a folder after the program's file, which may have had another name before an upgrade.
        if running := next(machine.folder.glob(f"*/{machine.id}/root"), None):
            self._jail, self._uid = running, machine.disk.stat().st_uid
        else:
            self._jail = machine.folder / release.firecracker.name / machine.id / "root"
            self._uid = FIRST_UID + secrets.randbelow(UID_COUNT)
            self._jail.mkdir(parents=True)

    def share(self, source: Path, name: str) -> None:
        """Make a file readable in the jail. It stays root's, and VMs share its pages."""
        os.link(source, self._jail / name)

    def give(self, source: Path, name: str) -> None:
        """Make a file of this machine's writable in the jail."""
        self.share(source, name)
        os.chown(source, self._uid, self._uid)

    def give_empty(self, name: str) -> None:
        (self._jail / name).touch()
        os.chown(self._jail / name, self._uid, self._uid)

    def show(self, mount: Callable[[Path], None], name: str) -> None:
        """`mount` is called on the way to the jailer, which takes the mounts within the jail along."""
        (self._jail / name).touch()
        self._mounts.append(lambda: mount(self._jail / name))

    def take(self, name: str, target: Path, kind: int = stat.S_IFREG) -> None:
        """Link something that Firecracker made out of the jail, without following a link that it may have left."""
        os.link(self._jail / name, target, follow_symlinks=False)
        status = target.lstat()
        if stat.S_IFMT(status.st_mode) != kind or status.st_uid != self._uid:
            target.unlink()
            raise HostError(f"Firecracker's {name} is not what it should be")
        os.chown(target, 0, 0)

    def discard(self, name: str) -> None:
        (self._jail / name).unlink(missing_ok=True)

    def expose_agent(self) -> None:
        self.take(VSOCK, self._machine.agent_socket, stat.S_IFSOCK)
        self._machine.agent_socket.chmod(0o666)

    def launch(self, cpus: int, memory_mib: int, *, keep_console: bool) -> None:
        """Start Firecracker with no guest yet. Only a guest that has run no user code may write to the console."""
        argv = self.jailer_argv(self._machine.cgroup.create(cpus, memory_mib, _MAX_THREADS))

        def start_jailer() -> None:
            enter_microvm_network(self._machine, self._uid)
            for mount in self._mounts:
                mount()
            with self._log.open("wb") as log:
                status, _, _ = run_within(
                    self._patience_s,
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log if keep_console else subprocess.DEVNULL,
                    stderr=log,
                    env={},
                    start_new_session=True,
                )
            if status:
                raise HostError(f"the jailer failed: {self.log_tail()}")

        linux.in_disposable_thread(start_jailer)

    def jailer_argv(self, limits: dict[str, str]) -> list[str]:
        argv: list[str | Path] = [
            *(self._release.jailer, "--id", self._machine.id, "--exec-file", self._release.firecracker),
            *("--uid", str(self._uid), "--gid", str(self._uid), "--chroot-base-dir", self._machine.folder),
            *("--cgroup-version", "2" if cgroups.is_v2() else "1"),
            *("--parent-cgroup", os.path.dirname(self._machine.cgroup.name)),
            *(word for name, value in limits.items() for word in ("--cgroup", f"{name}={value}")),
            *("--new-pid-ns", "--", "--api-sock", _API, "--level", "Error"),
        ]
        return list(map(str, argv))

    def making_vm(self) -> AbstractContextManager[None]:
        """For the request that boots or loads its guest."""
        return timer_threads.confining(self._machine.cgroup.cpu_members, self._patience_s / 10)

    def log_tail(self) -> str:
        return tail(self._log.read_bytes())

    def _connect(self, within_s: float | None) -> socket.socket:
        """Firecracker answers nothing while it waits for a read of a drive, and takes long to write a snapshot."""
        timeout_s = within_s or 10 * self._patience_s
        deadline = time.monotonic() + min(timeout_s, self._patience_s)
        with ExitStack() as unless_connected, linux.short_path(self._jail / _API) as path:
            peer = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
            peer.settimeout(timeout_s)
            for attempt in itertools.count():  # Each is cheap, or they would slow the start that they wait for.
                if not (number := peer.connect_ex(path)):
                    break
                if attempt % 50 == 0 and (time.monotonic() > deadline or not self._machine.is_alive()):
                    raise OSError(number, os.strerror(number))
                time.sleep(0.002)
            unless_connected.pop_all()
        return peer
