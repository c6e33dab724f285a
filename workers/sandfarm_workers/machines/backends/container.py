"""The container back end: runc, with a user namespace, seccomp and an overlay on a disk of bounded size."""

import os
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import structlog

from sandfarm_core.errors import HostError, RequestError
from sandfarm_core.programs import search_path
from sandfarm_core.records import Shape
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation
from sandfarm_guest.protocol import ProtocolError
from sandfarm_workers.host import cgroups, linux, loop_limits
from sandfarm_workers.host.disk_copies import copy_disk
from sandfarm_workers.host.machine import HostFolder, Machine
from sandfarm_workers.host.programs import run, run_within, tail
from sandfarm_workers.images import debian
from sandfarm_workers.images.layers import layers_of
from sandfarm_workers.machines import full_disks
from sandfarm_workers.machines.backends import disks, oci
from sandfarm_workers.machines.backends.base import Backend, Blueprint
from sandfarm_workers.machines.backends.container_layers import UNPACKED, unpacked
from sandfarm_workers.machines.backends.container_volumes import show_volumes
from sandfarm_workers.machines.backends.oci import STAGE
from sandfarm_workers.machines.backends.owners import FIRST_ID
from sandfarm_workers.machines.namespace import enter_container_network
from sandfarm_workers.storage.artifacts import Artifacts

log = structlog.get_logger()

_MAX_NESTED_CGROUPS = 2048
_AGENT_NICENESS = -10  # It must keep time for commands that use all of the CPU.


class ContainerBackend(Backend):
    isolation = Isolation.CONTAINER

    def __init__(self, settings: Settings, host: HostFolder, artifacts: Artifacts, edition: str = "") -> None:
        super().__init__(settings, host, artifacts, edition)
        if (settings.disk_mib_per_s or settings.disk_iops) and not loop_limits.is_possible():
            log.warning("the rate of sandboxes' disks is not limited, since this host's cgroups have no I/O controller")

    def _prepare(self, blueprint: Blueprint) -> Callable[[Machine], None]:
        return self._prepare_with(blueprint, disks.blank_disk(self.cache, blueprint.shape.disk_mib), is_saved=False)

    def warm_up(self, machine: Machine) -> None:
        with suppress(OSError, RequestError, ProtocolError):  # A broken machine shows when it is claimed.
            self.agent.run(machine, "/bin/true")  # fills the overlay's caches, and the agent's

    def pause(self, machine: Machine) -> None:
        machine.loops.set(0, 0)  # Its last writes must not hold up a save.
        try:
            machine.cgroup.freeze(self._host.patience_s)
        except HostError:
            self._limit_disks(machine)
            raise

    def halt(self, machine: Machine) -> None:
        machine.cgroup.begin_freezing()

    def disk_faults(self, machine: Machine) -> int:
        return _faults_of(machine, machine.disk) or machine.disk_faults

    def unflushed_bytes(self, machine: Machine) -> int:
        return machine.cgroup.unflushed_bytes()

    def loses_processes(self, machine: Machine) -> bool:
        return machine.cgroup.child("commands").has_threads()

    def resume(self, machine: Machine) -> None:
        self._limit_disks(machine)
        machine.cgroup.thaw()

    def _limit_disks(self, machine: Machine) -> None:
        machine.loops.set(self._settings.disk_mib_per_s, self._settings.disk_iops)

    def save(self, machine: Machine, shape: Shape, folder: Path, *, memory: bool) -> str:
        if not _flush(machine, machine.disk):
            machine.disk_faults = 1
        copy_disk(machine.disk, folder / disks.DISK)
        if self.disk_faults(machine):  # What is left must still mount.
            disks.repair(folder / disks.DISK)
        return self.host_kind

    def flush_volumes(self, machine: Machine) -> None:
        for slot, mount in enumerate(machine.mounts):
            image = machine.volume(slot)
            if not mount.is_read_only and (not _flush(machine, image) or _faults_of(machine, image)):
                machine.note_volumes_hurt()
        machine.require_sound_volumes()

    def complete_save(self, machine: Machine, folder: Path) -> None:
        disks.free_deleted_files(folder / disks.DISK)  # once, and not for each fork

    def _prepare_restore(self, blueprint: Blueprint, saved: Path, *, memory: bool) -> Callable[[Machine], None]:
        return self._prepare_with(replace(blueprint, startup=None), saved / disks.DISK, is_saved=True)

    def _prepare_with(self, blueprint: Blueprint, disk: Path, *, is_saved: bool) -> Callable[[Machine], None]:
        self._host.mount_unified_cgroups()
        layers = [unpacked(self._artifacts, layer) for layer in layers_of(self._artifacts, blueprint.release)]
        tools = self._unpacked_tools()

        def start(machine: Machine) -> None:
            copy_disk(disk, machine.disk)
            if is_saved:
                disks.free_deleted_files(machine.disk)
            self._start(machine, blueprint.shape, layers, tools)
            if blueprint.startup:
                blueprint.startup.run(self.agent, machine)

        return start

    def _unpacked_tools(self) -> Path:
        """Their owner is no user of the container, so not even root there can change them."""

        def unpack(folder: Path) -> None:
            debian.unpack_image(self._tools.folder / debian.IMAGE, folder / "root")

        return self.cache.folder(f"{UNPACKED}/{self._tools.digest}", unpack) / "root"

    def _start(self, machine: Machine, shape: Shape, layers: list[Path], tools: Path) -> None:
        machine.cgroup.create(shape.cpus, shape.memory_mib, self._settings.max_processes)
        _delegate(machine.cgroup.unified)
        configuration = oci.configuration(machine.cgroup.name, shape.cpus, shape.memory_mib)
        (machine.folder / "config.json").write_bytes(msgspec.json.encode(configuration))

        def launch() -> None:
            enter_container_network(machine)
            _stage(machine, layers, tools)
            self._limit_disks(machine)
            self._run_runc(machine)

        linux.in_disposable_thread(launch)

    def _run_runc(self, machine: Machine) -> None:
        pid_file = machine.folder / "pid"
        # A keyring each would use up their common user's quota at 200 containers. Seccomp keeps them from any keyring.
        options = ["--detach", "--no-new-keyring", "--pid-file", str(pid_file)]
        argv = ["runc", "--root", "runc", "run", *options, machine.id]
        # The agent inherits the pipe. It is read only if the start fails, and so cannot fill the host's disk.
        errors_out, errors_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with socket.socket(socket.AF_UNIX) as listener, open(errors_out, "rb", 0) as errors, open(errors_in, "wb"):
            with linux.short_path(machine.agent_socket) as path:
                listener.bind(path)
            listener.listen(socket.SOMAXCONN)
            machine.agent_socket.chmod(0o666)
            try:
                status, _, _ = run_within(
                    self._host.patience_s,
                    argv,
                    cwd=machine.folder,
                    env={"PATH": search_path(), "GOMAXPROCS": "1"},  # More threads would only look for work.
                    stdin=listener.fileno(),
                    stdout=errors_in,
                    stderr=errors_in,
                    start_new_session=True,
                )
                if status:
                    raise HostError(f"runc ended with status {status}")
                listener.close()  # or connecting would succeed although the agent has ended
                pid = int(pid_file.read_text())
                os.setpriority(os.PRIO_PROCESS, pid, _AGENT_NICENESS)
                if cgroups.unified_root() is None:  # runc does not know about our own mount
                    (machine.cgroup.unified / "cgroup.procs").write_text(str(pid))
                self.agent.tell(machine, "resume", entropy="")
            except (subprocess.SubprocessError, HostError, OSError) as error:
                raise HostError(f"the container did not start: {tail(errors.read() or b'') or error}") from error


