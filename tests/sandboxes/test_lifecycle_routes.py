"""The rules of the lifecycle calls, which are the same on every back end."""

import asyncio
import time

import pytest

from sandfarm import AsyncClient, Client, InvalidRequest, NotFound, SandboxEnded, SandfarmError
from tests.support.processes import eventually

WAIT = {"Prefer": "wait=120"}


def test_forks_start_from_the_parents_disk_and_then_diverge(client):
    parent = client.create(labels={"family": "oak"}, env={"A": "1"})
    parent.files.write("name", "parent")

    forks = parent.fork(3)
    for fork in forks:
        fork.run('echo -n " $A $SANDFARM_SANDBOX_ID" >> name')

    assert [fork.files.read("name").decode() for fork in forks] == [f"parent 1 {fork.id}" for fork in forks]
    assert parent.files.read("name") == b"parent"
    assert len(client.list(labels={"family": "oak"})) == 4
    assert {fork.info.origin for fork in forks} == {parent.id}


@pytest.mark.full
def test_a_hundred_forks_run(own_fleet):
    fleet = own_fleet()
    fleet.add_worker("roomy", host_cpus=16, host_memory_mib=32768)
    parent = fleet.client.create()
    parent.files.write("name", "parent")

    assert [fork.files.read("name") for fork in parent.fork(100)] == [b"parent"] * 100


def test_the_reply_says_that_a_container_keeps_no_memory(http, mine):
    for verb in ("snapshots", "fork", "suspend", "wake"):
        reply = http.post(f"/v1/sandboxes/{mine.id}/{verb}", headers=WAIT)

        assert (reply.status_code, reply.json()["operation"]["state"], reply.json()["memory"]) == (
            200,
            "succeeded",
            False,
        )


def test_new_resources_are_readable_at_once_and_made_once(http, mine):
    def post(verb, **body):
        return http.post(f"/v1/sandboxes/{mine.id}/{verb}", json=body, headers={"Idempotency-Key": verb})

    first = post("fork", count=2)
    fork_ids = [fork["id"] for fork in first.json()["forks"]]

    assert first.status_code == 202
    assert [http.get(f"/v1/sandboxes/{fork_id}").status_code for fork_id in fork_ids] == [200, 200]
    assert [fork["id"] for fork in post("fork", count=2).json()["forks"]] == fork_ids
    assert post("fork", count=3).json()["code"] == "idempotency_conflict"
    http.get(f"/v1/operations/{first.json()['operation_id']}", headers=WAIT)
    snapshot = post("snapshots", name="once").json()["snapshot"]
    assert http.get("/v1/snapshots/once").json()["id"] == snapshot["id"]
    assert post("snapshots", name="once").json()["snapshot"]["id"] == snapshot["id"]


def test_a_snapshot_outlives_its_sandbox_and_belongs_to_one_project(container_farm, client, mine):
    mine.files.write("note", "kept")
    snapshot = mine.snapshot("v1.0")
    with pytest.raises(SandfarmError, match=r"snapshot 'v1\.0' already"):
        mine.snapshot("v1.0")
    mine.delete()

    with Client(container_farm.url, container_farm.new_project_key()) as stranger:
        for attempt in (stranger.snapshots.get, stranger.snapshots.delete, lambda s: stranger.create(snapshot=s)):
            with pytest.raises(NotFound):
                attempt(snapshot.id)
        with stranger.create() as theirs, pytest.raises(NotFound):
            theirs.rollback(snapshot)
    assert client.snapshots.list(sandbox_id=mine.id) == [snapshot]
    copy = client.create(snapshot="v1.0")
    client.snapshots.delete("v1.0")
    assert copy.files.read("note") == b"kept"
    assert client.snapshots.list() == []


