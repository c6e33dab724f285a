"""`sandfarm up` and `sandfarm down`, also from an installation outside the checkout."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from sandfarm_core.settings import Settings
from sandfarm_workers.host.machine import HostFolder
from tests.support.disks import filled, small_disk
from tests.support.fleet import leftovers, read_or_empty
from tests.support.processes import ROOT, SANDFARM, clean_environment, eventually


def parent_of(pid):
    fields = read_or_empty(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
    return int(fields[1]) if fields else None


def pid_of(sandfarm, words):
    """A child that has yet to start its program has the same arguments."""
    found = [pid for pid, line in sandfarm.processes().items() if words in line]
    return next(pid for pid in found if parent_of(pid) not in (None, *found))


class Embedded:
    def __init__(self, folder, objects):
        self.folder, self.program = folder, SANDFARM
        # Long, and with characters that mount options and socket addresses dislike.
        self.state = folder / ("state, of: a farm " + "x" * 80)
        self.host = HostFolder(Settings(state_dir=str(self.state)))
        self.env = clean_environment(SANDFARM_STATE_DIR=self.state, SANDFARM_OBJECT_STORE=objects)

    def __call__(self, *arguments, check=True):
        options = {"env": self.env, "cwd": self.folder, "stdin": subprocess.DEVNULL, "timeout": 800}
        done = subprocess.run([*self.program, *arguments], capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stderr
        return done

    def up(self, backend="container"):
        return self("up", "--detach", "--port", "0", "--backend", backend)

    def processes(self):
        """Those that have the state folder in their environment, their arguments or their working folder."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            described = read_or_empty(process / "environ") + read_or_empty(process / "cmdline")
            with suppress(OSError):
                described += os.readlink(process / "cwd")
            if str(self.state) in described:
                found[int(process.name)] = read_or_empty(process / "cmdline")
        return found

    def traces(self):
        cgroups = [
            *Path("/sys/fs/cgroup").glob(self.host.cgroup.name),
            *Path("/sys/fs/cgroup").glob(f"*/{self.host.cgroup.name}"),
        ]
        mounts = [line for line in Path("/proc/self/mountinfo").read_text().splitlines() if str(self.folder) in line]
        return [*self.processes().values(), *leftovers(self.host), *cgroups, *mounts]


@pytest.fixture
def sandfarm(workspace, folder_store):
    embedded = Embedded(workspace("embedded"), folder_store)
    yield embedded
    embedded.program = SANDFARM
    embedded("down", "--discard")


def test_down_leaves_nothing_running_and_up_finds_the_sandboxes_again_unless_they_were_discarded(sandfarm):
    assert "share this machine's kernel" in sandfarm.up().stderr
    variables = sandfarm("env", "--json").stdout
    through_e2b = [sys.executable, "-c", "from e2b import Sandbox; print(Sandbox.create().sandbox_id)"]
    assert json.loads(variables)["E2B_API_URL"].startswith("http://127.0.0.1:")
    sandbox_id = subprocess.check_output(through_e2b, env=sandfarm.env | json.loads(variables), text=True).strip()
    sandfarm("sandbox", "exec", sandbox_id, "--", "echo kept > note; sleep 600 &")
    traces = " ".join(map(str, sandfarm.traces()))
    assert all(kind in traces for kind in ("redis-server", "gunicorn", "/sys/fs/cgroup/", "/sys/block/loop", "nsfs"))
    assert stat.S_IMODE(sandfarm.state.stat().st_mode) & 0o067 == 0
    assert "already running" in sandfarm("up", "--detach").stderr

    sandfarm("down")

    assert sandfarm.traces() == []
    assert "sandfarm up" in sandfarm("env", check=False).stderr
    sandfarm.up()
    assert json.loads(variables)["SANDFARM_API_KEY"] in sandfarm("env").stdout
    assert sandfarm("sandbox", "exec", sandbox_id, "--", "cat", "note").stdout == "kept\n"

    sandfarm("down", "--discard")

    assert sandfarm.traces() == []
    sandfarm.up()
    assert "the farm was shut down" in sandfarm("sandbox", "get", sandbox_id).stdout


@pytest.mark.full
def test_a_sandbox_that_down_cannot_suspend_runs_on_for_the_next_start(sandfarm):
    objects = sandfarm.folder / "objects"
    subprocess.run(["cp", "-al", sandfarm.env["SANDFARM_OBJECT_STORE"], objects], check=True)
    shutil.rmtree(objects / "saved", ignore_errors=True)
    (objects / "saved").touch()  # in the way of every save
    sandfarm.env["SANDFARM_OBJECT_STORE"] = str(objects)
    sandfarm.up()
    sandbox_id = sandfarm("sandbox", "create").stdout.strip()
    sandfarm("sandbox", "exec", sandbox_id, "--", "sleep 600 > /dev/null 2>&1 &")

    refused = sandfarm("down", check=False)

    assert (refused.returncode, "--discard" in refused.stderr) == (1, True)
    sandfarm.up()
    assert sandfarm("sandbox", "exec", sandbox_id, "--", "pgrep", "-c", "sleep").stdout == "1\n"


