"""Calls the C library."""

import ctypes
import os

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_REMOUNT, MS_BIND, MS_MOVE, MNT_DETACH = 1, 2, 4, 32, 4096, 8192, 2

_library = ctypes.CDLL("libc.so.6", use_errno=True)


def address_of_function(name: str) -> int:
    return ctypes.cast(_library[name], ctypes.c_void_p).value or 0


def address_of(buffer: bytearray) -> int:
    """It holds while the buffer lives and keeps its size."""
    return ctypes.addressof(ctypes.c_ubyte.from_buffer(buffer))


def call(name: str, *arguments: int | bytes | bytearray | None) -> int:
    """A number is passed as C's `int`. The function may write into a `bytearray`."""
    passed = (ctypes.byref(ctypes.c_ubyte.from_buffer(it)) if isinstance(it, bytearray) else it for it in arguments)
    return int(getattr(_library, name)(*passed))


def checked(name: str, *arguments: int | bytes | bytearray | None) -> None:
    if call(name, *arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    try:
        checked("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())
    except OSError as error:
        raise OSError(error.errno, f"cannot mount {target}: {error.strerror}") from None
