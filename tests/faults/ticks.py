"""A program that notes the time inside a sandbox. Its notes show which copy ran when, also once that is gone."""

import os
import secrets
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from tests.faults.cluster import PATIENCE_S
from tests.support.processes import eventually


class Ticker:
    def __init__(self, workers):
        self._workers, self._file = workers, f"dev/shm/ticks-{secrets.token_hex(4)}"
        self._copies = {}  # open files, which outlive their machines
        self.command = (
            f"exec 3> /{self._file}; while test -e /{self._file}; do echo $EPOCHREALTIME >&3; sleep 0.2; done"
        )

    def start_in(self, sandbox):
        sandbox.run(["setsid", "-f", "bash", "-c", self.command])

    def copies(self):
        """The times at which each has ticked, the first copy first."""
        for path in self._paths():
            with suppress(OSError):
                status = path.stat()
                if (status.st_dev, status.st_ino) not in self._copies:
                    self._copies[status.st_dev, status.st_ino] = os.open(path, os.O_RDONLY)
        texts = (os.pread(descriptor, 1 << 20, 0) for descriptor in self._copies.values())
        return sorted([float(line) for line in text.split(b"\n")[:-1]] for text in texts if b"\n" in text)

    def wait_until(self, condition):
        eventually(lambda: (copies := self.copies()) and condition(copies), PATIENCE_S)

    def finish(self):
        """Let the program end. Returns the ticks."""
        copies = self.copies()
        for path in self._paths():
            with suppress(OSError):
                path.unlink()
        while self._copies:
            os.close(self._copies.popitem()[1])
        return copies

    def _paths(self):
        machines = (machine for worker in self._workers for machine in worker.host.existing_machines())
        return [Path(f"/proc/{pid}/root/{self._file}") for machine in machines for pid in machine.cgroup.pids()]


def overlap_s(copies):
    """By how much a copy outlasted the start of the next. It is negative if none did."""
    return max(earlier[-1] - later[0] for earlier, later in pairwise(copies))


def longest_pause_s(ticks):
    return max(later - earlier for earlier, later in pairwise(ticks))