def _delegate(cgroup: Path) -> None:
    """Let the agent make a cgroup for each command. The files that hold limits stay the host's."""
    cgroup.mkdir(parents=True, exist_ok=True)
    linux.write_setting(cgroup / "cgroup.max.descendants", _MAX_NESTED_CGROUPS)
    linux.write_setting(cgroup / "cgroup.max.depth", 8)
    for path in (cgroup, cgroup / "cgroup.procs", cgroup / "cgroup.threads"):
        os.chown(path, FIRST_ID, FIRST_ID)


def _faults_of(machine: Machine, image: Path) -> int:
    device = machine.loops.device_of(image)
    counters = [Path("/sys/fs/ext4", device.name, name) for name in disks.FAULT_COUNTERS] if device else []
    return sum(int(counter.read_text()) for counter in counters if counter.exists())


def _flush(machine: Machine, image: Path) -> bool:
    """Make a frozen container's image consistent. Hosts will mount copies of it, so this is not left to the guest.

    Returns False if a write was lost. The kernel says so only once, and may have counted nothing.
    """
    device, failures = machine.loops.device_of(image), []
    if device is None:
        raise HostError(f"its {image.name} is no longer mounted")

    def flush() -> None:
        linux.enter_private_mounts()
        STAGE.mkdir(exist_ok=True)
        linux.mount(device, STAGE, "ext4")  # another view of the file system that the container has
        try:
            linux.sync_file_system(STAGE)
            linux.trim_file_system(STAGE)  # so that deleted files are not saved
        except OSError as error:
            failures.append(error)
        finally:
            linux.unmount(STAGE)

    linux.in_disposable_thread(flush)
    return not failures


def _stage(machine: Machine, layers: list[Path], tools: Path) -> None:
    """Assemble the mounts in a new mount namespace. They and the loop device then end with the container."""
    linux.enter_private_mounts()
    STAGE.mkdir(exist_ok=True)
    linux.mount("stage", STAGE, "tmpfs", options="mode=755")
    read_only = {"tools": tools, "cpu": Path("/sys/devices/system/cpu")}
    read_only |= {name: machine.cgroup.memory_file(name) for name in cgroups.MEMORY_FILES}
    for name, source in read_only.items():
        linux.bind(source, STAGE / name, linux.MS_RDONLY)
    linux.bind(machine.cgroup.unified, STAGE / "cgroup", flags=0)
    disk, root = STAGE / "disk", STAGE / "root"
    disk.mkdir()
    root.mkdir()
    # The guest never has block access to this image, so the host may mount it.
    with machine.loops.attached(machine.disk) as device:
        linux.mount(device, disk, "ext4", options="noinit_itable,nobarrier")
    for name in ("upper", "work"):
        (disk / name).mkdir(exist_ok=True)
    (disk / "upper").chmod(0o755)
    os.chown(disk / "upper", FIRST_ID, FIRST_ID)
    for number, layer in enumerate(layers):  # Short names fit the options, and say nothing about the host.
        (STAGE / str(number)).symlink_to(layer)
    lower = ":".join(f"{STAGE}/{number}" for number in reversed(range(len(layers))))
    options = f"lowerdir={lower},upperdir={disk}/upper,workdir={disk}/work,index=off,redirect_dir=on"
    room = os.statvfs(disk)
    if min(room.f_ffree, room.f_bavail) < full_disks.ROOM_NEEDED:
        mount = f"mount --no-mtab -t overlay -o nodev,{options} root {root}"
        run("sh", "-ec", full_disks.mount_script(mount, str(disk), Path(device).name, str(STAGE / "aside")))
    else:
        linux.mount("root", root, "overlay", linux.MS_NODEV, options)
    with suppress(OSError):  # The disk is full.
        for spare in full_disks.SPARES:
            (disk / spare).touch()
    show_volumes(machine, root)