def test_a_suspended_sandbox_is_snapshotted_forked_and_rolled_back_without_a_second_upload(client, mine):
    early = mine.snapshot()
    mine.files.write("note", "late")
    mine.suspend()

    late, (fork,) = mine.snapshot(), mine.fork()

    assert mine.state == "suspended"
    assert fork.files.read("note") == b"late"
    mine.rollback(early)
    assert (mine.state, mine.run("cat note").exit_code) == ("running", 1)
    mine.pause()
    mine.rollback(late)
    assert mine.files.read("note") == b"late"


def test_asking_for_the_state_that_it_is_in_succeeds(mine):
    states = [(step().state, mine.state) for step in (mine.wake, mine.pause, mine.pause, mine.suspend, mine.suspend)]

    assert states == [("succeeded", state) for state in ("running", "paused", "paused", "suspended", "suspended")]
    mine.delete()
    with pytest.raises(SandboxEnded, match="deleted"):
        mine.wake()


def test_a_command_that_a_suspension_ended_says_so(mine):
    with mine.start("echo up; sleep 999") as command:
        next(iter(command))
        mine.suspend()

        with pytest.raises(NotFound, match="without its memory"):
            command.wait()
    assert mine.refresh().state == "suspended"


def test_a_stream_does_not_go_on_across_a_rollback(mine):
    snapshot = mine.snapshot()
    with mine.start("echo up; sleep 999") as command:
        next(iter(command))
        mine.rollback(snapshot)

        with pytest.raises(NotFound, match="rolled back"):
            command.wait()


@pytest.mark.parametrize(("action", "state"), [("pause", "paused"), ("suspend", "suspended")])
def test_an_idle_sandbox_sleeps_but_not_under_a_command_and_a_call_wakes_it(client, action, state):
    sandbox = client.create()
    with sandbox.start("echo; sleep 4; echo done > note") as command:
        next(iter(command))
        sandbox.set_idle_policy(2, action)
        assert command.wait().exit_code == 0
    assert [operation.kind for operation in client.operations.list()] == ["sandbox.create"]

    eventually(lambda: sandbox.refresh().state == state)

    assert sandbox.files.read("note") == b"done\n"
    sandbox.set_idle_policy(None)
    assert (sandbox.info.idle_timeout, sandbox.info.on_idle) == (None, None)


@pytest.mark.parametrize(("action", "state"), [("pause", "paused"), ("suspend", "suspended")])
def test_a_call_can_ask_not_to_wake_a_sandbox(http, mine, action, state):
    def ask(part):
        return http.get(f"/v1/sandboxes/{mine.id}/{part}", headers={"Prefer": "wait=5, No-Wake"})

    parts = ["processes", "ports", "files?path=/etc/passwd", "files/entry?path=/", "files/entries?path=/"]
    assert {ask(part).status_code for part in parts} == {200}
    getattr(mine, action)()

    refusals = {(reply["code"], reply["message"]) for reply in (ask(part).json() for part in parts)}

    assert refusals == {("sandbox_not_ready", f"sandbox {mine.id} is {state}")}
    assert mine.refresh().state == state


def test_the_lifetime_stops_while_suspended_but_not_while_paused(client):
    paused, suspended = client.create(), client.create()
    paused.pause()
    suspended.suspend()
    for sandbox in (suspended, paused):
        sandbox.extend(1)

    eventually(lambda: paused.refresh().end_reason == "expired")

    assert suspended.refresh().expires_at.timestamp() > time.time() + 29 * 24 * 3600
    suspended.wake()
    eventually(lambda: suspended.refresh().end_reason == "expired")


def test_a_sandbox_can_rest_when_its_lifetime_ends_and_a_pause_can_stop_the_clock(client, http):
    expiring, paused = client.create(lifetime=0.001, on_expiry="suspend"), client.create(on_expiry="pause")
    assert http.patch(f"/v1/sandboxes/{paused.id}", json={"on_expiry": "end"}).json()["on_expiry"] == "end"
    http.post(f"/v1/sandboxes/{paused.id}/pause", json={"stops_clock": True})

    for sandbox, state in ((expiring, "suspended"), (paused, "paused")):
        eventually(lambda sandbox=sandbox: sandbox.refresh().clock_stopped_at)
        assert (sandbox.state, (sandbox.info.expires_at - sandbox.info.clock_stopped_at).days) == (state, 30)


