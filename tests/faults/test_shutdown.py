"""SIGTERM costs users nothing, so a fleet can be upgraded while it works."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sandfarm import Client
from tests.support.processes import eventually
from tests.support.services import lasting_port


def test_each_role_finishes_or_hands_over_its_work(own_fleet):
    fleet = own_fleet(pool_size=0, heartbeat_s=600, host_timeout_s=600)
    worker, client, wait = fleet.add_worker("host"), fleet.client, {"Prefer": "wait=100"}
    sandbox = client.create()
    job = client.jobs.submit("sleep infinity")
    command = {"command": "while ! test -e go; do sleep 0.1; done; echo finished"}
    other = fleet.add_api("other", lasting_port())

    with ThreadPoolExecutor() as threads, fleet.http.stream("GET", "/v1/events") as stream:
        inline = threads.submit(fleet.http.post, f"/v1/sandboxes/{sandbox.id}/commands", json=command, headers=wait)
        with Client(f"http://127.0.0.1:{other.port}", fleet.key, retry_for=120) as elsewhere:
            eventually(lambda: elsewhere.get(sandbox.id).processes() and elsewhere.jobs.get(job.id).started_at)
            fleet.api.process.terminate()
            with pytest.raises(httpx.RemoteProtocolError):  # It is cut while the request is still in flight.
                stream.read()
            elsewhere.get(sandbox.id).run("touch go")
        assert inline.result().json()["stdout"] == "finished\n"
    assert fleet.api.process.wait(120) == 0
    assert not re.search("graceful timeout|Traceback", fleet.api.output())

    worker.process.terminate()
    assert worker.process.wait(120) == 0
    (task,) = fleet.store.tasks.get_many([job.id])
    assert (task.state, task.faults, task.epoch) == ("queued", 0, 1)

    fleet.scheduler.process.terminate()
    assert fleet.scheduler.process.wait(120) == 0
    assert not fleet.store.stats.overview(None).has_scheduler


@pytest.mark.full
def test_operations_that_wait_for_the_object_store_hold_up_no_others(own_fleet, own_s3, folder_store):
    fleet = own_fleet(pool_size=0, **own_s3.new_bucket("slow", copy_of=folder_store))
    fleet.add_worker("host", host_cpus=4)
    slow = [fleet.client.create() for _ in range(12)]

    with own_s3.frozen():
        suspends = [fleet.http.post(f"/v1/sandboxes/{each.id}/suspend", json={}).json() for each in slow]
        operations = [suspend["operation_id"] for suspend in suspends]
        eventually(lambda: all(fleet.client.operations.get(each).phases[-1].name == "uploading" for each in operations))
        with fleet.client.create() as other:
            other.pause()
            assert other.run("echo prompt").stdout == "prompt\n"
        assert {fleet.client.operations.get(each).state for each in operations} == {"running"}

    assert {fleet.client.operations.get(each, wait=100).state for each in operations} == {"succeeded"}
