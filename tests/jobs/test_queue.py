"""The queue of jobs: order, fairness, faults and retention."""

import random
from collections import Counter

import pytest

from sandfarm_core.errors import RequestError
from sandfarm_core.records import HostOffer, Shape, Span, TaskOrder, Template, new_id
from sandfarm_core.states import Isolation, TaskKind
from tests.support.simulation import forget_ended


def add_host(world, name="host", cpus=4):
    sizes = {"cpus": cpus, "cpu_capacity": cpus, "memory_mib": cpus * 256, "memory_capacity_mib": cpus * 256}
    offer = HostOffer(id=name, isolation=Isolation.CONTAINER, gateway="", batch_cpu_capacity=cpus, **sizes)
    world.store.hosts.heartbeat(offer, [])


def submit(world, count=1, project="p", priority=0, **options):
    fields = {
        "kind": TaskKind.JOB,
        "template": Template(name="base", release="r"),
        "shape": Shape(1, 256, 1024),
        "input": Span(f"job-inputs/{new_id('in')}/input", 0, 1),
    }
    orders = [TaskOrder(id=new_id("job"), priority=priority, labels={}, **fields, **options) for _ in range(count)]
    return world.placement.submit_jobs(project, orders)


def admit_all(world):
    return list(iter(world.placement.admit_next_task, None))


def start_next(world):
    placed = world.placement.admit_next_task()
    return world.store.tasks.claim(placed.id, placed.host)


def now(world, job):
    return world.store.tasks.get(job.project, job.id)


def lapse(world, job):
    world.redis.zadd("sf:tasks-due", {job.id: 0}, xx=True)
    world.upkeep.retry_lost_tasks()


def reserved(world):
    return sum(
        h.reserved_cpus + h.reserved_memory_mib + h.batch_cpus + h.batch_memory_mib for h in world.store.hosts.all()
    )


def test_higher_priority_goes_first_and_then_the_older(world):
    low, usual, high = submit(world, 3, priority=-100), submit(world, 12), submit(world, 3, priority=100)
    later = submit(world, 2)
    add_host(world, cpus=64)

    assert [job.id for job in admit_all(world)] == [job.id for job in high + usual + later + low]


def test_projects_share_equally_whatever_their_backlog_and_priority(world):
    add_host(world, cpus=8)
    submit(world, 100, "early", priority=100)
    running = admit_all(world)
    submit(world, 10, "late")

    for _ in range(12):
        assert world.store.tasks.finish(running.pop(0), "{}")
        running += admit_all(world)

    assert Counter(job.project for job in running) == {"early": 3, "late": 3}


def test_a_backlog_leaves_room_for_sandboxes(world):
    add_host(world)
    submit(world, 50)

    assert len(admit_all(world)) == 3
    assert world.submit(memory_mib=256).state == "starting"


def test_a_backlog_drains_for_a_large_sandbox(world):
    add_host(world)
    submit(world, 50)
    running, large = admit_all(world), world.submit(memory_mib=1024)

    for job in running:
        assert world.now(large).state == "queued"
        world.store.tasks.finish(job, "{}")
        world.admit()

    assert world.now(large).state == "starting"


def test_the_third_fault_is_reported_as_the_farms(world):
    add_host(world)
    (job,) = submit(world)

    for _ in range(3):
        assert now(world, job).state == "queued"
        assert world.store.tasks.retry(start_next(world), "the disk broke")

    job = now(world, job)
    assert (job.state, job.error.code, job.result, reserved(world)) == ("failed", "farm_error", None, 0)
    assert "the disk broke" in job.error.message


def test_an_attempt_that_never_began_or_was_handed_back_is_no_fault(world):
    add_host(world)
    (job,) = submit(world)

    lapse(world, world.placement.admit_next_task())
    world.store.tasks.retry(start_next(world), "stopping", is_handed_back=True)

    assert (now(world, job).state, now(world, job).faults, now(world, job).epoch) == ("queued", 0, 2)


def test_a_stale_attempt_cannot_finish_and_a_placement_is_claimed_once(world):
    add_host(world)
    submit(world)
    stale = start_next(world)
    lapse(world, stale)
    current = start_next(world)

    assert world.store.tasks.claim(current.id, "host") is None
    assert not world.store.tasks.finish(stale, '"stale"')
    assert not world.store.tasks.retry(stale, "stale")
    assert world.store.tasks.finish(current, '"first"')
    assert not world.store.tasks.finish(current, '"second"')
    assert now(world, current).result == '"first"'


