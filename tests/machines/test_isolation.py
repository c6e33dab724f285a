"""What a sandbox cannot see or do, even as root."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandfarm import SandboxEnded
from sandfarm_workers.machines.namespace import GATEWAY, GUEST
from tests.support.fleet import machine_of
from tests.support.processes import eventually

CONNECT = """
import socket, sys
with socket.socket() as probe:
    probe.settimeout(float(sys.argv[3]))
    try:
        probe.connect((sys.argv[1], int(sys.argv[2])))
        print("connected")
    except OSError as error:
        print(type(error).__name__)
"""


def try_connecting(sandbox, host, port, timeout=2):
    return sandbox.run(["python3", "-c", CONNECT, host, str(port), str(timeout)], user="root").stdout.strip()


def test_the_isolation_level_is_reported_truthfully(farm, sandbox):
    boot_id = "/proc/sys/kernel/random/boot_id"
    kernels_own = sandbox.run(f"umount {boot_id}; cat {boot_id}", user="root")  # A container has its own on top.
    shares_kernel = kernels_own.stdout.strip() == farm.worker.shell(f"cat {boot_id}")

    assert sandbox.isolation == farm.isolation == ("container" if shares_kernel else "microvm")


def test_the_hosts_files_and_processes_are_out_of_sight(farm, sandbox):
    marker = f"marker-{os.urandom(8).hex()}"
    farm.worker.shell(f"touch {farm.worker.host_root}/{marker}")
    assert farm.worker.shell(f"find {farm.worker.host_root} -maxdepth 1 -name {marker}")

    search = (
        f"find / /proc/1/root/ /proc/1/cwd/ /.sandfarm -xdev -maxdepth 7 -path /usr -prune -o -name {marker} -print"
    )
    assert sandbox.run(search, user="root").stdout == ""
    assert sandbox.run(["test", "-e", str(farm.worker.host_root)], user="root").exit_code == 1
    programs = sandbox.run(["ps", "-N", "--ppid", "2", "-p", "2", "-o", "comm="], user="root").stdout.split()
    assert set(programs) <= {"ld.so", "ps"}


def test_no_credential_of_the_farm_enters_a_sandbox(farm, sandbox):
    seen = sandbox.run("cat /proc/cmdline /proc/[0-9]*/cmdline /proc/[0-9]*/environ", user="root").stdout

    assert sandbox.id in seen
    assert not [secret for secret in ("test-password", "sandfarm-test", farm.key, farm.signing_key) if secret in seen]


@pytest.mark.slow_in_the_lab("starts several microVMs")
def test_sandboxes_share_neither_files_nor_processes_nor_ports(farm, sandbox):
    sandbox.run("touch /tmp/mine /dev/shm/mine ~/mine; python3 -m http.server 8000 &")
    eventually(lambda: try_connecting(sandbox, GUEST, 8000) == "connected")

    with farm.client.create() as other:
        assert other.run("ls /tmp/mine /dev/shm/mine /home/user/mine", user="root").stdout == ""
        assert other.run(["pgrep", "-f", "http.server"], user="root").exit_code == 1
        assert try_connecting(other, GUEST, 8000) == "ConnectionRefusedError"


def test_redis_the_api_and_the_gateway_are_out_of_reach(farm, sandbox):
    for port in (farm.redis.port, farm.api_port, farm.worker.gateway_port):
        assert try_connecting(sandbox, "127.0.0.1", port) == "ConnectionRefusedError"
        assert try_connecting(sandbox, GATEWAY, port, timeout=30) == "ConnectionRefusedError"


def test_the_interface_works_and_its_firewall_refuses_everything(farm, sandbox):
    in_edge = f"nsenter --net={machine_of(farm.worker, sandbox)}/netns"
    links = json.loads(farm.worker.shell(f"{in_edge} ip -json link"))
    assert [link["ifname"] for link in links] == ["lo", "uplink"]
    assert farm.worker.shell(f"{in_edge} ip route show default") == ""

    def delivered():
        return int(farm.worker.shell(f"{in_edge} nstat --ignore --noupdate --zeros TcpInSegs").split()[-2])

    assert (try_connecting(sandbox, GATEWAY, 9, timeout=30), delivered()) == ("ConnectionRefusedError", 0)
    farm.worker.shell(f"{in_edge} nft delete table inet sandfarm")
    assert (try_connecting(sandbox, GATEWAY, 9, timeout=30), delivered()) == ("ConnectionRefusedError", 1)


def test_the_agents_code_cannot_be_changed(sandbox):
    result = sandbox.run("mount -o remount,bind,rw /.sandfarm; touch /.sandfarm/lib/mine", user="root")

    assert "not found" not in result.stderr
    assert "Read-only file system" in result.stderr


def test_namespaces_can_be_nested(sandbox):
    result = sandbox.run("unshare --pid --mount --ipc --net --fork --mount-proc sh -c 'echo $$'", user="root")

    assert (result.stdout, result.stderr) == ("1\n", "")


@pytest.mark.slow_in_the_lab("starts several microVMs")
def test_a_sandbox_is_never_used_twice(farm):
    seen = []
    for _ in range(3):
        with farm.client.create() as sandbox:
            seen.append(sandbox.run("echo visit >> /tmp/visits; cat /tmp/visits").stdout)

    assert seen == ["visit\n"] * 3


@pytest.mark.slow_in_the_lab("starts several microVMs")
def test_the_first_random_numbers_of_new_sandboxes_all_differ(farm):
    def first_numbers(_):
        with farm.client.create() as sandbox:
            program = "import os, random; print(os.urandom(8).hex(), random.random())"
            return sandbox.run(["python3", "-c", program]).stdout.split()

    with ThreadPoolExecutor(2) as pool:
        urandom, mersenne = zip(*pool.map(first_numbers, range(8)), strict=True)

    assert len(set(urandom)) == len(set(mersenne)) == 8


# Root may take the agent's end of a connection, and so stands in for an agent that was replaced.
SPEAK_FOR_THE_AGENT = """
import ctypes, os, sys, time
agent = os.pidfd_open(1)
time.sleep(0.5)
for name in os.listdir("/proc/1/fd"):
    try:
        if os.readlink(f"/proc/1/fd/{name}").startswith("socket:"):
            os.write(ctypes.CDLL(None).syscall(438, agent, int(name), 0), bytes.fromhex(sys.argv[1]))
    except OSError:
        pass
