"""Redis's memory comes back, also once it has run out."""

import pytest
import redis

from tests.store import test_tasks as jobs
from tests.store.test_quotas import running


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
        assert world.upkeep.lead()
        world.upkeep.redispatch_stalled()
        world.upkeep.forget_ended(retention_s=0)
    finally:
        world.redis.config_set("maxmemory", 0)

    assert world.store.hosts.get("new")
    assert world.store.sandboxes.get_many([ended.id]) == [None]


def test_a_projects_events_go_with_its_records(world):
    for job in jobs.submit(world, 3):
        world.store.tasks.cancel_job("p", job.id)
    last = world.store.events.latest_seq("p")
    (waiting,) = jobs.submit(world)

    world.upkeep.forget_ended(retention_s=0)

    # The last forgotten one stays, so that a reader from before it is told of the gap at once.
    assert [event.seq for event in world.store.events.of_project("p", 0)] == [last, waiting.seq]
