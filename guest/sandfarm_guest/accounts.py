"""The sandbox's users. The files are read directly: the agent's libc cannot load the template's NSS modules."""

from __future__ import annotations

import os

from sandfarm_guest.errors import Refusal


class Account:
    """A user. As a context manager, it gives the agent that user's file permissions."""

    def __init__(self, name: str) -> None:
        entry = next((row for row in _rows("/etc/passwd", 7) if row[0] == name and row[3].isdecimal()), None)
        if entry is None and name != "root":
            raise Refusal("invalid_request", f"user: the sandbox has no user {name!r}")
        self.name = name
        self.uid, self.gid, self.home = (int(entry[2]), int(entry[3]), entry[5]) if entry else (0, 0, "/root")
        self.groups = [self.gid, *(int(row[2]) for row in _rows("/etc/group", 4) if name in row[3].split(","))]

    def resolve(self, path: str) -> str:
        """Take a relative path, or one that begins with `~`, from the home folder."""
        if path == "~" or path.startswith("~/"):
            path = path[1:].lstrip("/")
        return os.path.join(self.home, path) if path else self.home

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)

    def __enter__(self) -> None:
        os.setgroups(self.groups)
        os.setegid(self.gid)
        os.seteuid(self.uid)

    def __exit__(self, *_: object) -> None:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups([])


def _rows(path: str, columns: int) -> list[list[str]]:
    try:
        with open(path, errors="surrogateescape") as file:
            rows = [line.rstrip("\n").split(":") for line in file]
    except OSError:
        return []
    return [row for row in rows if len(row) == columns and row[2].isdecimal()]
