"""Which saves depend on which kind of host, and what becomes of them when that kind is gone."""

import json

import pytest

from sandfarm_api.fleet.prometheus import exposition
from sandfarm_core.errors import RequestError
from sandfarm_core.fleet import kinds
from sandfarm_core.fleet.kinds import HostFacts
from sandfarm_core.states import Isolation
from sandfarm_core.states import OperationKind as Kind
from tests.support.simulation import Simulation

FACTS = HostFacts(kernel="6.1.0-37-amd64", cpu="AMD EPYC 7R13", firecracker="v1.17.0")


def offer(world, kind):
    world.heartbeat(f"{kind}-host", 8192, 16, Isolation.MICROVM, kind=kind)


def after(world, kind, project="p", **details):
    world.begin(sandbox := world.work(world.submit(project)), kind, **details)
    return world.work(sandbox)


def save_one_of_each(world):
    """On a host of the kind `old`, beside what does not depend on it. Then a host of the kind `new` joins."""
    for project in "pq":
        world.store.projects.create(project, {})
    offer(world, "old")
    world.store.host_kinds.describe("old", FACTS)
    checkpointed = world.work(world.submit(checkpoint_every_s=600))
    world.upkeep.take_checkpoints()
    world.work(checkpointed)
    after(world, Kind.SUSPEND_SANDBOX, disk_only=True)
    world.stop(after(world, Kind.SUSPEND_SANDBOX))
    snapshot = world.operation(after(world, Kind.SNAPSHOT_SANDBOX)).snapshot_id
    suspended = after(world, Kind.SUSPEND_SANDBOX, "q")
    offer(world, "new")
    return {("checkpoint", "p", checkpointed.id), ("snapshot", "p", snapshot), ("suspended", "q", suspended.id)}


@pytest.fixture
def asleep(world):
    offer(world, "old")
    sandbox = after(world, Kind.SUSPEND_SANDBOX)
    offer(world, "new")
    return sandbox


def test_the_scheduler_counts_saves_a_few_records_at_a_time_and_then_rests(world, monkeypatch):
    save_one_of_each(world)
    monkeypatch.setattr(kinds, "_RECORDS_PER_STEP", 2)
    host_kinds, steps = world.store.host_kinds, 0

    while not host_kinds.all()[0].counted_at:
        host_kinds.count_if_due()
        steps += 1

    assert steps > 3
    assert [(kind.id, kind.facts, kind.hosts, [*kind.saves.values()]) for kind in host_kinds.all()] == [
        ("new", None, 1, [0, 0, 0]),
        ("old", FACTS, 1, [1, 1, 1]),
    ]
    world.redis.config_resetstat()
    host_kinds.count_if_due()
    assert not any("config" not in name for name in world.redis.info("commandstats"))


@pytest.mark.parametrize("fate", ["silent", "drained"])
def test_the_metrics_show_saves_without_a_host(world, fate):
    save_one_of_each(world)
    world.store.host_kinds.count_if_due()
    world.age_heartbeat("old-host", 20) if fate == "silent" else world.store.hosts.set_draining("old-host", True)

    lines = exposition(world.store).splitlines()

    assert 'sandfarm_host_kind_hosts{host_kind="old"} 0.0' in lines
    assert 'sandfarm_host_kind_hosts{host_kind="new"} 1.0' in lines
    assert 'sandfarm_host_kind_saves{host_kind="old",type="suspended"} 1.0' in lines


def test_a_wake_whose_hosts_are_drained_is_refused_at_once_and_can_go_on_from_the_disk(world, asleep):
    world.store.hosts.set_draining("old-host", True)

    with pytest.raises(RequestError, match=r"gone or drained\. from_disk.*the kind old;") as refusal:
        world.begin(asleep, Kind.WAKE_SANDBOX)

    assert (refusal.value.code, world.now(asleep).state) == ("incompatible_snapshot", "suspended")
    world.begin(asleep, Kind.WAKE_SANDBOX, disk_only=True)
    assert world.work(asleep).host == "new-host"


def test_a_wake_waits_for_a_host_that_is_restarting(world, asleep):
    world.store.hosts.set_draining("old-host", True, is_closing=True)
    world.begin(asleep, Kind.WAKE_SANDBOX)

    world.store.hosts.set_draining("old-host", False)
    world.admit()

    assert world.work(asleep).host == "old-host"


@pytest.mark.parametrize(
    ("silent", "code", "cause"),
    [(["old"], "incompatible_snapshot", "from_disk"), (["old", "new"], "no_capacity", "no host had room")],
)
def test_a_wake_that_has_waited_in_vain_says_why(world, asleep, silent, code, cause):
    for kind in silent:
        world.age_heartbeat(f"{kind}-host", 20)
    world.begin(asleep, Kind.WAKE_SANDBOX)

    world.pass_deadline(asleep)
    world.upkeep.expire_overdue()

    error = world.operation(asleep).error
    assert (error.code, cause in error.message, world.now(asleep).saved.memory) == (code, True, True)


@pytest.mark.full
def test_an_operator_finds_the_saves_from_the_command_line(own_fleet):
    fleet = own_fleet()
    fleet.scheduler.stop()
    world = Simulation(fleet.redis)  # It empties Redis, and with that the operator's key.
    fleet.api.stop()
    fleet.api.start()
    fleet.wait_for_api()
    expected = save_one_of_each(world)
    world.store.hosts.set_draining("old-host", True)

    table, saves = fleet.command("host", "kinds"), fleet.command("host", "saves", "old", "--json")

    assert table.stdout.decode().splitlines()[2].split(None, 8) == [
        *("old", "0", "1", "1", "1", "1"),
        *(FACTS.kernel, FACTS.firecracker, FACTS.cpu),
    ]
    assert b"no host can load the memory of 3 of the saves; see `sandfarm host saves old`" in table.stderr
    assert {(save["type"], save["project"], save["id"]) for save in json.loads(saves.stdout)} == expected
    with fleet.http_for(fleet.new_project_key()) as member:
        assert member.get("/v1/host-kinds/old/saves").status_code == 403
