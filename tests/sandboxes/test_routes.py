from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from sandfarm import InvalidRequest, NotFound, SandboxEnded, Unavailable
from tests.support.processes import eventually

WAIT = {"Prefer": "wait=60"}


def test_a_create_is_accepted_and_readable_at_once(http, client):
    reply = http.post("/v1/sandboxes", json={"memory_mib": 300, "labels": {"a": "b"}, "env": {"TOKEN": "hunter2"}})
    sandbox = http.get(f"/v1/sandboxes/{reply.json()['sandbox_id']}")
    operation = http.get(f"/v1/operations/{reply.json()['operation_id']}", headers=WAIT).json()

    assert (reply.status_code, sandbox.status_code) == (202, 200)
    assert (sandbox.json()["memory_mib"], sandbox.json()["labels"]) == (512, {"a": "b"})
    assert "hunter2" not in reply.text + sandbox.text
    assert (operation["kind"], operation["state"], operation["error"]) == ("sandbox.create", "succeeded", None)
    times = [time for phase in operation["phases"] for time in (phase["started_at"], phase["ended_at"])]
    assert times == sorted(times)
    assert [phase["name"] for phase in operation["phases"]][:3] == ["queued", "dispatched", "claiming"]


def test_with_prefer_wait_the_answer_comes_when_the_operation_has_ended(http):
    created = http.post("/v1/sandboxes", headers=WAIT)
    deleted = http.delete(f"/v1/sandboxes/{created.json()['sandbox_id']}", headers={"Prefer": "respond-async, wait=60"})

    assert (created.status_code, created.json()["sandbox"]["state"]) == (200, "running")
    assert (deleted.status_code, deleted.json()["sandbox"]["end_reason"]) == (200, "deleted")


def test_an_idempotency_key_makes_one_sandbox_however_it_is_repeated(container_farm, http, client):
    def create(body, session=http):
        return session.post("/v1/sandboxes", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(create, [{"cpus": 1, "lifetime": 60}, {"lifetime": 60, "cpus": 1}] * 4))
    conflict = create({"cpus": 2})
    with container_farm.http_for(container_farm.new_project_key()) as other:
        elsewhere = create({"lifetime": 1}, other)

    assert {reply.json()["sandbox_id"] for reply in replies} == {sandbox.id for sandbox in client.list()}
    assert len(client.list()) == 1
    assert (conflict.status_code, conflict.json()["code"]) == (409, "idempotency_conflict")
    assert elsewhere.status_code == 202


def test_an_idempotency_key_runs_a_command_once(http, mine):
    def start(command):
        headers = WAIT | {"Idempotency-Key": "once"}
        return http.post(f"/v1/sandboxes/{mine.id}/commands", json={"command": command, "stdin": "x"}, headers=headers)

    first, again, other = start("cat >> log; cat log"), start("cat >> log; cat log"), start("true")

    assert (first.json()["stdout"], again.json()["stdout"], mine.files.read("log")) == ("x", "x", b"x")
    assert other.status_code == 409


def test_lists_are_filtered_and_paged_newest_first(http, client):
    made = [client.create(labels={"n": str(number), "odd": str(number % 2), "note": "a=b&c"}) for number in range(5)]
    made[3].delete()

    def ids(found):
        return [sandbox.id for sandbox in found]

    assert ids(client.list()) == ids([made[4], made[2], made[1], made[0]])
    assert ids(client.list(labels={"odd": "1", "note": "a=b&c"})) == [made[1].id]
    assert ids(client.list(state="ended")) == [made[3].id]
    assert client.list(template="another") == []
    on_host = {host: http.get("/v1/sandboxes", params={"host": host}).json()["data"] for host in ("plain", "another")}
    assert (len(on_host["plain"]), on_host["another"]) == (4, [])
    first = http.get("/v1/sandboxes", params={"limit": 2}).json()
    second = http.get("/v1/sandboxes", params={"limit": 2, "cursor": first["next_cursor"]}).json()
    assert [item["id"] for item in first["data"] + second["data"]] == ids(client.list())
    assert second["next_cursor"] is None
    assert [op.kind for op in client.operations.list(sandbox_id=made[3].id)] == ["sandbox.delete", "sandbox.create"]
    assert list(client.operations.list(state=["queued", "running", "failed"])) == []


def test_a_sandbox_ends_when_its_lifetime_does_and_says_so(client):
    sandbox = client.create(lifetime=600)
    sandbox.extend(1)
    assert sandbox.info.expires_at <= datetime.now(UTC) + timedelta(seconds=1)

    eventually(lambda: sandbox.refresh().state == "ended")

    assert sandbox.info.ended_at >= sandbox.info.expires_at
    for call in (lambda: sandbox.run("true"), lambda: sandbox.files.read("a"), lambda: sandbox.extend(9)):
        with pytest.raises(SandboxEnded, match="lifetime ran out") as ended:
            call()
        assert ended.value.reason == "expired"
    sandbox.delete()
    assert sandbox.info.end_reason == "expired"


def test_deleting_a_sandbox_under_a_command_raises_the_reason_there(mine):
    with mine.start("echo started; sleep 600") as command:
        next(iter(command))
        mine.delete()

        with pytest.raises(SandboxEnded) as ended:
            command.wait()
    assert ended.value.reason == "deleted"


def test_a_download_that_is_cut_short_never_looks_whole(mine):
    mine.run("truncate --size 1G big")
    download = mine.files.stream("big")
    next(download)

    mine.delete()

    with pytest.raises(Unavailable):
        sum(map(len, download))


def test_what_the_farm_cannot_give_is_refused_at_once(client):
    with pytest.raises(InvalidRequest, match="isolation=microvm"):
        client.create(isolation="microvm")
    with pytest.raises(InvalidRequest, match="cpus=32"):
        client.create(cpus=32)
    with pytest.raises(NotFound, match="template 'bse'"):
        client.create("bse")
    assert client.list(state=["queued", "ended"]) == []
