"""Keeps machines' network namespaces alive, with no mount in the host's table.

A namespace in which nothing runs lasts only while it is mounted. The jailer copies the host's mounts for each microVM,
and a worker's container takes its mounts with it when it ends. So they are made in the mount namespace of an idle
process that outlives workers. The kernel undoes such a mount when the file beneath it is removed.
"""

import os
import subprocess
import threading
from pathlib import Path

from sandfarm_workers.host import linux
from sandfarm_workers.host.cgroups import Cgroup

_MACHINES = "machines"  # in the keeper's root


class NamespaceKeeper:
    def __init__(self, machines: Path, cgroup: Cgroup, patience_s: float) -> None:
        self.cgroup = cgroup
        self._machines = machines
        self._patience_s = patience_s
        self._starting = threading.Lock()

    def keep_network(self, link: Path) -> None:
        """Keep the calling thread's network namespace while the folder of `link` exists, and lead `link` to it."""
        process, point = self._process(), link.with_suffix(".kept")
        point.touch()
        inside = Path(_MACHINES, point.relative_to(self._machines))

        def mount() -> None:
            linux.unshare(linux.CLONE_FS)  # A thread that shares its root with others cannot join a mount namespace.
            with (process / "ns/mnt").open() as mounts:
                linux.setns(mounts.fileno())
            linux.mount(linux.OWN_NETWORK, inside, flags=linux.MS_BIND)

        linux.in_disposable_thread(mount)
        link.symlink_to(process / "root" / inside)

    def _process(self) -> Path:
        with self._starting:
            found = (Path(f"/proc/{pid}") for pid in self.cgroup.pids())
            if ready := next(filter(self._sees_the_machines, found), None):
                return ready
            self.cgroup.kill(self._patience_s)  # one whose start was cut short, or whose folder has been replaced
            linux.in_disposable_thread(self._start)
            return Path(f"/proc/{self.cgroup.pids()[0]}")

    def _sees_the_machines(self, process: Path) -> bool:
        try:
            return self._machines.samefile(process / "root" / _MACHINES)
        except OSError:
            return False

    def _start(self) -> None:
        program = self._machines.with_name("sandfarm-keeper")  # By this name, `killall cat` does not end it.
        program.unlink(missing_ok=True)
        program.symlink_to("/bin/cat")
        linux.enter_private_mounts()
        linux.unshare(linux.CLONE_NEWNET)
        ends = os.pipe()  # It gets both, and so never reads to the end.
        with open(ends[0], "rb", 0) as reading, open(ends[1], "wb", 0) as writing:
            keeper = subprocess.Popen(
                ["cat"],
                executable=program,
                stdin=reading,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=ends[1:],
                env={},
                cwd="/",
                start_new_session=True,
            )
            self.cgroup.admit(keeper.pid)
            writing.write(b"\n")
        assert keeper.stdout
        with keeper.stdout:
            keeper.stdout.readline()  # It has loaded its libraries, and needs no file any more.
        self._leave_the_hosts_mounts()

    def _leave_the_hosts_mounts(self) -> None:
        """Or the keeper would hold every disk that is mounted now."""
        root = self._machines.parent / "keeper"
        root.mkdir(exist_ok=True)
        linux.mount("keeper", root, "tmpfs", options="size=64k,mode=700")
        linux.bind(self._machines, root / _MACHINES, flags=0)
        (root / "proc").mkdir()
        linux.mount("/proc", root / "proc", flags=linux.MS_BIND | linux.MS_REC)
        linux.replace_root(root)
