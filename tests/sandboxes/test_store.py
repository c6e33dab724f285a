import pytest

from sandfarm_core.errors import RequestError
from sandfarm_core.operations.dispatch import Dispatcher
from sandfarm_scheduler.upkeep import Upkeep


@pytest.fixture
def placed(world):
    world.heartbeat()
    return world.submit(env={"TOKEN": "hunter2"})


def test_an_operation_has_one_holder_on_its_own_host(world, placed):
    assert world.store.operations.claim(placed.operation_id, "another-host", "working") is None
    assert world.claim(placed).env == '{"TOKEN":"hunter2"}'
    assert world.claim(placed) is None


def test_a_holder_whose_lease_has_passed_on_can_no_longer_write(world, placed):
    stale = world.claim(placed)
    world.lapse_lease(placed.operation_id)
    current = world.claim(placed)

    assert [world.store.operations.enter_phase(stale, "late"), world.complete(stale)] == [False, False]
    assert world.complete(current)


def test_a_stalled_operation_is_dispatched_again_unless_heartbeats_vouch_for_it(world, placed):
    world.lapse_lease(placed.operation_id)
    world.heartbeat(operations=[placed.operation_id])
    world.upkeep.redispatch_stalled()
    assert world.redis.llen("host.host.bulk") == 0

    world.lapse_lease(placed.operation_id)
    world.upkeep.redispatch_stalled()

    assert world.redis.llen("host.host.bulk") == 1


def test_a_start_that_keeps_dying_fails_after_three_attempts(world, placed):
    for _ in range(3):
        assert world.claim(placed)
        world.lapse_lease(placed.operation_id)

    assert world.claim(placed) is None
    assert (world.operation(placed).state, world.now(placed).end_reason) == ("failed", "start_failed")


def test_the_environment_is_forgotten_once_the_sandbox_runs(world, placed):
    world.complete(world.claim(placed))

    assert not [key for key in world.redis.keys("*") if b"hunter2" in world.redis.dump(key)]


def test_a_renewal_that_beats_the_scheduler_counts_and_a_later_one_is_refused(world, placed):
    world.complete(world.claim(placed))
    world.pass_deadline(placed)
    world.store.sandboxes.update("p", placed.id, 60)
    world.upkeep.expire_overdue()
    assert world.now(placed).state == "running"

    world.pass_deadline(placed)
    world.upkeep.expire_overdue()

    with pytest.raises(RequestError, match="lifetime ran out"):
        world.store.sandboxes.update("p", placed.id, 60)


def test_a_silent_host_loses_its_sandboxes_and_its_queues(world, placed):
    world.heartbeat("lively")
    world.lapse_lease(placed.operation_id)
    world.upkeep.redispatch_stalled()
    world.complete(world.claim(placed))
    world.age_heartbeat("host", 62)

    world.upkeep.remove_silent_hosts(60)

    assert [host.id for host in world.store.hosts.all()] == ["lively"]
    assert world.now(placed).end_reason == "host_lost"
    assert world.redis.llen("host.host.bulk") == 0


def test_a_host_whose_worker_is_still_preparing_keeps_its_sandboxes(world, placed):
    world.age_heartbeat("host", 62)
    world.store.hosts.report_starting("host", "container")

    world.upkeep.remove_silent_hosts(60)

    assert world.now(placed).state == "starting"


def test_one_scheduler_leads_at_a_time(world):
    other = Upkeep(world.store, Dispatcher(world.settings))

    assert [each.survey().is_leader for each in (world.upkeep, other, world.upkeep)] == [True, False, True]
    world.upkeep.resign()
    assert other.survey().is_leader


def test_a_page_examines_a_bounded_number_of_records(world):
    oldest = world.submit(labels={"wanted": "yes"})
    for _ in range(1500):
        world.submit()

    first = world.store.sandboxes.page("p", lambda sandbox: bool(sandbox.labels), 10, None, only_open=True)
    second = world.store.sandboxes.page(
        "p", lambda sandbox: bool(sandbox.labels), 10, first.next_cursor, only_open=True
    )

    assert first.data == []
    assert ([sandbox.id for sandbox in second.data], second.next_cursor) == ([oldest.id], None)
