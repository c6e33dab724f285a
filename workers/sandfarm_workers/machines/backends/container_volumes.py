"""Mounts a machine's volumes within a container's root, before anything runs there.

The kernel locks a mount that a user namespace inherits, so root in the container can neither remove one nor lift its
flags.
"""

import errno
import os
from pathlib import Path

from sandfarm_core.errors import HostError
from sandfarm_guest.protocol import TOOLS
from sandfarm_workers.host import linux
from sandfarm_workers.host.linux import MAX_LINKS_FOLLOWED
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.machines.backends.oci import STAGE
from sandfarm_workers.machines.backends.owners import FIRST_ID

_MS_NOSUID = 2
_COVERED = ("dev", "proc", "sys", TOOLS[1:])  # runc mounts on these later


def show_volumes(machine: Machine, root: Path) -> None:
    """In the container's own mount namespace."""
    for slot, mount in sorted(enumerate(machine.mounts), key=lambda pair: pair[1].path):  # the outer ones first
        whole, shown = STAGE / f"volume-{slot}", STAGE / f"volume-{slot}-data"
        whole.mkdir()
        with machine.loops.attached(machine.volume(slot)) as device:
            linux.mount(device, whole, "ext4", options="noinit_itable,nobarrier")
        if not (whole / "data").exists():
            _make_folder(whole / "data", 0o1777)
        linux.bind(whole / "data", shown, linux.MS_NODEV | _MS_NOSUID | (linux.MS_RDONLY if mount.is_read_only else 0))
        try:
            linux.mount(shown, _mount_point(root, mount.path), flags=linux.MS_BIND)  # It keeps those flags.
        except OSError as error:
            raise HostError(f"no volume can be mounted at {mount.path}: {error.strerror}") from None


def _mount_point(root: Path, path: str) -> Path:
    """Follow links as the container would. Nothing can change them meanwhile."""
    parts, pending, followed = list[str](), path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part in ("", ".", ".."):
            parts = parts[:-1] if part == ".." else parts
        elif (here := root.joinpath(*parts, part)).is_symlink():
            if (followed := followed + 1) > MAX_LINKS_FOLLOWED:
                raise OSError(errno.ELOOP, "its links form a loop")
            target = os.readlink(here)
            pending += target.split("/")[::-1]
            parts = [] if target.startswith("/") else parts
        else:
            if not here.exists():
                _make_folder(here, 0o755)
            parts.append(part)
    if not parts or parts[0] in _COVERED:
        raise OSError(errno.EBUSY, f"it leads to /{'/'.join(parts)}, which the sandbox needs for itself")
    return root.joinpath(*parts)


def _make_folder(path: Path, mode: int) -> None:
    path.mkdir()
    os.chown(path, FIRST_ID, FIRST_ID)
    path.chmod(mode)
