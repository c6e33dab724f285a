"""The sampler, and the history that it leaves."""

import socket
import threading
from contextlib import ExitStack, suppress
from datetime import timedelta

import msgspec
import pytest

from sandfarm_api.server.open_links import MIN_IDLE_TIMEOUT_S
from sandfarm_core.sandboxes.metrics import KEPT_S, SAMPLES_KEPT, Sample, Usage, UsageLog, UsageWriter
from sandfarm_core.states import Isolation
from sandfarm_guest.protocol import encode
from sandfarm_workers.host.linux import short_path
from tests.support.fleet import machine_of
from tests.support.ports import WEB, start_servers
from tests.support.processes import eventually

HELLO = encode({"type": "hello", "version": 3})


def stand_in_for_agent(cleanup, folder, answer):
    """From now on the worker reaches a server that sends `answer`, and then stays silent."""
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    (folder / "agent.sock").unlink()
    with short_path(folder / "agent.sock") as path:
        listener.bind(path)
    listener.listen()
    cleanup.callback(listener.shutdown, socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as peer, suppress(OSError):
                    peer.sendall(answer)
                    while peer.recv(4096):
                        pass

    threading.Thread(target=serve, daemon=True).start()


@pytest.mark.full
def test_a_silent_or_lying_agent_spoils_only_its_own_numbers(own_fleet):
    fleet = own_fleet(metrics_interval_s=0.1)
    worker = fleet.add_worker("one", pool_size=0)
    honest, silent, garbled, liar = (fleet.client.create(disk_mib=256) for _ in range(4))
    lie = encode({"type": "ok", "disk_used": 1 << 70, "disk_total": 1 << 70, "memory_used": 0, "memory_cache": 0})

    with ExitStack() as cleanup:
        for sandbox, answer in ((silent, b""), (garbled, HELLO + b"\xff" * 9), (liar, HELLO + lie)):
            stand_in_for_agent(cleanup, machine_of(worker, sandbox), answer)

        for sandbox in (silent, garbled):
            eventually(lambda sandbox=sandbox: sandbox.metrics.latest().disk_used_bytes is None)
        eventually(lambda: liar.metrics.latest().disk_used_bytes == 256 << 20)
        assert all(sandbox.metrics.latest().memory_used_bytes > 0 for sandbox in (silent, garbled, liar))
        # Each of the silent one's samples takes the agent's whole timeout. A shared loop would keep the two level.
        eventually(lambda: len(honest.metrics.history()) > len(silent.metrics.history()) + 5)


@pytest.mark.full
def test_an_idle_container_is_seldom_woken_for_a_sample_and_a_change_shows_in_the_next(own_fleet):
    fleet = own_fleet(metrics_interval_s=0.2)
    worker = fleet.add_worker("one", pool_size=0)
    sandbox = fleet.client.create(disk_mib=256)
    cgroup = worker.host.cgroup.child(machine_of(worker, sandbox).name)

    def after_samples(count):
        wanted = len(sandbox.metrics.history()) + count
        eventually(lambda: len(sandbox.metrics.history()) >= wanted)
        return cgroup.cpu_seconds(Isolation.CONTAINER)

    eventually(lambda: after_samples(1) == after_samples(3))
    before = sandbox.metrics.latest().disk_used_bytes
    sandbox.run("fallocate -l 50M file")
    after_samples(2)  # The first may have been taken before.

    assert sandbox.metrics.latest().disk_used_bytes - before >= 50 << 20


def test_history_is_bounded_expires_and_is_cut_to_a_window(container_farm, box):
    first = box.metrics.latest()
    box.delete()
    database = container_farm.store.database
    eventually(lambda: not database.redis.exists(f"sf:metrics:{box.id}:latest"))
    last = UsageLog(database).between(box.id)[0]
    assert box.metrics.history(end=first.sampled_at) == [first]

    writer = UsageWriter(database, interval_s=5)
    for number in range(SAMPLES_KEPT + 5):
        writer.write({box.id: [Sample(last.sampled_at + 1 + number, last.usage)]}, {box.id})

    kept = box.metrics.history()
    assert len(kept) == SAMPLES_KEPT
    assert first not in kept
    assert 0 < container_farm.redis.client.ttl(f"sf:metrics:{box.id}") <= KEPT_S
    start, end = kept[200].sampled_at, kept[400].sampled_at
    within = [sample for sample in kept if start <= sample.sampled_at <= end]
    assert box.metrics.history(start=start, end=end.timestamp()) == within
    window = {"start": start.isoformat(), "end": end.isoformat()}
    assert len(container_farm.http.get(f"/v1/sandboxes/{box.id}/metrics", params=window).json()["data"]) == len(within)
    assert box.metrics.history(start=end + timedelta(days=1)) == box.metrics.history(end=0) == []


@pytest.mark.parametrize("query", ["start=yesterday", "start=2030-01-01T00:00:00", "start=9&end=8", "start=1e400"])
def test_a_bad_window_is_named(container_farm, query):
    assert container_farm.http.get(f"/v1/sandboxes/sb0/metrics?{query}").json()["message"].startswith("start:")


def test_reading_metrics_is_not_activity_but_an_open_connection_is(container_farm):
    client = container_farm.client
    with client.create() as connected, connected.ports.http(WEB) as web:
        start_servers(connected)
        with web.stream("GET", "/silence"):
            client.request("PATCH", f"/v1/sandboxes/{connected.id}", {"idle_timeout": MIN_IDLE_TIMEOUT_S})
            with client.create(idle_timeout=MIN_IDLE_TIMEOUT_S + 1) as watched:
                eventually(lambda: watched.metrics.latest() and watched.refresh().state == "paused")
            assert connected.refresh().state == "running"


def test_samples_outlast_their_worker_and_follow_those_of_the_first_release(world):
    database, usage = world.store.database, Usage(**dict.fromkeys(Usage.__struct_fields__, 1))
    now = database.now()
    world.redis.xadd("sf:metrics:sb", {"": msgspec.json.encode(usage)}, id=f"{now - 1}-0")

    for numbers in (range(5), range(5, 20)):
        writer = UsageWriter(database, interval_s=5)
        for number in numbers:
            writer.write({"sb": [Sample(now + number, usage)]}, {"sb"})
    running = UsageLog(database).between("sb")
    writer.write({}, set())

    assert [sample.sampled_at - now for sample in running] == list(range(19, -2, -1))
    assert UsageLog(database).between("sb") == running
    assert world.redis.keys() == [b"sf:metrics:sb"]