def test_bad_requests_name_their_cause(client, mine):
    snapshot = mine.snapshot()
    larger = client.create(memory_mib=512)
    attempts = {
        "count": lambda: mine.fork(101),
        "lifetime": lambda: mine.fork(lifetime=10**7),
        "name": lambda: mine.snapshot("a/b"),
        "no id": lambda: mine.snapshot(snapshot.id),
        "another template release, size": lambda: larger.rollback(snapshot),
        "cannot shrink": lambda: client.create(snapshot=snapshot.id, disk_mib=256),
        "suspend it first": lambda: mine.wake(cpus=2),
        "largest size": lambda: mine.wake(disk_mib=1 << 20),
        "together with from_disk": lambda: mine.wake(from_disk=True, memory=True),
        "together with a snapshot": lambda: client.create(memory=True),
        "checkpoint_every": lambda: mine.set_checkpoints(1),
        "together with a template": lambda: client.create("polyglot", snapshot=snapshot.id),
        "together with idle_timeout": lambda: client.create(on_idle="suspend"),
        "idle_timeout": lambda: client.create(idle_timeout=0.5),
        "isolation=container|microvm": lambda: client.create(snapshot=snapshot.id, isolation="microvm"),
    }

    for cause, attempt in attempts.items():
        with pytest.raises(InvalidRequest, match=cause):
            attempt()


def test_the_asynchronous_client_does_the_same(container_farm, key):
    async def main():
        async with AsyncClient(container_farm.url, key) as client, client.create() as sandbox:
            await sandbox.files.write("note", "one")
            snapshot = await sandbox.snapshot()
            await sandbox.files.write("note", "two")
            await asyncio.gather(sandbox.pause(), sandbox.suspend(), sandbox.wake())
            (fork,) = await sandbox.fork()
            await sandbox.rollback(snapshot)
            async with fork:
                notes = [await each.files.read("note") for each in (sandbox, fork)]
            await client.snapshots.delete(*await client.snapshots.list())
            return notes

    assert asyncio.run(main()) == [b"one", b"two"]


def test_the_command_has_a_verb_for_each(container_farm, box):
    def sandfarm(*words):
        done = container_farm.command(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip(), done.stderr.decode()

    snapshot_id, remark = sandfarm("sandbox", "snapshot", box.id, "--name", box.id)
    assert "disk only" in remark
    assert snapshot_id in sandfarm("snapshot", "list", "--sandbox", box.id)[0]
    assert "is suspended" in sandfarm("sandbox", "suspend", box.id)[1]
    assert '"sandbox.rollback"' in sandfarm("sandbox", "rollback", box.id, snapshot_id, "--json")[0]
    assert '"checkpoint_every": 600' in sandfarm("sandbox", "checkpoints", box.id, "600", "--json")[0]
    assert '"checkpoint_every": null' in sandfarm("sandbox", "checkpoints", box.id, "0", "--json")[0]
    sandfarm("sandbox", "suspend", box.id)
    sandfarm("sandbox", "wake", box.id, "--memory-mib", "300")
    assert box.refresh().memory_mib == 512
    made = [
        sandfarm("sandbox", "create", "--snapshot", box.id, "--disk-mib", "4096", "--checkpoint-every", "600")[0],
        *sandfarm("sandbox", "fork", box.id, "-n2")[0].split(),
    ]
    assert [container_farm.client.get(sandbox_id).info.origin for sandbox_id in made] == [snapshot_id, box.id, box.id]
    sandfarm("sandbox", "delete", *made)
    sandfarm("snapshot", "delete", snapshot_id)
