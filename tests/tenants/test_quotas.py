"""Quotas, projects and keys, in the store."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis.stateful import invariant, run_state_machine_as_test

from sandfarm_core.errors import RequestError
from sandfarm_core.records import IdlePolicy
from sandfarm_core.states import OperationKind as Kind
from sandfarm_core.tenants.keys import generate_api_key
from sandfarm_core.tenants.projects import COUNTED
from tests.jobs import test_queue as jobs
from tests.sandboxes.test_state_machine import Lifecycle
from tests.support.simulation import forget_ended


def running(world, **options):
    sandbox = world.submit(memory_mib=256, **options)
    world.complete(world.claim(sandbox))
    return sandbox


def carry_out(world, sandbox, kind, **details):
    world.begin(sandbox, kind, **details)
    world.complete(world.claim(sandbox))


def refusal(action, *arguments, **options):
    with pytest.raises(RequestError) as caught:
        action(*arguments, **options)
    assert f"`{caught.value.details['quota']}`" in str(caught.value)
    return caught.value.code, caught.value.details["quota"]


def usage(world, project="p"):
    return {quota: used for quota, used in world.store.projects.get(project).usage.items() if used}


@pytest.mark.parametrize(("quota", "limit"), [("sandboxes", 5), ("cpus", 11), ("memory_mib", 5 * 256)])
def test_callers_at_once_get_exactly_what_a_quota_allows(world, quota, limit):
    world.heartbeat(cpus=64, memory_mib=65536)
    world.store.projects.create("p", {quota: limit})

    def create(_):
        with suppress(RequestError):
            return world.submit(cpus=2, memory_mib=256)

    with ThreadPoolExecutor(8) as pool:
        made = list(filter(None, pool.map(create, range(30))))

    assert len(made) == 5
    assert refusal(world.submit, cpus=2, memory_mib=256) == ("quota_exceeded", quota)
    assert world.submit("other", cpus=2).state == "starting"
    world.delete(made[0])
    assert create(None)


def test_a_projects_own_quota_comes_before_the_default(world):
    projects = world.store.projects
    projects.create("p", {})
    assert projects.update_defaults({"sandboxes": 0})["sandboxes"] == 0
    assert refusal(world.submit) == ("quota_exceeded", "sandboxes")

    assert projects.update("p", {"sandboxes": None}).own_quotas == ["sandboxes"]
    world.submit()
    assert projects.update("p", {"sandboxes": "default"}).quotas["sandboxes"] == 0
    assert projects.update_defaults({"sandboxes": "default"})["sandboxes"] is None


def test_forks_and_wakes_need_room_and_a_suspended_sandbox_gives_it_up(world):
    world.heartbeat()
    world.store.projects.create("p", {"sandboxes": 2, "suspended": 1, "snapshots": 1})
    first = running(world)
    assert refusal(world.begin, first, Kind.FORK_SANDBOX, count=2) == ("quota_exceeded", "sandboxes")
    carry_out(world, first, Kind.SNAPSHOT_SANDBOX, name="one")
    assert refusal(world.begin, first, Kind.SNAPSHOT_SANDBOX, name="two") == ("quota_exceeded", "snapshots")
    assert world.redis.hkeys("sf:project:p:snapshot-names") == [b"one"]

    second = running(world)
    world.begin(first, Kind.SUSPEND_SANDBOX)
    assert refusal(world.begin, second, Kind.SUSPEND_SANDBOX) == ("quota_exceeded", "suspended")
    world.complete(world.claim(first))
    third = running(world)
    assert refusal(world.begin, first, Kind.WAKE_SANDBOX) == ("quota_exceeded", "sandboxes")
    assert refusal(world.begin, first, Kind.ROLL_BACK_SANDBOX, snapshot="one") == ("quota_exceeded", "sandboxes")
    assert usage(world) == {"sandboxes": 2, "cpus": 2, "memory_mib": 512, "suspended": 1, "snapshots": 1}

    world.delete(third)
    carry_out(world, first, Kind.WAKE_SANDBOX)
    assert usage(world) == {"sandboxes": 2, "cpus": 2, "memory_mib": 512, "snapshots": 1}


def test_an_idle_sandbox_that_may_not_be_suspended_is_paused(world):
    world.heartbeat()
    world.store.projects.create("p", {"suspended": 1})
    sandboxes = [running(world, idle=IdlePolicy(1000, "suspend")) for _ in range(2)]
    world.redis.zadd("sf:idle", {sandbox.id: 0 for sandbox in sandboxes})

    world.upkeep.rest_idle()

    assert {world.now(sandbox).pending for sandbox in sandboxes} == {Kind.SUSPEND_SANDBOX, Kind.PAUSE_SANDBOX}


def test_the_queues_are_bounded_and_take_more_as_they_move(world):
    world.store.projects.create("p", {"queued_sandboxes": 2, "queued_jobs": 3})
    for _ in range(2):
        world.submit(memory_mib=256)
    jobs.submit(world, 2)

    assert refusal(world.submit) == ("queue_full", "queued_sandboxes")
    assert refusal(jobs.submit, world, 2) == ("queue_full", "queued_jobs")
    assert refusal(jobs.submit, world, 4) == ("quota_exceeded", "queued_jobs")  # Waiting would not help.
    assert usage(world)["queued_jobs"] == 2

    jobs.add_host(world, cpus=16)
    world.admit()
    assert world.submit().state == "starting"
    assert len(jobs.submit(world, 3)) == 3


def test_jobs_wait_for_their_projects_cpus_without_holding_up_another_project(world):
    jobs.add_host(world, cpus=16)
    world.store.projects.create("p", {"cpus": 3})
    running(world)
    jobs.submit(world, 5)
    jobs.submit(world, 5, project="other")

    placed = jobs.admit_all(world)

    assert Counter(task.project for task in placed) == {"p": 2, "other": 5}
    world.store.tasks.finish(next(task for task in placed if task.project == "p"), "{}")
    assert len(jobs.admit_all(world)) == 1
    world.store.hosts.remove("host", "it was lost")
    assert usage(world) == {"queued_jobs": 4}
    world.store.projects.update("p", {"memory_mib": 255})
    assert refusal(jobs.submit, world) == ("quota_exceeded", "memory_mib")


def test_near_its_memory_limit_redis_takes_no_new_work_and_all_else_goes_on(world):
    world.heartbeat()
    sandbox, (job,) = running(world), jobs.submit(world)
    world.redis.setrange("ballast", 40 << 20, "x")
    world.redis.config_set("maxmemory", int(world.redis.info("memory")["used_memory"] / 0.95))
    try:
        for work in (world.submit, lambda: jobs.submit(world), lambda: world.begin(sandbox, Kind.SNAPSHOT_SANDBOX)):
            with pytest.raises(RequestError, match="near its memory limit") as caught:
                work()
            assert caught.value.retryable
        world.heartbeat("new")
        world.delete(sandbox)
        assert world.now(sandbox).state == "ended"
        assert world.store.tasks.cancel_job("p", job.id).state == "canceled"
        assert world.store.hosts.get("new")

        world.redis.delete("ballast")
        assert world.submit().state == "starting"
    finally:
        world.redis.config_set("maxmemory", 0)


def test_an_operator_can_look_at_projects_and_revoke_keys_when_redis_is_full(world):
    key = world.store.api_keys.add(generate_api_key(), "p", "member")
    world.redis.config_set("maxmemory", 1)
    try:
        assert world.store.projects.names() == ["p"]  # as a backup does first
        world.store.api_keys.remove(key.id)
    finally:
        world.redis.config_set("maxmemory", 0)


def test_a_revoked_operator_key_does_not_return_with_the_next_start(world):
    keys, first, second = world.store.api_keys, generate_api_key(), generate_api_key()
    keys.add_operator_key(first)
    keys.add_operator_key(second)
    first_id, second_id = keys.find(first).id, keys.find(second).id

    keys.remove(first_id, by_secret=second)
    keys.add_operator_key(first)

    assert keys.find(first) is None
    with pytest.raises(RequestError, match="was revoked"):  # as a request that was already on its way
        keys.remove(second_id, by_secret=first)
    assert keys.find(second).role == "operator"


def test_after_retention_a_deleted_project_leaves_only_its_name_and_its_counter(world):
    world.store.projects.create("gone", {"cpus": 1})
    world.stop(world.submit("gone"))
    world.redis.zadd("sf:project:gone:build:all", {"bld_forgotten": 1})  # which only the next build would trim

    world.store.projects.delete("gone")
    forget_ended(world.upkeep, retention_s=0)

    assert world.redis.keys("sf:*:gone:*") == [b"sf:project:gone:seq"]
    with pytest.raises(RequestError, match="not used again"):
        world.store.api_keys.add(generate_api_key(), "gone", "member")


class LifecycleWithinQuotas(Lifecycle):
    def __init__(self, redis_server):
        super().__init__(redis_server)
        self.world.store.projects.create("a", {"suspended": 1, "snapshots": 2})
        self.world.store.projects.create("b", {})

    @invariant()
    def usage_is_what_the_records_say_and_within_the_quotas(self):
        for name in "ab":
            live = [each for each in map(self.world.now, self.made) if each.project == name and not each.ended_at]
            awake = [each for each in live if each.state != "suspended"]
            jobs = [job for job in self.open_jobs() if job.project == name]
            placed = [*awake, *(job for job in jobs if job.host)]
            project = self.world.store.projects.get(name)
            assert project.usage == {
                "sandboxes": len(awake),
                "cpus": sum(each.shape.cpus for each in placed),
                "memory_mib": sum(each.shape.memory_mib for each in placed),
                "suspended": sum(bool(each.saved) or each.pending is Kind.SUSPEND_SANDBOX for each in live),
                "snapshots": len(self.snapshots(name)),
                "queued_sandboxes": sum(each.state == "queued" for each in live),
                "volumes": sum(volume.project == name for volume in self.volumes()),
                "queued_jobs": sum(not job.host for job in jobs),
                "stored_mib": 0,
            }
            assert all(project.usage[quota] <= limit for quota in COUNTED if (limit := project.quotas[quota]))

    def teardown(self):
        self.world.redis.delete("sf:projects", "sf:project:a:quotas")
        super().teardown()


def test_no_order_of_calls_miscounts_or_exceeds_a_quota(redis_server):
    run_state_machine_as_test(
        lambda: LifecycleWithinQuotas(redis_server), settings=settings(max_examples=15, stateful_step_count=30)
    )