def test_a_deadline_ends_queued_and_running_jobs(world):
    add_host(world)
    late, (patient,) = submit(world, 2, deadline_s=60), submit(world, deadline_s=60)
    running = start_next(world)

    world.redis.zadd("sf:task-deadlines", {job.id: 0 for job in late}, xx=True)
    world.upkeep.fail_late_tasks()

    assert [now(world, job).error.code for job in late] == ["deadline_exceeded"] * 2
    assert (world.store.tasks.finish(running, "{}"), reserved(world)) == (False, 0)
    assert [job.id for job in admit_all(world)] == [patient.id]


def test_a_cancel_frees_the_room_but_cannot_undo_a_result(world):
    add_host(world)
    *_, queued = submit(world, 3)
    finished, running = start_next(world), start_next(world)
    world.store.tasks.finish(finished, "{}")

    assert [world.store.tasks.cancel_job("p", job.id).state for job in (running, queued)] == ["canceled"] * 2
    assert (world.store.tasks.finish(running, "{}"), reserved(world), admit_all(world)) == (False, 0, [])
    with pytest.raises(RequestError, match="already succeeded"):
        world.store.tasks.cancel_job("p", finished.id)


def test_a_lost_hosts_job_moves_to_another_and_keeps_its_place(world):
    add_host(world, "lost")
    submit(world, 2)
    first = start_next(world)

    world.store.hosts.remove("lost", "its host stopped answering")
    add_host(world, "other")

    again = start_next(world)
    assert (again.id, again.host, again.faults) == (first.id, "other", 1)


def test_retention_discards_a_shared_input_with_its_last_job_and_leaves_no_key(world):
    add_host(world)
    jobs = submit(world, 2, deadline_s=60)
    folders = set()

    for job in jobs:
        assert set(world.store.garbage.some()) == folders
        world.store.tasks.finish(start_next(world), "{}")
        forget_ended(world.upkeep, 0)
        folders.add(f"jobs/{job.id}")

    assert set(world.store.garbage.some()) == folders | {jobs[0].input.key.removesuffix("/input")}
    kept = set(world.redis.keys()) - set(world.redis.keys("sf:stats:*")) - set(world.redis.keys("sf:host[^:]*"))
    assert kept - {b"sf:project:p:no-webhooks", b"sf:host:host:succeeded-at"} == {
        b"sf:garbage",
        b"sf:project:p:seq",
        b"sf:project:p:events",
    }


@pytest.mark.parametrize("seed", range(5))
def test_in_any_order_of_events_a_job_has_one_result_and_reservations_return_to_zero(world, seed):
    chance, tasks = random.Random(seed), world.store.tasks
    jobs, attempts, results = submit(world), [], Counter()

    def lose_host():
        name = chance.choice("ab")
        world.store.hosts.remove(name, "lost")
        add_host(world, name)

    def finish(attempt):
        results[attempt.id] += tasks.finish(attempt, "{}")

    def pass_deadline(job):
        world.redis.zadd("sf:task-deadlines", {job.id: 0}, xx=True)
        world.upkeep.fail_late_tasks()

    def cancel(job):
        return now(world, job).ended_at or tasks.cancel_job(job.project, job.id)

    on_attempts = [
        finish,
        pass_deadline,
        cancel,
        lambda attempt: tasks.claim(attempt.id, attempt.host),
        lambda attempt: tasks.retry(attempt, "fault"),
        lambda attempt: lapse(world, attempt),
        lambda _: lose_host(),
    ]
    for _ in range(150):
        for name in "ab":
            add_host(world, name)
        if chance.random() < 0.4:
            jobs += submit(world, chance.randint(1, 2), chance.choice("pq"), chance.randint(-1, 1), deadline_s=600)
        attempts += admit_all(world)
        chance.choice(on_attempts)(chance.choice(attempts[-8:]))
        running = [job for job in tasks.get_many([job.id for job in jobs]) if job.state == "running"]
        assert reserved(world) == 2 * 257 * len(running)
    for job in jobs:
        cancel(job)

    assert +results == {job.id: 1 for job in jobs if now(world, job).state == "succeeded"} != {}
    assert reserved(world) == 0
    assert world.redis.keys("sf:task[-s]*") == world.redis.keys("sf:*:tasks") == []