time.sleep(60)
"""
NONSENSE = {
    "garbage": b"\xff" * 64,
    "huge frame": b"\x04\xff\xff\xff\xff",
    "wrong types": b'\x04\0\0\0\x1f{"type":"exit","exit_code":"x"}',
}


@pytest.mark.parametrize("kind", NONSENSE)
def test_nonsense_from_a_guest_ends_that_sandbox_only(farm, sandbox, kind):
    with farm.client.create() as hostile:
        with pytest.raises(SandboxEnded) as ended:
            hostile.run(["python3", "-c", SPEAK_FOR_THE_AGENT, NONSENSE[kind].hex()], user="root")

        assert ended.value.reason == "guest_fault"
        eventually(lambda: hostile.refresh().state == "ended")
        assert machine_of(farm.worker, hostile) is None
    assert sandbox.run("echo fine").stdout == "fine\n"


def test_a_sandbox_that_dies_says_so(farm, sandbox):
    with sandbox.start("echo started; sleep 600") as command:
        next(iter(command))
        machine = machine_of(farm.worker, sandbox).name
        files = (
            f"/sys/fs/cgroup/sandfarm-*/{machine}/cgroup.procs /sys/fs/cgroup/pids/sandfarm-*/{machine}/cgroup.procs"
        )
        farm.worker.shell(f"kill -KILL $(cat {files} 2> /dev/null | sort -n | head -n 1)")

        with pytest.raises(SandboxEnded) as ended:
            command.wait()

    assert ended.value.reason == sandbox.refresh().end_reason == "crashed"


def test_a_sandbox_cannot_hide_from_its_delete_in_a_cgroup_of_its_own(farm, sandbox):
    hide = """
        cd /sys/fs/cgroup; for pid in $(cat commands/*/cgroup.threads); do echo $pid > cgroup.procs; done
        rmdir commands/*/ commands; mkdir hiding; echo 1 > hiding/cgroup.procs; echo $$ > hiding/cgroup.procs
        cat /proc/1/cgroup
    """
    assert "hiding" in sandbox.run(hide, user="root").stdout

    sandbox.delete()

    assert (sandbox.state, sandbox.info.end_reason) == ("ended", "deleted")
    assert machine_of(farm.worker, sandbox) is None


def test_a_sandbox_adds_nothing_to_the_hosts_mounts(farm, sandbox):
    machine = machine_of(farm.worker, sandbox)

    assert farm.worker.shell(f"grep -c {machine.name} /proc/self/mountinfo") == "0"
    assert "uplink" in farm.worker.shell(f"nsenter --net={machine}/netns ip -brief link")
