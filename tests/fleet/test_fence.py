"""The rules by which a host stops its machines, on a clock that the test moves. `tests/faults` cuts real links."""

from types import SimpleNamespace

import pytest

from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.fleet.fence import Fence
from sandfarm_workers.host.takeovers import TRUST_S, Takeovers
from tests.jobs.test_queue import add_host, lapse, now, start_next, submit


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, sleep=lambda seconds: pytest.fail("it waits"))
    clock.monotonic = lambda: clock.now
    for module in ("fleet.fence", "host.takeovers"):
        monkeypatch.setattr(f"sandfarm_workers.{module}.time", clock)
    return clock


@pytest.fixture
def takeovers(world, tmp_path):
    return lambda host: Takeovers(host, world.store, FolderStore(tmp_path), 1)


def fence_for(takeovers, machines):
    tenancy = SimpleNamespace(machines=machines.copy, remove=lambda *placement: machines.pop(placement))
    fence = Fence(takeovers, tenancy, lambda: None, lambda _: None)
    fence.ask_redis()
    return fence


def test_the_store_keeps_a_fence_open_but_only_redis_opens_one(clock, takeovers):
    fence = fence_for(takeovers("host"), {("job", 1): None})
    for clock.now in range(3, 100, TRUST_S - 1):
        fence.ask_store()
        assert not fence.is_closed()

    clock.now += TRUST_S + 0.1
    fence.ask_store()
    fence.note_heartbeat(clock.now)  # A host that was given up is heard too.
    assert fence.is_closed()
    fence.ask_redis()
    assert not fence.is_closed()


def test_a_job_that_was_taken_from_a_silent_host_is_announced_for_longer_than_that_trusts(world, clock, takeovers):
    add_host(world)
    (job,) = submit(world)
    first = start_next(world)
    machines = {(job.id, first.epoch): None, ("other", 1): None}
    fence = fence_for(takeovers("host"), machines)
    takeovers("next").outwait_earlier_hosts(first)
    lapse(world, job)
    second = start_next(world)
    takeovers("host").outwait_earlier_hosts(second)  # It removes its own old machine.

    def sleep(seconds):
        assert seconds > TRUST_S
        clock.now = 3
        fence.ask_store()

    clock.sleep = sleep
    takeovers("next").outwait_earlier_hosts(second)

    assert list(machines) == [("other", 1)]
    assert f"takeovers/{job.id}/{second.epoch}" in world.store.garbage.some()


def test_work_is_marked_as_taken_only_without_its_hosts_word_and_until_it_runs_again(world):
    add_host(world)
    (job,) = submit(world)
    world.store.tasks.retry(start_next(world), "its worker stopped", is_handed_back=True)
    assert now(world, job).taken_from == []
    start_next(world)
    sandbox = world.submit(memory_mib=256)
    world.heartbeat("next")

    world.store.hosts.remove("host", "lost")
    world.admit()

    assert now(world, job).taken_from == world.now(sandbox).taken_from == ["host"]
    assert world.work(sandbox).taken_from == []
