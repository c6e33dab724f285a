"""A machine is one container or microVM: a folder and a cgroup. Nothing else needs remembering to remove it.

It starts out unclaimed, as in the warm pool, and serves at most one sandbox. The host's folder holds:

    machines/ID/            disk.ext4, netns, agent.sock, the back end's own files
    machines/ID/basis/      links to the files of the state that it was last saved as, or restored from
    machines/ID/claim.json  the sandbox that it serves
    machines/ID/env.json    that sandbox's variables, which Redis forgets once it runs
    machines/ID/held        exists while it is frozen for want of room on the disk, or by the fence
    machines/ID/loops       a container's loop devices
    machines/ID/mounts.json where its volumes, volume-SLOT.ext4, are mounted
    machines/ID/pins        the folders of the cache that it uses
    drives/                 where the drive server is mounted, in namespaces other than the host's
    gateway/SANDBOX.EPOCH   a hard link to agent.sock; this folder is all that the gateway can see
    gateway.pem             the gateway's key and certificate
    cache/                  artifacts, and what is derived from them
"""

import fcntl
import hashlib
import os
import shutil
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from sandfarm_core.errors import HostError, SetupError
from sandfarm_core.records import Sandbox, Task, new_id
from sandfarm_core.settings import Settings
from sandfarm_workers.host import cgroups, linux, loop_devices
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.cgroups import Cgroup
from sandfarm_workers.host.disk_copies import copy_disk
from sandfarm_workers.host.loop_limits import LoopLimits
from sandfarm_workers.host.namespace_keeper import NamespaceKeeper

ENV_FILE, _PINS, _HELD, _MOUNTS = "env.json", "pins", "held", "mounts.json"


