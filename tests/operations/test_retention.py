"""Redis's memory comes back, also once it has run out."""

import json
from types import SimpleNamespace

import pytest
import redis

from sandfarm_core.records import ProblemSet, Shape, Span, TaskOrder, Template
from sandfarm_core.redis.actions import LuaError
from sandfarm_core.states import TaskKind
from sandfarm_scheduler.service import _Scheduler
from tests.jobs import test_queue as jobs
from tests.support.simulation import forget_ended
from tests.tenants.test_quotas import running


def test_a_full_redis_still_hears_hosts_and_forgets_what_has_ended(world):
    world.heartbeat()
    ended, stalled = running(world), world.submit()
    world.delete(ended)
    world.lapse_lease(stalled.operation_id)
    world.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(redis.OutOfMemoryError):
            world.redis.set("other", "")

        world.heartbeat("new")
        assert world.upkeep.survey().is_leader
        world.upkeep.redispatch_stalled()
        forget_ended(world.upkeep, retention_s=0)
    finally:
        world.redis.config_set("maxmemory", 0)

    assert world.store.hosts.get("new")
    assert world.store.sandboxes.get_many([ended.id]) == [None]


def test_a_drain_that_a_full_redis_refuses_holds_up_neither_expiry_nor_retention(world):
    world.heartbeat()
    ended, _, overdue = running(world), running(world), running(world)
    world.delete(ended)
    world.redis.zadd("sf:ended", {f"sandbox:{ended.id}": 0}, xx=True)
    world.redis.zadd("sf:deadlines", {overdue.id: 0})
    world.store.hosts.set_draining("host", True)
    for_one_round = SimpleNamespace(is_set=iter([False, True]).__next__)
    world.redis.config_set("maxmemory", 1)
    try:
        _Scheduler(world.settings).run_while_connected(for_one_round)
    finally:
        world.redis.config_set("maxmemory", 0)

    assert world.now(overdue).end_reason == "expired"
    assert world.store.sandboxes.get_many([ended.id]) == [None]


def test_a_projects_events_go_with_its_records(world):
    for job in jobs.submit(world, 3):
        world.store.tasks.cancel_job("p", job.id)
    last = world.store.events.latest_seq("p")
    (waiting,) = jobs.submit(world)

    forget_ended(world.upkeep, retention_s=0)

    # The last forgotten one stays, so that a reader from before it is told of the gap at once.
    assert [event.seq for event in world.store.events.of_project("p", 0)] == [last, waiting.seq]


def submit_evaluation(world):
    """Returns its problems."""
    problems = world.store.problem_sets.add_if_absent("p", ProblemSet(id="set", folder="problem-sets/one", problems=1))
    fields = {"template": Template(name="base", release="r"), "shape": Shape(1, 256, 1024), "input": Span("a/b", 0, 1)}
    shard = TaskOrder(id="evs0", kind=TaskKind.SHARD, priority=0, labels={}, evaluation_id="ev", samples=1, **fields)
    record = {"id": "ev", "project": "p", "template": "base", "options": "{}", "labels": {}, "samples": 1}
    world.placement.submit_evaluation(record | {"problem_set": problems}, [shard], None)
    return problems


def test_a_problem_set_is_kept_while_an_evaluation_waits_for_it(world):
    problems = submit_evaluation(world)

    def garbage_a_day_later():
        world.redis.zadd("sf:problem-sets", {"sf:project:p:problem-set:set": 0}, xx=True)
        forget_ended(world.upkeep, retention_s=3600)
        return world.store.garbage.some()

    assert garbage_a_day_later() == []
    world.store.evaluations.cancel("p", "ev")
    assert garbage_a_day_later() == [problems.folder]


def test_an_evaluation_is_kept_for_thirty_days(world):
    problems = submit_evaluation(world)
    world.store.evaluations.cancel("p", "ev")

    def garbage_after(days):
        then = world.store.database.now() - days * 24 * 3600 * 1000
        stored = json.loads(world.redis.get("sf:evaluation:ev"))
        world.redis.set("sf:evaluation:ev", json.dumps(stored | {"ended_at": then}))
        world.redis.zadd("sf:ended", {"evaluation:ev": then})
        world.redis.zadd("sf:problem-sets", {"sf:project:p:problem-set:set": then})
        forget_ended(world.upkeep, world.settings.retention_s, world.settings.evaluation_retention_s)
        return sorted(world.store.garbage.some())

    assert garbage_after(days=29) == []
    assert garbage_after(days=31) == ["evaluations/ev", problems.folder]


def test_a_damaged_record_is_reported_and_keeps_no_other_from_being_forgotten(world):
    world.heartbeat()
    damaged, whole = running(world), running(world)
    for sandbox in (damaged, whole):
        world.delete(sandbox)
    world.redis.set(f"sf:sandbox:{damaged.id}", "{")

    with pytest.raises(LuaError, match=r"records\.lua"):
        forget_ended(world.upkeep, retention_s=0)

    assert world.redis.zrange("sf:ended", 0, -1) == [f"sandbox:{damaged.id}".encode()]
    assert not forget_ended(world.upkeep, retention_s=0)  # It has been put off.
    world.redis.delete(f"sf:sandbox:{damaged.id}")
