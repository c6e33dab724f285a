"""Loop devices, which show a file as a disk."""

import errno
import fcntl
import fnmatch
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_LOOP_CONFIGURE, _LOOP_CTL_GET_FREE, _LO_FLAGS_AUTOCLEAR = 0x4C0A, 0x4C82, 4
_LOOP_CONFIG = struct.Struct("=I56xI240x")  # the file's descriptor and the flags

_attaching = threading.Lock()


@contextmanager
def attached(image: Path, mode: str = "r+b") -> Iterator[str]:
    """Yields a device that lasts while this block or a mount holds it. `mount -o loop` inspects all the others."""
    with ExitStack() as held:
        with _attaching, open("/dev/loop-control", "rb", 0) as control, image.open(mode, 0) as file:
            while True:
                name = f"/dev/loop{fcntl.ioctl(control, _LOOP_CTL_GET_FREE)}"
                try:
                    device = held.enter_context(open(name, "r+b", 0))
                    fcntl.ioctl(device, _LOOP_CONFIGURE, _LOOP_CONFIG.pack(file.fileno(), _LO_FLAGS_AUTOCLEAR))
                    break
                except OSError as error:
                    if error.errno not in (errno.EBUSY, errno.ENXIO):  # Another process took it, or is giving it up.
                        raise
                    held.close()
        yield name


def backing_files(names: Iterable[str] | None = None) -> dict[Path, Path]:
    """Each attached loop device, of those named or of all, and the file behind it."""
    devices = {}
    for name in fnmatch.filter(os.listdir("/sys/block"), "loop*") if names is None else names:
        with suppress(OSError), open(f"/sys/block/{name}/loop/backing_file", "rb", 0) as file:  # if it is attached
            devices[Path("/dev", name)] = Path(os.fsdecode(file.read()[:-1]))
    return devices
