"""Two hundred simulated hosts behind the real store and scheduler."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from types import SimpleNamespace

from bench.simulated_hosts import SHAPE, TEMPLATE, SimulatedHosts, offers
from sandfarm_core.records import Task
from sandfarm_scheduler.upkeep import Upkeep
from tests.jobs import test_queue as tasks
from tests.support.processes import eventually

SIZES = [(1, 512), (1, 512), (1, 1024), (2, 256), (1, 2048)]


def add_hosts(world, **sizes):
    hosts = SimulatedHosts(world.store, offers(200, cpus=4, **sizes))
    for host_id in hosts.fullest:
        world.age_heartbeat(host_id, -3600)  # However slow this machine is, none falls silent.
    return hosts


def test_no_host_is_ever_overfilled_by_concurrent_creates_deletes_and_tasks(world):
    hosts = add_hosts(world, memory_mib=2048, max_cold_starts=2)
    messages, running, is_over = SimpleQueue(), SimpleQueue(), threading.Event()

    def use(seed):
        dice, project = random.Random(seed), f"p{seed}"
        for _ in range(200):
            cpus, memory_mib = dice.choice(SIZES)
            sandbox = world.submit(project, memory_mib, cpus, TEMPLATE.release, SHAPE.disk_mib)
            if sandbox.host:
                messages.put(world.operation(sandbox))
            if dice.random() < 0.25:
                tasks.submit(world, project=project)
            if dice.random() < 0.15:
                end_one()

    def end_one():
        try:
            work = running.get(timeout=0.1)
        except Empty:
            return
        hosts.finish(work) if isinstance(work, Task) else hosts.perform(world.stop(work).operation)

    def serve():
        for message in iter(messages.get, None):
            running.put(hosts.begin(message) if isinstance(message, Task) else hosts.perform(message))

    def schedule():
        upkeep = Upkeep(world.store, SimpleNamespace(send=messages.put))
        while not is_over.wait(0.02):
            upkeep.admit_sandboxes() or upkeep.admit_tasks()

    def is_full():
        """The first in each queue has no room. Nothing may pass it, so a host can still be nearly empty."""
        was_starting = any(host.cold_starts for host in world.store.hosts.all())
        if operation := world.placement.admit_next():
            messages.put(operation)
        return not (was_starting or operation)

    def has_open_work():
        return world.redis.exists(*(f"sf:project:p{n}:{kind}:open" for n in range(4) for kind in ("sandbox", "task")))

    with ThreadPoolExecutor(8) as threads:
        roles = [threads.submit(role) for role in (serve, serve, schedule, schedule)]
        try:
            list(threads.map(use, range(4)))
            # More was asked for than there is, so this waits only until the schedulers have caught up.
            eventually(lambda: is_full() or any(role.done() for role in roles))
            while has_open_work() and not any(role.done() for role in roles):
                end_one()
        finally:
            is_over.set()
            messages.put(None), messages.put(None)
        for role in roles:
            role.result()

    assert min(hosts.fullest.values()) > 0
    assert max(hosts.fullest.values()) == 1
    after = {(h.reserved_cpus, h.reserved_memory_mib, h.batch_cpus, h.cold_starts) for h in world.store.hosts.all()}
    assert after == {(0, 0, 0, 0)}


def test_placement_reads_few_hosts_whether_the_fleet_has_room_or_is_full(world):
    add_hosts(world, memory_mib=512)

    def hosts_read(action):
        world.redis.config_resetstat()
        action()
        return world.redis.info("commandstats")["cmdstat_hget"]["calls"]  # with a few reads of quotas

    assert hosts_read(world.submit) < 20
    tasks.submit(world)
    assert hosts_read(world.placement.admit_next_task) < 20
    assert [world.submit().state for _ in range(200)][-1] == "queued"
    for action in (world.submit, world.placement.admit_next):
        assert hosts_read(action) < 20
