import json
from itertools import islice

import httpx
import pytest

from sandfarm import Operation, SandboxInfo
from sandfarm_core.states import EndReason
from tests.support.judging import ADD, RIGHT


def blocks(response):
    """The blocks of an event stream, as dictionaries. A comment has the key ""."""
    block = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            block[name] = value
        else:
            yield block
            block = {}


def events(response):
    return (block for block in blocks(response) if "event" in block)


def test_an_operations_events_are_replayed_from_any_point(http, mine):
    path = f"/v1/operations/{mine.info.operation_id}/events"

    whole = http.get(path)
    everything = list(events(whole))
    resumed = list(events(http.get(path, headers={"Last-Event-ID": everything[1]["id"]})))
    past_the_end = http.get(path, headers={"Last-Event-ID": everything[-1]["id"]})

    states = [json.loads(event["data"])["state"] for event in everything]
    assert (states[0], states[-2:]) == ("queued", ["running", "succeeded"])
    assert resumed == everything[2:]
    assert past_the_end.status_code == 204
    assert whole.headers["Content-Type"].startswith("text/event-stream")


def test_an_operations_earlier_versions_are_those_that_its_project_logged(world):
    sandbox = world.submit()
    for host in ("bad", "good"):
        world.heartbeat(host)
    world.admit()
    world.store.sandboxes.mark_ended(world.claim(sandbox).sandbox, EndReason.START_FAILED, "no", try_elsewhere=True)
    world.admit()
    world.work(sandbox)

    logged = [event for event in world.store.events.of_project("p", 0) if event.id == sandbox.operation_id]

    assert {event.host for event in logged} == {None, "bad", "good"}
    assert world.store.events.of_operation(sandbox.operation_id, 0) == logged


def test_a_projects_stream_is_live_private_and_has_heartbeats(container_farm, http, client):
    with http.stream("GET", "/v1/events") as response:
        stream = blocks(response)
        assert {"": "heartbeat"} in islice(stream, 3)
        container_farm.client.create().delete()
        sandbox = client.create(labels={"note": "line\n\nevent: forged"})
        sandbox.delete()

        records = (json.loads(block["data"]) for block in stream if block.get("event") == "sandbox")
        seen = [(record["id"], record["state"]) for record in islice(records, 5)]

    assert seen == [(sandbox.id, state) for state in ("queued", "starting", "running", "stopping", "ended")]


def test_a_projects_stream_resumes_and_admits_what_it_has_lost(container_farm, client, key, mine):
    first, second, third = islice(client.events(after=0), 3)
    assert [first.id, second.id, third.id] == [1, 2, 3]
    assert {type(event.record) for event in (first, second, third)} == {Operation, SandboxInfo}
    assert next(client.events(after=2)) == third

    project = container_farm.store.api_keys.find(key).project
    container_farm.redis.client.xtrim(f"sf:project:{project}:events", minid="3-0", approximate=False)

    gap, after_it = islice(client.events(after=0), 2)
    assert (gap.record, after_it) == (None, third)


def test_many_streams_share_one_subscription_per_process(container_farm, http):
    streams = [http.send(http.build_request("GET", "/v1/events"), stream=True) for _ in range(40)]
    try:
        assert {stream.status_code for stream in streams} == {200}
        assert container_farm.redis.client.pubsub_numsub("sf:0:changes") == [(b"sf:0:changes", 2)]
    finally:
        for stream in streams:
            stream.close()


def test_jobs_and_evaluations_are_in_the_projects_stream(client):
    job = client.jobs.wait(client.jobs.submit("true").id)
    client.evaluate([ADD], [{"task_id": "add", "completion": RIGHT}])

    ended = (event.record for event in client.events(after=0) if event.record.state == "succeeded")

    assert (next(ended), next(ended).verdicts) == (job, {"passed": 1})


def test_a_revoked_key_loses_its_stream(container_farm, http, key):
    with http.stream("GET", "/v1/events") as response:
        container_farm.client.request("DELETE", f"/v1/keys/{container_farm.store.api_keys.find(key).id}")

        with pytest.raises(httpx.RemoteProtocolError):
            list(islice(blocks(response), 20))