class Tenant(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    sandbox_id: str
    epoch: int
    memory_mib: int
    project: str = ""
    network: str | None = None  # its egress policy when it was placed

    @classmethod
    def of(cls, record: Sandbox | Task, network: str | None) -> "Tenant":
        memory_mib, project = record.shape.memory_mib, record.project
        return cls(sandbox_id=record.id, epoch=record.epoch, memory_mib=memory_mib, project=project, network=network)


class Mount(msgspec.Struct, frozen=True):
    """Where a machine has a volume."""

    path: str
    is_read_only: bool


def socket_name(sandbox_id: str, epoch: int) -> str:
    return f"{sandbox_id}.{epoch}"


class HostFolder:
    def __init__(self, settings: Settings) -> None:
        self.root = settings.state_path.resolve() / "host"
        self.machines = self.root / "machines"
        self.gateway = self.root / "gateway"
        self.gateway_identity = self.root / "gateway.pem"
        self.cache = self.root / "cache"
        self.edition = self.root / "edition"  # names that of what is built in, which has worked here
        self.spare_cgroup_root = self.root / "cgroup2"
        # Named after the folder, so that several farms can share a computer.
        name = f"sandfarm-{hashlib.sha256(os.fsencode(self.root)).hexdigest()[:12]}"
        self.cgroup = Cgroup(name, self.spare_cgroup_root)
        self.drive_servers = self.cgroup.child("drive-servers")
        self.patience_s = 30 * settings.time_scale
        self.keeper = NamespaceKeeper(self.machines, self.cgroup.child("namespace-keeper"), self.patience_s)

    @contextmanager
    def exclusive_use(self) -> Iterator[None]:
        """Make the folder, and keep any other worker out of it."""
        self.root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.root, self.machines, self.cache, self.gateway):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.gateway.chmod(0o711)
        with (self.root / "worker.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(f"another worker uses {self.root}; give each its own SANDFARM_STATE_DIR") from None
            Cache(self.cache).discard_drafts()
            yield

    def mount_unified_cgroups(self) -> None:
        """A container's agent follows its commands with cgroup v2, which a v1 host has but does not mount."""
        if cgroups.unified_root() is None and not os.path.ismount(self.spare_cgroup_root):
            self.spare_cgroup_root.mkdir(exist_ok=True)
            linux.mount("cgroup2", self.spare_cgroup_root, "cgroup2")

    def new_machine(self) -> "Machine":
        machine = Machine(self, new_id("m"))
        machine.folder.mkdir()
        return machine

    def existing_machines(self) -> list["Machine"]:
        return [Machine(self, folder.name) for folder in sorted(self.machines.glob("*"))]

    def has_tenants(self) -> bool:
        return any(machine.tenant and machine.is_alive() for machine in self.existing_machines())

    def pinned(self) -> set[Path]:
        """The folders of the cache that machines use."""
        folders: set[Path] = set()
        for machine in self.machines.iterdir():
            with suppress(FileNotFoundError):
                folders.update(self.cache / key for key in (machine / _PINS).read_text().split())
        return folders

    def clear(self) -> None:
        """Remove every machine and every trace of the farm from the kernel. The cache stays."""
        machines = self.existing_machines()
        for machine in machines:
            machine.destroy()
        for helpers in (self.drive_servers, self.keeper.cgroup):
            helpers.kill(self.patience_s)
        self.cgroup.remove(self.patience_s)
        if os.path.ismount(self.spare_cgroup_root):
            linux.unmount(self.spare_cgroup_root)
        deadline = time.monotonic() + self.patience_s
        # The kernel detaches loop devices shortly after their last user ends.
        ids = {machine.id for machine in machines}
        while any(
            f.is_relative_to(self.machines) or f.parent.name in ids for f in loop_devices.backing_files().values()
        ):
            if time.monotonic() > deadline:
                raise HostError(f"a loop device still uses a disk in {self.machines}")
            time.sleep(0.01)


class Machine:
    def __init__(self, host: HostFolder, machine_id: str) -> None:
        self._host = host
        self.id = machine_id
        self.folder = host.machines / machine_id
        self.cgroup = host.cgroup.child(machine_id)
        self.loops = LoopLimits(self.folder, self.cgroup)
        self.disk = self.folder / "disk.ext4"
        self.basis = self.folder / "basis"
        self.network_namespace = self.folder / "netns"
        self.agent_socket = self.folder / "agent.sock"
        self._destroying = threading.Lock()
        self._claim_file = self.folder / "claim.json"
        self.changing_pace = threading.Lock()
        self.is_known_paused = False
        self.is_held = (self.folder / _HELD).exists()
        self.disk_faults = 0  # those that its back end could not learn again
        try:
            self.tenant: Tenant | None = msgspec.json.decode(self._claim_file.read_bytes(), type=Tenant)
        except (FileNotFoundError, msgspec.DecodeError):  # A claim cut short never ran user code.
            self.tenant = None

    @property
    def mounts(self) -> list[Mount]:
        """Its volumes, by slot."""
        try:
            return msgspec.json.decode((self.folder / _MOUNTS).read_bytes(), type=list[Mount])
        except FileNotFoundError:
            return []

    def volume(self, slot: int) -> Path:
        return self.folder / f"volume-{slot}.ext4"

    def add_volumes(self, volumes: Sequence[tuple[Mount, Path]]) -> None:
        """Before its start. It gets a copy even of an image that it only reads, since root in it may do more."""
        for slot, (_, image) in enumerate(volumes):
            copy_disk(image, self.volume(slot))
        if volumes:
            (self.folder / _MOUNTS).write_bytes(msgspec.json.encode([mount for mount, _ in volumes]))

    def note_volumes_hurt(self) -> None:
        """Remember that a write to one was lost. The host's disk may be full, and a bit of a mode takes no room."""
        self.disk.chmod(self.disk.stat().st_mode | stat.S_ISVTX)

    def require_sound_volumes(self) -> None:
        if self.disk.stat().st_mode & stat.S_ISVTX:
            raise HostError("writes to a volume were lost")

    def keep_network(self) -> None:
        """Make the calling thread's network namespace this machine's `network_namespace`."""
        self._host.keeper.keep_network(self.network_namespace)

    def is_alive(self) -> bool:
        return self.cgroup.is_populated()

    def note_held(self, is_held: bool) -> None:
        self.is_held = is_held
        with suppress(OSError):  # An empty file needs no block, but a disk may have run out of inodes too.
            (self.folder / _HELD).touch() if is_held else (self.folder / _HELD).unlink()

    def disk_bytes(self) -> int:
        """What its disk and its volumes take of the host's."""
        try:
            return sum(
                image.stat().st_blocks * 512 for image in [self.disk, *map(self.volume, range(len(self.mounts)))]
            )
        except FileNotFoundError:  # It is being removed.
            return 0

    def pin(self, folders: set[Path]) -> None:
        """Keep folders of the cache from being evicted while this machine exists."""
        (self.folder / _PINS).write_text("\n".join(str(folder.relative_to(self._host.cache)) for folder in folders))

    def claim(self, env: dict[str, str]) -> None:
        """Give the machine to its tenant for good. The gateway reaches it, in place of any that the tenant had."""
        (self.folder / ENV_FILE).write_bytes(msgspec.json.encode(env))
        self._claim_file.write_bytes(msgspec.json.encode(self.tenant))
        os.link(self.agent_socket, self.folder / "gateway-link")
        os.replace(self.folder / "gateway-link", self._gateway_link())

    def is_reachable(self) -> bool:
        try:
            return self.tenant is not None and self._gateway_link().samefile(self.agent_socket)
        except FileNotFoundError:
            return False

    def _gateway_link(self) -> Path:
        assert self.tenant
        return self._host.gateway / socket_name(self.tenant.sandbox_id, self.tenant.epoch)

    def kill(self) -> None:
        with suppress(OSError):  # Its cgroup has gone already.
            self.loops.set(0, 0)  # A limit would delay its end, and on cgroup v1 bind the device's next user.
        self.cgroup.kill(self._host.patience_s)

    def destroy(self) -> None:
        """Remove all of the machine, however far its start or an earlier removal got."""
        with self._destroying:
            if self.is_reachable():
                self._gateway_link().unlink(missing_ok=True)
            self.kill()
            self.cgroup.remove(self._host.patience_s)
            with suppress(OSError):  # It is a mount only in a machine that the first release started.
                linux.unmount(self.network_namespace)
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder)
