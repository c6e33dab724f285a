"""The system calls that Python 3.11 lacks, their common sequences, and two ways around limits of the kernel."""

import ctypes
import errno
import fcntl
import os
import select
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

CLONE_FS, CLONE_NEWNS, CLONE_NEWNET = 0x200, 0x20000, 0x40000000
OWN_NETWORK = "/proc/thread-self/ns/net"
MS_RDONLY, MS_NODEV, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 4, 32, 1 << 12, 1 << 14, 1 << 18
NOBODY = 65534
MAX_LINKS_FOLLOWED = 40  # in one path
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_PR_SET_PDEATHSIG, _PR_SET_KEEPCAPS, _PR_SET_NO_NEW_PRIVS = 1, 8, 38
_CAPABILITY_VERSION, _CAP_SETUID = 0x20080522, 7
_PUNCH_HOLE_AND_KEEP_SIZE = 3
_FITRIM = 0xC0185879

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")


def unshare(flags: int) -> None:
    _check(_libc.unshare(flags), "unshare")


def setns(fd: int) -> None:
    _check(_libc.setns(fd, 0), "setns")


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode()
    _check(_libc.mount(*arguments), f"mounting {target}")


def bind(source: str | Path, target: Path, flags: int) -> None:
    """Show a file or a folder at a new path. The kernel heeds `flags` only in a second call."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if os.path.isdir(source):
        target.mkdir()
    else:
        target.touch()
    mount(source, target, flags=MS_BIND)
    mount("", target, flags=MS_BIND | MS_REMOUNT | flags)


def enter_private_mounts() -> None:
    unshare(CLONE_NEWNS)
    mount("", "/", flags=MS_REC | MS_PRIVATE)


def unmount(target: Path) -> None:
    _check(_libc.umount2(os.fsencode(target), _MNT_DETACH | _UMOUNT_NOFOLLOW), f"unmounting {target}")


def replace_root(root: Path) -> None:
    """For every process of this mount namespace, which loses all other mounts."""
    os.chdir(root)
    _check(_libc.pivot_root(b".", b"."), "pivot_root")
    unmount(Path())


def sync_file_system(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _check(_libc.syncfs(fd), "syncfs")
    finally:
        os.close(fd)


def trim_file_system(folder: Path) -> None:
    """Turn its free blocks into holes in the file behind it, where that file's own file system can."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    with suppress(OSError):
        fcntl.ioctl(fd, _FITRIM, bytearray(struct.pack("=QQQ", 0, 2**64 - 1, 0)))
    os.close(fd)


def next_data(fd: int, offset: int) -> int | None:
    """Where a sparse file's data goes on, at or after `offset`. None if only a hole is left."""
    try:
        return os.lseek(fd, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno == errno.ENXIO:
            return None
        raise


def punch_hole(fd: int, offset: int, length: int) -> None:
    _check(_libc.fallocate(fd, _PUNCH_HOLE_AND_KEEP_SIZE, ctypes.c_int64(offset), ctypes.c_int64(length)), "fallocate")


def write_setting(path: str | Path, value: object) -> None:
    """To a file of the kernel's. A machine's start writes dozens, and `write_text` takes several times as long."""
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


def ends_within(pid: int, timeout_s: float) -> bool:
    try:
        handle = os.pidfd_open(pid)
    except OSError as error:
        if error.errno in (errno.ESRCH, errno.EINVAL):  # Some kernels give the second if it is reaped meanwhile.
            return True
        raise
    try:
        ended = select.poll()
        ended.register(handle, select.POLLIN)
        return bool(ended.poll(max(0, timeout_s) * 1000))
    finally:
        os.close(handle)


def signal_when_parent_ends(number: int) -> None:
    _check(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number), 0, 0, 0), "prctl")


def forbid_new_privileges() -> None:
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))), "prctl")


def confine(root: str, uid: int, *, reads_as_root: bool = False) -> None:
    """Give up, for good, all files but those in `root` and all privileges.

    A process with one thread can go on counting as the owner of root's files, which must then be mounted read-only.
    """
    os.chroot(root)
    os.chdir("/")
    os.setgroups([])
    os.setgid(uid)
    _check(_libc.prctl(_PR_SET_KEEPCAPS, *map(ctypes.c_ulong, (reads_as_root, 0, 0, 0))), "prctl")
    os.setuid(uid)
    if reads_as_root:
        _keep_capabilities(1 << _CAP_SETUID)
        _libc.setfsuid(0)
        _keep_capabilities(0)
    forbid_new_privileges()


def _keep_capabilities(mask: int) -> None:
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION, 0))
    _check(_libc.capset(header, struct.pack("=6I", mask, mask, 0, 0, 0, 0)), "capset")


def in_disposable_thread(work: Callable[[], T]) -> T:
    """Run `work`, which may change namespaces, in a thread that ends with it.

    Namespaces belong to a thread, and programs inherit those of the thread that starts them.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="namespaces", daemon=True).start()
    return outcome.result()


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Another name for `path` that fits the 107 bytes of a Unix socket address."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
