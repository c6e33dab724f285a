"""What an operator does to a Firecracker host, on the lab's real kernel. It has a lab of its own, which it changes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fleet import Fleet, machine_of
from tests.support.processes import eventually

pytestmark = pytest.mark.full

SANDFARM = "python3 -m sandfarm_cli"
AS_IT_COMES = """
mount --options-mode ignore -o remount,nsdelegate /sys/fs/cgroup; echo 1 > /sys/kernel/mm/ksm/run
head -c 8M /dev/zero > /var/swap; chmod 600 /var/swap; mkswap -q /var/swap; swapon /var/swap
"""
SETTINGS = "cd /sys/module/kvm/parameters; cat nx_huge_pages min_timer_period_us; grep cgroup2 /proc/mounts; swapon"


@pytest.fixture(scope="module")
def host(workspace, prebuilt):
    settings = {"object_store": prebuilt(for_lab=True), "host_timeout_s": 300, "pool_size": 0}
    with Fleet(workspace("production"), **settings) as fleet:
        fleet.worker = fleet.start().add_worker("emulated", "lab", host_memory_mib=3072)
        yield fleet


def test_tuning_leaves_doctor_nothing_to_advise(host):
    shell = host.worker.shell
    shell(AS_IT_COMES)

    tuned = shell(f"{SANDFARM} tune 2>&1; echo $?")

    assert tuned.splitlines() == [
        *(f"set   {name}" for name in ("favordynmods", "nx_huge_pages", "ksm", "timer_period", "swap")),
        "0",
    ]
    nx_huge_pages, period_us, cgroups = shell(SETTINGS).splitlines()
    assert (nx_huge_pages, period_us) == ("never", "500")
    assert "nsdelegate,favordynmods" in cgroups
    assert '"advice": []' in shell(f"{SANDFARM} doctor --production --json 2>&1")


def test_each_microvm_pays_for_its_own_timer_thread(host):
    shell = host.worker.shell
    with ThreadPoolExecutor() as pool:
        sandboxes = list(pool.map(lambda _: host.client.create(lifetime=1800), range(3)))
    sandboxes[0].suspend()
    sandboxes[0].wake()

    cgroups = [f"/sys/fs/cgroup/sandfarm-*/{machine_of(host.worker, each).name}" for each in sandboxes]
    names = [shell(f"ps -o comm= -p $(paste -sd, {cgroup}/cgroup.procs) | sort").split() for cgroup in cgroups]
    for sandbox in sandboxes:
        sandbox.delete()

    assert names == [["firecracker", "kvm-pit/1"]] * 3
    eventually(lambda: not shell(f"ls -d {' '.join(cgroups)}; pgrep kvm-pit"), within_s=60)
