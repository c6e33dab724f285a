"""What an operator does to a Firecracker host, on the lab's real kernel. It has a lab of its own, which it changes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sandfarm_core.storage.objects import open_object_store
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.images import debian
from sandfarm_workers.machines.kernel import kernel_recipe
from sandfarm_workers.machines.tools import tools_recipe
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from sandfarm_workers.templates.builtin.recipes import base_recipe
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


def build_for_the_lab(fleet, edition):
    """It cannot download packages. `base` is only copied, since `templates/test_updates.py` builds one."""
    artifacts = Artifacts(ChunkStore(open_object_store(fleet.settings), Cache(fleet.folder / "builder/cache")), print)
    artifacts.stored(tools_recipe(artifacts, "", artifacts.get(kernel_recipe("").of_edition(edition)), edition))
    image = artifacts.get(base_recipe("")).folder / debian.IMAGE
    artifacts.stored(replace(base_recipe("").of_edition(edition), build=lambda result, _: shutil.copy(image, result)))


def test_new_microvms_get_a_new_kernel_and_saved_memory_still_wakes(host):
    client, identify = host.client, "stat -c %Y /.sandfarm/modules/modprobe"  # It is written with the kernel.
    old = client.create(lifetime=1800)
    first_kernel = int(old.run(f"setsid sleep 9999 > /dev/null 2>&1 & {identify}").stdout)
    old.suspend()
    (kind,) = client.fleet.host_kinds()
    assert (kind.kernel, kind.hosts, kind.suspended) == (host.worker.shell("uname -r"), 1, 1)
    build_for_the_lab(host, "next")

    host.redis.client.hset("sf:built-in", "wanted", "next")
    eventually(lambda: not client.fleet.built_in().is_building, within_s=600)
    eventually(lambda: not client.fleet.built_in().hosts_behind, within_s=300)

    status = client.fleet.built_in()
    assert (status.edition, [part.name for part in status.parts]) == ("next", ["base", "kernel", "tools"])
    with client.create() as new:
        assert int(new.run(identify).stdout) > first_kernel
    assert old.run(f"pgrep -c sleep; {identify}").stdout.split() == ["1", str(first_kernel)]
    old.suspend(memory=False)
    assert int(old.run(identify).stdout) > first_kernel
