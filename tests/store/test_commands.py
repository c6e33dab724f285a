"""How many commands the store's most frequent work takes, with those that scripts run. `bench/` has the times."""

from bench.redis_work import work_during
from bench.simulated_hosts import SHAPE, TEMPLATE, SimulatedHosts, offers
from sandfarm_core.placement.placement import Idempotency, SandboxOrder
from sandfarm_core.states import EndReason
from tests.jobs import test_queue as jobs


def commands(world, action):
    return work_during(world.redis, action).commands


def test_a_sandbox_takes_few_commands_from_its_create_until_it_is_forgotten(world):
    hosts = SimulatedHosts(world.store, offers(1, 64, 20_000))
    order = SandboxOrder(project="p", template=TEMPLATE, shape=SHAPE, lifetime_s=300, is_open_ended=True)

    def live(name):
        sandbox = hosts.perform(world.placement.submit(order, 300, Idempotency(name, "")).operation)
        world.store.sandboxes.touch([world.now(sandbox)])
        hosts.perform(world.store.sandboxes.stop("p", sandbox.id, EndReason.DELETED, "").operation)

    def cost(name):
        hosts.heartbeat()  # which promises warm machines again
        return commands(world, lambda: live(name))

    costs = [cost(str(number)) for number in range(30)]

    assert min(costs) <= 85  # A real farm adds 11, for keys, messages and the API's readings.
    assert commands(world, lambda: world.upkeep.forget_records(retention_s=0)) <= 15
    assert not world.redis.exists("sf:ended")


def test_a_heartbeat_takes_no_more_commands_for_more_leases(world):
    world.heartbeat(memory_mib=20_000, cpus=64)
    ids = [world.claim(world.submit()).operation.id for _ in range(20)]

    one, many = (commands(world, lambda held=held: world.heartbeat(operations=held)) for held in (ids[:1], ids))

    assert many <= one <= 12


def test_an_action_may_write_more_records_than_one_command_takes(world):
    world.heartbeat()

    queued = jobs.submit(world, 2500)

    assert all(world.store.tasks.get_many([job.id for job in queued]))
    assert world.redis.zcard("sf:project:p:task:open") == world.store.events.latest_seq("p") == 2500
