"""Mounts a microVM's root and its volumes. The agent starts in the initrd, while those drives are still empty.

Nothing has ever been read from an empty drive, so no cache can be stale.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import time
from io import FileIO

from sandfarm_guest.errors import Refusal, refusing
from sandfarm_guest.light import suppress
from sandfarm_guest.protocol import TOOLS, Message
from sandfarm_guest.system import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_BLKROSET, _BLKPG, _BLKPG_ADD_PARTITION = 0x125D, 0x1269, 1
_SECTOR_BYTES = 512
_GROWS_WITHIN_S = 60
_DISK, _ROOT, _VOLUME = "/disk", "/root", "/dev/.volume"
_SYSTEM = (TOOLS, "/proc", "/sys", "/dev")


class Drives:
    """Both requests can be repeated."""

    def __init__(self, on_root: Callable[[], None]) -> None:
        self._on_root = on_root
        self._has_root = False
        self._mounted: set[str] = set()
        # Kept open, since the root will cover them.
        self._e2fsck, self._shell = (os.open(f"/bin/{name}", os.O_RDONLY) for name in ("e2fsck.static", "busybox"))

    def mount_root(self, request: Message) -> None:
        if self._has_root:
            return
        with refusing("the root file system"):
            lower = _mount_layers(request["release"])
            self._mount_disk(request["disk"], _DISK, check=request["disk"]["check"])
            self._mount_overlay(lower, request["when_full"])
            for folder in _SYSTEM:
                _mount(folder, _ROOT + folder, flags=libc.MS_MOVE)
            os.chdir(_ROOT)
            _mount(".", "/", flags=libc.MS_MOVE)
            os.chroot(".")
        self._has_root = True
        self._on_root()

    def mount_volumes(self, volumes: list[Message]) -> None:
        for volume in sorted(volumes, key=lambda volume: len(volume["path"])):  # One may lie within another.
            if volume["device"] not in self._mounted:
                with refusing(f"the volume at {volume['path']}"):
                    self._mount_volume(volume)
                self._mounted.add(volume["device"])

    def _mount_overlay(self, lower: list[str], when_full: Message) -> None:
        for folder in (f"{_DISK}/upper", f"{_DISK}/work", _ROOT):
            os.makedirs(folder, exist_ok=True)
        options = f"lowerdir={':'.join(reversed(lower))},upperdir={_DISK}/upper,workdir={_DISK}/work,redirect_dir=on"
        room = os.statvfs(_DISK)
        if min(room.f_ffree, room.f_bavail) >= when_full["below"]:
            _mount("root", _ROOT, "overlay", options=options)
        elif _run(self._shell, "sh", "-ec", when_full["script"], "sh", _DISK, options, _ROOT):
            raise Refusal("disk_full", "the disk is too full to be mounted")
        with suppress(OSError):  # The disk is full.
            for spare in when_full["spares"]:
                os.close(os.open(f"{_DISK}/{spare}", os.O_WRONLY | os.O_CREAT, 0o644))

    def _mount_disk(self, drive: Message, target: str, *, check: bool, flags: int = 0) -> None:
        with _open_drive(drive) as device:
            if flags & libc.MS_RDONLY:  # A restore with memory will be given the original, so not a byte may change.
                fcntl.ioctl(device, _BLKROSET, struct.pack("i", 1))
        if check:  # It frees the files that were deleted but still open when the disk was saved.
            _run(self._e2fsck, "e2fsck", "-fp", drive["device"])
        _mount(drive["device"], target, "ext4", flags, "noinit_itable")

    def _mount_volume(self, volume: Message) -> None:
        data, is_read_only = f"{_VOLUME}/data", volume["read_only"]
        path = os.path.realpath(volume["path"])
        if path == "/" or any(f"{path}/".startswith(f"{folder}/") for folder in _SYSTEM):
            raise OSError(errno.EBUSY, f"it leads to {path}, which the sandbox needs for itself")
        flags = libc.MS_NOSUID | libc.MS_NODEV | (libc.MS_RDONLY if is_read_only else 0)
        self._mount_disk(volume, _VOLUME, check=not is_read_only, flags=flags)
        try:
            if not (is_read_only or os.path.lexists(data)):
                os.mkdir(data)
                os.chmod(data, 0o1777)
            if os.path.lexists(data):
                _mount(data, path, flags=libc.MS_BIND)
            else:  # Nobody has written to it yet.
                _mount("empty", path, "tmpfs", flags, "mode=1777")
        finally:
            libc.call("umount2", _VOLUME.encode(), libc.MNT_DETACH)
            os.rmdir(_VOLUME)


def _mount_layers(drive: Message) -> list[str]:
    """Each is made a partition, which unlike a loop device costs a read nothing."""
    folders = []
    with _open_drive(drive) as device:
        for number, layer in enumerate(drive["layers"], 1):
            length = -(-layer["size"] // _SECTOR_BYTES) * _SECTOR_BYTES
            partition = bytearray(struct.pack("qqi132x", layer["offset"], length, number))
            request = struct.pack("iiiP", _BLKPG_ADD_PARTITION, 0, len(partition), libc.address_of(partition))
            fcntl.ioctl(device, _BLKPG, request)
            folders.append(f"/layers/{number}")
            _mount(f"{drive['device']}{number}", folders[-1], layer["format"], libc.MS_RDONLY)
    return folders


def _open_drive(drive: Message) -> FileIO:
    """The kernel learns of its new size in its own time."""
    device, deadline = FileIO(drive["device"]), time.monotonic() + _GROWS_WITHIN_S
    while device.seek(0, os.SEEK_END) < drive["size"] // _SECTOR_BYTES * _SECTOR_BYTES:
        if time.monotonic() > deadline:
            raise Refusal("invalid_request", f"{drive['device']} stays empty")
        time.sleep(0.001)
    return device


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    if not os.path.isdir(target):
        os.makedirs(target)
    libc.mount(source, target, kind, flags, options)


def _run(program: int, *argv: str) -> int:
    return os.waitpid(os.posix_spawn(f"/proc/self/fd/{program}", argv, {"PATH": "/bin"}), 0)[1]
