"""What only some callers want to know about a file."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from sandfarm_guest.files import type_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandfarm_guest.protocol import Message

_MAX_ATTRIBUTE_BYTES = 8192  # twice what ext4 holds for one file


def attributes(path: str, namespace: str) -> dict[str, str]:
    """The extended attributes whose names begin with `namespace`, without that beginning."""
    found, size = {}, 0
    with suppress(OSError):  # The file may be gone, or its file system have none.
        for name in os.listxattr(path):
            if name.startswith(namespace):
                value = os.getxattr(path, name)
                size += len(os.fsencode(name)) + len(value)
                if size <= _MAX_ATTRIBUTE_BYTES:
                    found[name.removeprefix(namespace)] = value.decode(errors="replace")
    return found


def target(link: str) -> Message | None:
    """Where a chain of links ends, if it does."""
    try:
        path = os.path.realpath(link, strict=True)
        status = os.lstat(path)
    except (OSError, RecursionError):
        return None
    return {"path": path, "type": type_name(status), "mode": stat.S_IMODE(status.st_mode)}
