"""Silent hosts, and a Redis that was away."""

import threading

import pytest
import redis

from sandfarm_api.fleet.prometheus import exposition
from sandfarm_core.redis.actions import LuaError
from sandfarm_core.redis.database import outlasting_outages
from sandfarm_core.states import OperationKind
from sandfarm_core.storage.uploads import Uploads
from sandfarm_scheduler.silence import Watch
from tests.support.simulation import forget_ended

TIMEOUT_S = 60


def busy_fleet(world, size):
    """Hosts `0`, `1` and so on, each filled by one sandbox."""
    for number in range(size):
        world.heartbeat(str(number), memory_mib=512)
        world.complete(world.claim(world.submit()))


def survivors(world, later_s=0):
    world.upkeep.remove_silent_hosts(TIMEOUT_S, world.store.database.now() + later_s * 1000)
    return len(world.store.hosts.all())


@pytest.mark.parametrize(
    ("size", "silent", "spared"),
    [(1, 1, 0), (2, 1, 0), (2, 2, 2), (3, 1, 0), (3, 2, 2), (3, 3, 3), (4, 2, 2), (5, 2, 0), (10, 4, 0), (10, 5, 5)],
)
def test_hosts_are_spared_when_two_or_more_and_half_the_fleet_are_silent(world, size, silent, spared):
    busy_fleet(world, size)
    for number in range(silent):
        world.age_heartbeat(str(number), TIMEOUT_S + 1)

    assert survivors(world) == size - silent + spared
    assert f"\nsandfarm_mass_silence_hosts {spared:.1f}\n" in exposition(world.store)


def test_the_first_host_to_be_overdue_is_spared_with_those_about_to_follow(world):
    busy_fleet(world, 2)
    world.age_heartbeat("0", TIMEOUT_S + 1)
    world.age_heartbeat("1", TIMEOUT_S - 5)

    assert survivors(world) == 2


def test_the_last_host_to_return_from_a_mass_silence_gets_the_whole_timeout(world):
    busy_fleet(world, 2)
    for host in "01":
        world.age_heartbeat(host, 10 * TIMEOUT_S)
    assert survivors(world) == 2

    world.heartbeat("0")
    assert (survivors(world), world.store.stats.hosts_in_mass_silence()) == (2, 0)
    world.age_heartbeat("0", -2 * TIMEOUT_S)  # It stays lively.
    assert survivors(world, later_s=TIMEOUT_S + 1) == 1


@pytest.mark.parametrize("are_drained", [True, False])
def test_silent_hosts_with_nothing_to_lose_are_removed_however_many(world, are_drained):
    busy_fleet(world, 1)
    for host in "abc":
        world.heartbeat(host)
        world.store.hosts.set_draining(host, are_drained)
        world.age_heartbeat(host, TIMEOUT_S + 1)

    assert survivors(world) == 1


def test_a_round_judges_hosts_as_of_its_beginning(world):
    busy_fleet(world, 1)
    world.age_heartbeat("0", TIMEOUT_S + 1)

    assert survivors(world, later_s=-TIMEOUT_S) == 1


@pytest.mark.parametrize("interruption", [Watch.break_off, lambda w: w.begin_round(70_000), lambda w: w.begin_round(1)])
def test_a_watch_begins_anew_after_a_failure_a_stall_or_a_step_of_the_clock(interruption):
    watch = Watch()
    for now in range(1000, 63_000, 1000):
        watch.begin_round(now)
    assert watch.has_lasted(60)

    interruption(watch)
    watch.begin_round(watch.now + 1000)

    assert not watch.has_lasted(2)


def test_an_action_whose_reply_was_lost_is_repeated_and_takes_effect_once(world, monkeypatch):
    world.heartbeat()
    sandbox, read, lost = world.submit(), redis.Redis.parse_response, []

    def lose_every_other_reply(client, connection, command, **options):
        reply = read(client, connection, command, **options)
        if command == "EVALSHA":
            lost.append(reply)
            if len(lost) % 2:
                raise redis.TimeoutError
        return reply

    monkeypatch.setattr(redis.Redis, "parse_response", lose_every_other_reply)
    monkeypatch.setattr("sandfarm_core.redis.database._REPEAT_AFTER_S", 0)
    with outlasting_outages(threading.Event()):
        create = world.claim(sandbox)
        assert (create.operation.attempt, world.claim(sandbox)) == (1, None)  # Another call is no repeat.
        assert world.complete(create)
        world.begin(sandbox, OperationKind.PAUSE_SANDBOX)
        pause = world.claim(sandbox)
        assert [world.complete(pause), world.complete(pause)] == [True, False]

    states = [event.state for event in world.store.events.of_project("p", 0) if event.id == create.operation.id]
    assert states == ["queued", "running", "succeeded"]


def test_an_upload_is_garbage_only_if_no_record_has_come_to_own_it(world):
    uploads = Uploads(world.store.database)
    for folder in ("job-inputs/abandoned", "job-inputs/used"):
        uploads.expect_jobs(folder)
    world.redis.set("sf:input-users:job-inputs/used", 1)

    forget_ended(world.upkeep, retention_s=86400)
    assert world.store.garbage.some() == []
    forget_ended(world.upkeep, retention_s=0)
    assert world.store.garbage.some() == ["job-inputs/abandoned"]


def test_a_damaged_record_on_a_lost_host_strands_no_other(world):
    world.heartbeat(memory_mib=8192, cpus=16)
    sandboxes = [world.submit() for _ in range(9)]
    for sandbox in sandboxes:
        world.complete(world.claim(sandbox))
    by_id = {sandbox.id.encode(): sandbox for sandbox in sandboxes}
    whole = [by_id[each] for each in world.redis.sscan_iter("sf:host:host:sandboxes")]
    damaged = whole.pop(4)
    text = world.redis.getset(f"sf:sandbox:{damaged.id}", "{")

    with pytest.raises(LuaError, match=r"records\.lua"):
        world.store.hosts.remove("host", "lost")

    assert [world.now(sandbox).end_reason for sandbox in whole] == ["host_lost"] * 8
    world.redis.set(f"sf:sandbox:{damaged.id}", text)
    assert world.store.hosts.remove("host", "lost")
    assert world.now(damaged).end_reason == "host_lost"
    assert world.store.stats.overview(None).counts["sandbox"]["ended"] == 9