@pytest.mark.full
def test_the_farm_waits_out_a_full_disk(sandfarm):
    with small_disk(sandfarm.state, 4096) as disk:
        try:
            sandfarm.up()
            farm = json.loads((disk / "connection.json").read_text())
            headers = {"Authorization": f"Bearer {farm['api_key']}"}
            sandbox_id = sandfarm("sandbox", "create").stdout.strip()
            digest = sandfarm("sandbox", "exec", sandbox_id, "--", "head -c 9M /dev/urandom | tee data | md5sum").stdout

            with filled(disk) as fill:
                for second in range(12):
                    time.sleep(1)
                    fill()
                    if second == 2:  # which the supervisor would like to mention
                        os.kill(pid_of(sandfarm, "serve\0scheduler"), signal.SIGKILL)
                refused = httpx.post(f"{farm['url']}/v1/sandboxes", json={}, headers=headers, trust_env=False)
                stats = httpx.get(f"{farm['url']}/v1/stats", headers=headers, trust_env=False)
            assert "Redis cannot write to its disk" in refused.text
            assert stats.json()["sandboxes"]["running"] + stats.json()["sandboxes"]["paused"] == 1

            assert sandfarm("sandbox", "exec", sandbox_id, "--", "true")
            sandfarm("sandbox", "suspend", sandbox_id)
            assert sandfarm("sandbox", "exec", sandbox_id, "--", "md5sum < data").stdout == digest
            assert "the farm waits for room" in (disk / "logs/farm.log").read_text()
        finally:
            sandfarm("down", "--discard")


@pytest.mark.full
def test_a_role_that_dies_is_started_again_and_down_cleans_up_after_a_killed_supervisor(sandfarm):
    sandfarm.up()
    sandbox_id = sandfarm("sandbox", "create").stdout.strip()

    os.kill(pid_of(sandfarm, "serve\0worker"), signal.SIGKILL)
    eventually(lambda: (sandfarm.state / "logs/worker.log").read_text().count("worker ready") == 2)
    assert sandfarm("sandbox", "exec", sandbox_id, "--", "echo alive | tee note").stdout == "alive\n"

    os.kill(pid_of(sandfarm, "up\0--detach"), signal.SIGKILL)
    sandfarm("down")

    assert sandfarm.traces() == []
    sandfarm.up()
    assert sandfarm("sandbox", "exec", sandbox_id, "--", "cat", "note").stdout == "alive\n"


@pytest.mark.full
def test_in_the_foreground_ctrl_c_takes_the_farm_down(sandfarm):
    argv = [*SANDFARM, "up", "--port", "0", "--backend", "container"]
    with subprocess.Popen(argv, env=sandfarm.env, stderr=subprocess.PIPE, text=True) as farm:
        assert any("the farm is ready" in line for line in farm.stderr)
        farm.send_signal(signal.SIGINT)

        assert farm.wait(120) == 0
    assert sandfarm.traces() == []


@pytest.mark.full
def test_a_host_with_only_cgroup_v1_works(sandfarm):
    if not os.path.ismount("/sys/fs/cgroup/unified"):
        pytest.skip("only a hybrid host can pass for one with cgroup v1 alone")
    script = """
        umount /sys/fs/cgroup/unified
        "$@" up --detach --port 0 --backend container
        id=$("$@" sandbox create)
        "$@" sandbox exec $id --timeout 1 -- 'setsid sleep 600 & wait' || echo $?
        "$@" sandbox exec $id -- pgrep -c sleep || "$@" down
    """
    sandfarm.program = ["unshare", "--mount", "sh", "-ec", script, "sh", *SANDFARM]

    assert sandfarm().stdout == "124\n0\n"
    assert sandfarm.traces() == []


def test_what_keeps_a_farm_from_starting_is_said_plainly(sandfarm):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = sandfarm("up", "--port", str(taken.getsockname()[1]), "--backend", "container", check=False)
    sandfarm.env["SANDFARM_OBJECT_STORE"] = "ftp://somewhere"
    misconfigured = sandfarm("up", "--detach", "--port", "0", "--backend", "container", check=False)

    assert (busy.returncode, misconfigured.returncode) == (1, 1)
    assert "choose one with --port" in busy.stderr
    assert "SANDFARM_OBJECT_STORE='ftp://somewhere'" in misconfigured.stderr
    assert "Traceback" not in busy.stderr + misconfigured.stderr
    assert sandfarm.traces() == []


def test_doctor_passes_on_a_machine_that_runs_these_tests(sandfarm):
    report = json.loads(sandfarm("doctor", "--backend", "container", "--json").stdout)

    assert {check["subject"]: check["problem"] for check in report["checks"]}["cgroups"] is None


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.full
def test_an_installation_outside_the_checkout_runs_a_farm(sandfarm, source):
    venv = sandfarm.folder / "venv"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", sandfarm.folder, ROOT], check=True)
    package = next(sandfarm.folder.glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}"
    subprocess.run([*pip, "--python", venv / "bin/python", "install", package], check=True)
    sandfarm.program = [venv / "bin/sandfarm"]

    sandfarm("up", "--detach", "--port", "0")

    assert sandfarm("run", "--", "echo", "hi").stdout == "hi\n"


@pytest.mark.full
def test_the_embedded_lab_runs_microvms_and_leaves_nothing(sandfarm, prebuilt):
    sandfarm.env["SANDFARM_OBJECT_STORE"] = str(prebuilt(for_lab=True))
    sandfarm.up("lab")

    assert sandfarm("run", "--isolation", "microvm", "--", "uname", "-r").stdout.endswith("-cloud-amd64\n")
    sandbox_id = sandfarm("sandbox", "create").stdout.strip()
    sandfarm("sandbox", "exec", sandbox_id, "--", "sleep 6000 > /dev/null 2>&1 &")
    sandfarm("down")
    assert sandfarm.traces() == []
    sandfarm.up("lab")
    assert sandfarm("sandbox", "exec", sandbox_id, "--", "pgrep", "-c", "sleep").stdout == "1\n"
