"""Sandboxes outlive a restart of any of the farm's processes."""

import time
from datetime import timedelta

import pytest

from sandfarm import Client, SandboxEnded
from tests.support.fleet import leftovers
from tests.support.processes import eventually
from tests.support.services import accepts_connections


@pytest.mark.full
def test_lifetimes_hold_and_nothing_is_left_although_the_worker_is_killed(own_fleet):
    fleet = own_fleet(pool_size=0)
    worker = fleet.add_worker("host")
    *others, renewed = sandboxes = [fleet.client.create(lifetime=5) for _ in range(3)]
    assert len(leftovers(worker.host)) > 3

    time.sleep(max(0, renewed.info.expires_at.timestamp() - time.time() - 1))
    renewed.extend(5)
    worker.kill()
    worker.start()
    eventually(lambda: all(sandbox.refresh().state == "ended" for sandbox in sandboxes))

    assert {sandbox.info.end_reason for sandbox in sandboxes} == {"expired"}
    assert all(renewed.info.expires_at > other.info.expires_at + timedelta(seconds=3) for other in others)
    for sandbox in sandboxes:
        stopped_at = fleet.client.operations.get(sandbox.info.operation_id).created_at
        assert timedelta(0) <= stopped_at - sandbox.info.expires_at < timedelta(seconds=3)
    assert leftovers(worker.host) == []
    assert fleet.store.hosts.get("host").reserved_memory_mib == 0


@pytest.mark.parametrize("role", ["worker", "api", "redis"])
def test_a_stream_carries_on_through_a_restart_and_loses_nothing(own_fleet, role):
    fleet = own_fleet()
    fleet.worker = fleet.add_worker("host")
    lines = "".join(f"{number}\n" for number in range(1, 600_001))
    with Client(fleet.url, fleet.key, retry_for=60) as client, client.create() as sandbox:
        with sandbox.start("cat", stdin=lines) as command:
            before = next(iter(command)).text
            getattr(fleet, role).kill()
            getattr(fleet, role).start()
            result = command.wait()

        assert (before + result.stdout == lines, result.truncated, result.exit_code) == (True, False, 0)
        with client.create() as fresh:
            assert fresh.run("echo new").stdout == "new\n"


@pytest.mark.full
def test_a_worker_that_takes_its_sandboxes_with_it_suspends_them_first(own_fleet):
    fleet = own_fleet(pool_size=0)
    worker = fleet.add_worker("host", suspend_on_stop="true")
    sandboxes = [fleet.client.create() for _ in range(2)]
    for sandbox in sandboxes:
        sandbox.files.write("kept", sandbox.id)

    worker.process.terminate()
    assert worker.process.wait(120) == 0
    assert [sandbox.refresh().state for sandbox in sandboxes] == ["suspended"] * 2
    assert not worker.host.keeper.cgroup.pids()
    worker.start()

    assert [sandbox.files.read("kept").decode() for sandbox in sandboxes] == [sandbox.id for sandbox in sandboxes]

    worker.kill()
    worker.start()
    worker.wait_until(lambda: accepts_connections(worker.gateway_port))  # which is early in its start
    worker.process.terminate()
    assert worker.process.wait(120) == 0
    assert [sandbox.refresh().state for sandbox in sandboxes] == ["suspended"] * 2


@pytest.mark.full
def test_a_create_whose_message_was_lost_is_dispatched_again(own_fleet):
    fleet = own_fleet()
    worker = fleet.add_worker("host")
    worker.kill()  # One that is stopped would ask for no more work.
    sandbox = fleet.client.create(wait=False)
    assert fleet.redis.client.delete("host.host.bulk") == 1

    worker.start()
    sandbox.wait_until_running()

    assert sandbox.run("echo found").stdout == "found\n"


@pytest.mark.full
def test_a_silent_host_loses_its_sandboxes_and_cleans_up_when_it_returns(own_fleet):
    fleet = own_fleet(host_timeout_s=3, pool_size=0)
    worker = fleet.add_worker("host")
    sandbox = fleet.client.create()

    with worker.frozen():
        eventually(lambda: sandbox.refresh().state == "ended")

    with pytest.raises(SandboxEnded) as ended:
        sandbox.run("true")
    assert ended.value.reason == "host_lost"
    eventually(lambda: not leftovers(worker.host))
    assert fleet.client.create().run("echo back").stdout == "back\n"


@pytest.mark.full
def test_an_outage_of_redis_is_reported_as_such_and_counts_against_no_host(own_fleet):
    fleet = own_fleet(host_timeout_s=3)
    fleet.add_worker("host")
    sandbox = fleet.client.create()

    fleet.redis.stop()
    during = fleet.http.get("/v1/sandboxes")
    health = [fleet.http.get(path).status_code for path in ("/healthz", "/readyz")]
    time.sleep(4)
    fleet.redis.start()
    time.sleep(4)

    assert (during.status_code, during.json()["retryable"], health) == (503, True, [200, 503])
    assert sandbox.run("echo still here").stdout == "still here\n"
