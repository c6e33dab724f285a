"""What an operator is left with when Redis forgets its last writes, or many hosts fall silent."""

import shutil
from contextlib import ExitStack

import pytest

from sandfarm import Client, NotFound
from sandfarm_core.redis.database import HOST_FRESH_S
from tests.support.fleet import leftovers, machine_of
from tests.support.processes import eventually

pytestmark = pytest.mark.full


def test_the_farm_converges_after_redis_has_lost_its_last_writes(own_fleet):
    fleet = own_fleet(pool_size=0)
    worker, data, kept = fleet.add_worker("host", host_cpus=4), fleet.folder / "appendonlydir", fleet.folder / "kept"
    client = fleet.enter_context(Client(fleet.url, fleet.key, retry_for=120))
    paused, deleted, sleeper = (client.create(lifetime=3600) for _ in range(3))
    sleeper.files.write("note", "saved")
    sleeper.suspend()
    fleet.scheduler.stop()
    job = client.jobs.submit("sleep 8; cat /proc/sys/kernel/random/uuid")
    with fleet.redis.stopped():
        shutil.copytree(data, kept)

    fleet.scheduler.start()
    forgotten = client.create()
    paused.pause()
    deleted.delete()
    eventually(lambda: client.jobs.get(job.id).started_at)
    with fleet.redis.stopped():
        shutil.rmtree(data)
        kept.rename(data)

    with pytest.raises(NotFound):
        forgotten.refresh()
    eventually(lambda: not machine_of(worker, forgotten))
    assert paused.run("echo thawed").stdout == "thawed\n"
    eventually(lambda: deleted.refresh().end_reason == "host_lost")
    assert sleeper.files.read("note") == b"saved"
    assert client.jobs.wait(job.id, timeout=120).state == "succeeded"
    assert len(b"".join(client.jobs.output(job.id)).split()) == 1
    for sandbox in (paused, sleeper):
        sandbox.delete()
    eventually(lambda: not leftovers(worker.host))
    assert fleet.store.hosts.get("host").reserved_memory_mib == 0


def test_hosts_that_fall_silent_together_are_kept_until_the_operator_gives_them_up(own_fleet):
    fleet = own_fleet(pool_size=0, host_timeout_s=10, metrics_token="token")
    workers = [fleet.add_worker(name, host_cpus=1, host_memory_mib=256) for name in ("one", "two")]
    sandboxes = {sandbox.info.host: sandbox for sandbox in (fleet.client.create() for _ in workers)}

    with ExitStack() as silence:
        for worker in workers:
            silence.enter_context(worker.frozen())
        eventually(lambda: len(fleet.store.hosts.silent_for(HOST_FRESH_S + 1)) == 2)
        metrics = fleet.http.get("/metrics", headers={"Authorization": "Bearer token"}).text
        assert "\nsandfarm_mass_silence_hosts 2.0\n" in metrics
        assert fleet.command("host", "list").stdout.split().count(b"silent") == 2
        assert fleet.command("host", "remove", "one").returncode == 0

    assert sandboxes["one"].refresh().end_reason == "host_lost"
    eventually(lambda: not leftovers(workers[0].host))
    assert sandboxes["two"].run("echo spared").stdout == "spared\n"
