import subprocess
import sys

import pytest

from sandfarm_workers.host import cgroups

KILL_FROM_A_CONTAINER = """
import pathlib, sys
from sandfarm_workers.host import cgroups
cgroups.ROOT = pathlib.Path(sys.argv[1])
cgroups.is_v2 = lambda: True
cgroups.Cgroup(sys.argv[2], cgroups.ROOT).kill(30)
print("survived")
"""


@pytest.fixture
def unified(tmp_path):
    """The v2 hierarchy, which alone lists processes that the reader cannot see."""
    root = cgroups.unified_root() or tmp_path
    if root == tmp_path:
        subprocess.run(["mount", "-t", "cgroup2", "none", tmp_path], check=True)
    (folder := root / f"sandfarm-test-{tmp_path.stat().st_ino}").mkdir()
    yield folder
    folder.rmdir()
    if root == tmp_path:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_worker_survives_ending_a_process_outside_its_pid_namespace(unified):
    with subprocess.Popen(["sleep", "60"]) as outsider:
        (unified / "cgroup.procs").write_text(str(outsider.pid))
        # The shell is the namespace's init, which its own signals do not reach.
        inside = ["unshare", "--pid", "--fork", "setsid", "sh", "-c", '"$@"; true', "sh", sys.executable]

        done = subprocess.run([*inside, "-c", KILL_FROM_A_CONTAINER, unified.parent, unified.name], capture_output=True)

    assert (done.stdout, outsider.returncode) == (b"survived\n", -9), done.stderr
