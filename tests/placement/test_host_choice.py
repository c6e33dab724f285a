"""Which host is chosen: warm machines, cached templates, disk, and the limit on cold starts."""

import pytest

from bench.redis_work import work_during
from sandfarm_core.errors import RequestError
from sandfarm_core.records import Shape, Span, TaskOrder, Template, blueprint_name, new_id
from sandfarm_core.states import TaskKind
from tests.jobs import test_queue as tasks

BLUEPRINT = blueprint_name("r", Shape(1, 512, 1024))
LARGE = {"memory_mib": 8192, "cpus": 16}


def crowd(world):
    """More hosts than placement looks at."""
    for number in range(12):
        world.heartbeat(f"plain-{number}", **LARGE)


def test_a_warm_machine_is_preferred_and_is_promised_only_once(world):
    crowd(world)
    world.heartbeat("warm", warm={BLUEPRINT: 2}, **LARGE)

    assert world.submit(memory_mib=256).host != "warm"
    assert [world.submit().host == "warm" for _ in range(3)] == [True, True, False]


def test_a_cached_template_is_preferred_until_its_host_is_much_fuller(world):
    crowd(world)
    world.heartbeat("stocked", cached=["r"], **LARGE)

    assert world.submit(release="other").host != "stocked"
    assert [world.submit().host == "stocked" for _ in range(6)] == [True] * 5 + [False]


def test_what_a_host_no_longer_has_attracts_nothing_and_a_removed_host_leaves_no_key(world):
    world.heartbeat("plain", **LARGE)
    world.heartbeat("stocked", warm={BLUEPRINT: 2}, cached=["r"], **LARGE)
    world.heartbeat("stocked", warm={"other": 1}, cached=["other"], **LARGE)
    assert set(world.redis.keys("sf:warm:*") + world.redis.keys("sf:cached:*")) == {
        b"sf:warm:other",
        b"sf:cached:other",
    }

    for host in ("plain", "stocked"):
        world.store.hosts.remove(host, "it left")

    assert world.redis.keys() == [b"sf:hosts-revision"]


def test_tasks_prefer_warm_machines_too(world):
    crowd(world)
    world.heartbeat("warm", warm={blueprint_name("r", Shape(1, 256, 1024)): 1}, **LARGE)
    tasks.submit(world, 2)

    assert [task.host == "warm" for task in tasks.admit_all(world)] == [True, False]


def test_the_one_host_with_room_is_found_behind_emptier_ones(world):
    for number in range(12):
        world.heartbeat(f"small-{number}", memory_mib=512)
        world.heartbeat(f"narrow-{number}", memory_mib=65536, cpus=1)
    world.heartbeat("wide", memory_mib=4096)

    assert [world.submit(memory_mib=1024, cpus=2).host for _ in range(3)] == ["wide", "wide", None]


def test_sparse_disks_are_not_reserved_but_none_may_exceed_the_file_system(world):
    world.heartbeat(memory_mib=200 * 256, cpus=200, disk_mib=8000, disk_free_mib=1500, disk_floor_mib=1024)

    assert {world.submit(memory_mib=256, disk_mib=2048).host for _ in range(200)} == {"host"}
    with pytest.raises(RequestError, match=r"no host of this farm .* disk_mib=8192"):
        world.submit(disk_mib=8192)


def test_a_host_that_could_not_hold_a_full_disk_comes_last(world):
    disk = {"disk_mib": 8000, "disk_floor_mib": 1024}
    world.heartbeat("tight", disk_free_mib=1500, warm={BLUEPRINT: 9}, cached=["r"], **disk)
    world.heartbeat("wide", disk_free_mib=4000, **disk)

    assert [world.submit().host for _ in range(3)] == ["wide", "wide", "tight"]


def test_work_waits_while_free_space_is_below_the_floor(world):
    world.heartbeat(disk_mib=8000, disk_free_mib=1000, disk_floor_mib=1024)
    sandbox, _ = world.submit(), tasks.submit(world)
    assert (sandbox.state, tasks.admit_all(world), world.store.hosts.get("host").state) == ("queued", [], "low_disk")

    world.heartbeat(disk_mib=8000, disk_free_mib=1024, disk_floor_mib=1024)

    assert world.placement.admit_next().sandbox_id == sandbox.id


def test_cold_starts_take_turns_however_each_one_ends(world):
    world.heartbeat(max_cold_starts=2, **LARGE)
    made = [world.submit() for _ in range(7)]

    def placed():
        world.admit()
        return sum(world.now(sandbox).state != "queued" for sandbox in made)

    assert placed() == 2
    world.complete(world.claim(made[0]))
    assert placed() == 3
    world.delete(made[0])
    assert placed() == 3
    world.delete(made[1])
    assert placed() == 4
    world.redis.zadd("sf:host:host:cold-starts", {made[2].id: 0}, xx=True)  # It has taken very long.
    world.heartbeat(max_cold_starts=2, **LARGE)
    assert placed() == 5
    world.complete(world.claim(made[2]))
    assert (placed(), world.store.hosts.get("host").cold_starts) == (5, 2)


def test_the_limit_on_cold_starts_holds_up_neither_warm_creates_nor_tasks(world):
    world.heartbeat(max_cold_starts=1, warm={BLUEPRINT: 1}, **LARGE)
    world.submit(release="other"), world.submit(release="other"), world.submit("another project")
    tasks.submit(world)

    assert [operation.project for operation in iter(world.placement.admit_next, None)] == ["another project"]
    assert len(tasks.admit_all(world)) == 1


def test_builds_stay_with_the_first_releases_workers_while_there_are_any(world):
    def build():
        fields = {
            "template": Template(name="app", release="r"),
            "shape": Shape(1, 256, 1024),
            "input": Span("a/b", 0, 1),
        }
        world.placement.submit_build(
            "p", TaskOrder(id=new_id("build"), kind=TaskKind.BUILD, priority=0, labels={}, **fields)
        )
        return world.placement.admit_next_task().host

    world.heartbeat("new", memory_mib=8192, cpus=16)
    world.heartbeat("old", store_version=1)
    assert build() == "old"

    world.heartbeat("old", store_version=2)
    assert build() == "new"


def test_the_gateways_are_read_again_only_when_a_host_has_come_or_gone(world):
    hosts = world.store.hosts
    world.heartbeat("one")
    assert (len(hosts.gateways()), hosts.total_cpus()) == (1, 4)
    world.heartbeat("one"), world.submit()
    assert work_during(world.redis, hosts.gateways).commands == 1

    world.heartbeat("two", cpus=8)
    assert (len(hosts.gateways()), hosts.total_cpus()) == (2, 12)
    hosts.remove("one", "it was shut down")
    assert hosts.total_cpus() == 8
