"""RUN's mounts. They last until the step's changes are exported, and leave no trace in those."""

import json
import os
import shutil
from contextlib import suppress
from typing import Any, BinaryIO

from sandfarm_guest.protocol import BUILD_FOLDER
from sandfarm_guest.system import libc

_STEP = f"{BUILD_FOLDER}/step"  # has what is bound for this step alone
_SECRETS, _TRACES = f"{_STEP}/secrets", f"{_STEP}/traces.json"


def mount(secrets: BinaryIO, mounts: list[dict[str, Any]]) -> None:
    values = json.load(secrets)
    os.makedirs(_SECRETS)
    libc.mount("secrets", _SECRETS, "tmpfs", libc.MS_NODEV)  # so that they reach no disk
    mounted, made, read_only = [_SECRETS], list[str](), []
    for number, each in enumerate(sorted(mounts, key=lambda each: each["target"])):
        source = f"{_SECRETS}/{number}" if each["kind"] == "secret" else each.get("source")
        if source and not os.path.lexists(source):
            _make_source(source, each, values.get(each["source"]))
        target = os.path.realpath(each["target"])
        made += _make_mount_point(target, is_folder=not source or os.path.isdir(source))
        if source:
            libc.mount(source, target, "", libc.MS_BIND)
        else:
            libc.mount("tmpfs", target, "tmpfs", libc.MS_NODEV, f"size={each['size']}" if each["size"] else "")
        mounted.append(target)
        read_only += [target] if each["read_only"] else []
    for target in read_only:  # only now, as one may hold another's mount point
        libc.mount("", target, "", libc.MS_REMOUNT | libc.MS_BIND | libc.MS_RDONLY | libc.MS_NODEV)
    with open(_TRACES, "w") as file:
        json.dump([mounted, made], file)


def unmount() -> None:
    if not os.path.exists(_TRACES):
        return
    with open(_TRACES) as file:
        mounted, made = json.load(file)
    for target in reversed(mounted):
        libc.checked("umount2", os.fsencode(target), libc.MNT_DETACH)
    for path in reversed(made):
        with suppress(OSError):  # The step has put something of its own beside a mount point.
            (os.rmdir if os.path.isdir(path) else os.unlink)(path)
    shutil.rmtree(_STEP)


def _make_source(path: str, mount: dict[str, Any], secret: str | None) -> None:
    if secret is None:
        os.makedirs(path)
    else:
        with open(path, "x") as file:
            file.write(secret)
    os.chown(path, mount["uid"], mount["gid"])
    os.chmod(path, mount["mode"])


def _make_mount_point(path: str, *, is_folder: bool) -> list[str]:
    """Returns what it made."""
    if os.path.lexists(path):
        return []
    made = _make_mount_point(os.path.dirname(path), is_folder=True)
    if is_folder:
        os.mkdir(path)
    else:
        open(path, "x").close()
    return [*made, path]
