"""Counters, their history, and the search for operations."""

import json
from collections import Counter

import pytest

from sandfarm_core.fleet.stats import quantile_ms
from sandfarm_core.operations.search import OperationFilter
from sandfarm_core.states import OperationKind, OperationState
from tests.jobs.test_queue import add_host, lapse, start_next, submit
from tests.support.processes import eventually
from tests.support.simulation import forget_ended


def counts(world, name, project=None):
    return +Counter(world.store.stats.overview(project).counts[name])


def running(world, project="p"):
    sandbox = world.submit(project, memory_mib=256)
    world.complete(world.claim(sandbox))
    return sandbox


def test_each_project_is_counted_apart_and_totals_outlast_retention(world):
    world.heartbeat()
    running(world, "a")
    world.delete(running(world, "b"))
    forget_ended(world.upkeep, retention_s=0)

    assert counts(world, "sandbox") == {"running": 1, "ended": 1}
    assert (counts(world, "sandbox", "a"), counts(world, "sandbox", "b")) == ({"running": 1}, {"ended": 1})
    assert counts(world, "operation") == {"succeeded": 3}
    assert world.store.stats.totals()["end", "sandbox", "deleted"] == 1
    assert world.store.stats.overview("a").hosts == []


def test_a_job_that_is_tried_again_is_counted_once(world):
    add_host(world)
    submit(world, 3)
    job = start_next(world)
    assert counts(world, "job") == {"queued": 2, "running": 1}

    lapse(world, job)

    assert counts(world, "job") == {"queued": 3}


def test_a_record_from_before_the_counters_is_never_subtracted(world):
    world.heartbeat()
    sandbox = running(world)
    name = f"sf:sandbox:{sandbox.id}"
    world.redis.set(name, json.dumps({f: v for f, v in json.loads(world.redis.get(name)).items() if f != "counted"}))
    world.redis.delete(*world.redis.keys("sf:stats:*"))

    world.delete(sandbox)

    assert {state: n for state, n in world.store.stats.overview(None).counts["sandbox"].items() if n} == {"ended": 1}


def test_a_silent_host_offers_no_capacity(world):
    world.heartbeat("one", memory_mib=1024)
    running(world)
    world.heartbeat("two", memory_mib=4096)
    world.age_heartbeat("two", 20)

    capacity = world.store.stats.overview(None).capacity

    assert (capacity.hosts, capacity.silent_hosts, capacity.memory_mib, capacity.reserved_memory_mib) == (
        1,
        1,
        1024,
        256,
    )


def test_a_draining_host_offers_no_capacity(world):
    world.heartbeat()
    world.store.hosts.set_draining("host", True)

    capacity = world.store.stats.overview(None).capacity

    assert (capacity.hosts, capacity.draining_hosts, capacity.silent_hosts, capacity.cpus) == (0, 1, 0, 0)


def test_a_create_is_in_one_sample_and_an_idle_project_gets_none(world):
    world.heartbeat()
    running(world)
    world.store.stats.sample()
    world.store.stats.sample()

    first, second = world.store.stats.overview(None, 3600).history
    (own,) = world.store.stats.overview("p", 3600).history
    assert (first.creates, second.creates, own.creates) == (1, 0, 1)
    assert first.create_p95_ms > 0
    assert second.create_p95_ms is None
    assert (second.running_sandboxes, second.memory_percent, own.memory_percent) == (1, 25, None)
    assert world.store.stats.overview(None).history == []


@pytest.mark.parametrize(
    ("buckets", "median"), [({}, None), ({10: 2}, 5), ({10: 1, 100: 2, 250: 1}, 75), ({float("inf"): 1}, 300_000)]
)
def test_a_percentile_is_interpolated_within_its_bucket(buckets, median):
    assert quantile_ms(buckets, 0.5) == median


def test_every_span_of_time_gives_exactly_its_operations(world):
    world.heartbeat(memory_mib=8192, cpus=32)
    made = []
    for number in range(12):
        made.append(world.operation(world.submit()))
        if number % 3 == 0:
            eventually(lambda: world.store.stats.overview(None).read_at > made[-1].created_at)
    times = sorted({operation.created_at + step for operation in made for step in (0, 1)})

    for after in (None, *times):
        for before in (None, 0, *times):
            wanted = OperationFilter(created_after=after, created_before=before)
            page = world.store.operation_search.newest("p", wanted, 100, None)
            upper = float("inf") if before is None else before
            assert page.data == [one for one in reversed(made) if (after or 0) <= one.created_at < upper]


def test_an_old_span_is_found_on_the_first_page(world, monkeypatch):
    monkeypatch.setattr("sandfarm_core.redis.table.MAX_EXAMINED_PER_PAGE", 100)
    world.heartbeat()
    old = world.operation(world.submit())
    eventually(lambda: world.store.stats.overview(None).read_at > old.created_at)
    for _ in range(150):
        world.submit()

    page = world.store.operation_search.newest("p", OperationFilter(created_before=old.created_at + 1), 10, None)

    assert (page.data, page.next_cursor) == ([old], None)


def test_filters_combine(world):
    world.heartbeat("one", memory_mib=256)
    first = running(world)
    world.heartbeat("two")
    second = running(world)
    world.stop(second)

    def found(**filters):
        page = world.store.operation_search.newest("p", OperationFilter(**filters), 100, None)
        return [(operation.sandbox_id, operation.kind) for operation in page.data]

    assert found(host="one") == [(first.id, "sandbox.create")]
    assert found(host="two", kind=[OperationKind.CREATE_SANDBOX]) == [(second.id, "sandbox.create")]
    assert found(state=[OperationState.QUEUED]) == [(second.id, "sandbox.delete")]


def test_the_revision_changes_when_retention_removes_an_operation(world):
    world.heartbeat()
    running(world)
    world.submit()
    before = world.store.operation_search.revision("p")

    forget_ended(world.upkeep, retention_s=0)

    assert world.store.operation_search.revision("p") != before
