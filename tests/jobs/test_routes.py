"""Jobs through the API, the clients and the command, on a real worker."""

import asyncio
import json
import random
import socket
from contextlib import nullcontext
from types import SimpleNamespace

import msgspec
import pytest

from sandfarm import AsyncClient, InvalidRequest, SandfarmError
from sandfarm.jobs.models import JobFile
from sandfarm_api.app import ENDPOINTS
from sandfarm_cli.jobs import target_within
from sandfarm_core.guest.link import GuestLink
from sandfarm_core.jobs.stored import MAX_STREAM_BYTES, ArtifactIndex, JobInput, load, result_of
from sandfarm_core.records import Span, Template
from sandfarm_core.storage.objects import FolderStore
from sandfarm_guest import protocol
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.jobs.run import run_job
from tests.support.processes import eventually


def run(client, command, **options):
    return client.jobs.wait(client.jobs.submit(command, **options).id, timeout=120)


def output(client, job, stream="stdout", **options):
    return b"".join(client.jobs.output(job.id, stream, **options))


def test_a_job_gets_its_inputs_and_its_exit_code_is_a_result(client):
    files = {"go": JobFile("#!/bin/sh\ncat - data/in; echo $WORD $PWD >&2; exit 3", 0o755), "data/in": b"\xff\0"}

    job = run(client, ["./go"], files=files, stdin="é", env={"WORD": "hello"}, cwd="/tmp/work")

    assert (job.state, job.attempts, job.error) == ("succeeded", 1, None)
    assert (job.result.exit_code, job.result.reason, job.result.stdout_size) == (3, "exited", 4)
    assert (output(client, job), output(client, job, "stderr")) == ("é".encode() + b"\xff\0", b"hello /tmp/work\n")
    assert (output(client, job, offset=2), output(client, job, offset=99)) == (b"\xff\0", b"")


def test_one_request_can_submit_and_wait_and_keeps_secrets_out_of_redis(container_farm, http):
    body = {"command": "cat a b", "files": {"a": "one ", "b": {"text": "two"}}, "env": {"TOKEN": "hunter2"}}

    reply = http.post("/v1/jobs", json=body, headers={"Prefer": "wait=60"})

    assert (reply.status_code, reply.json()["state"]) == (200, "succeeded")
    assert http.get(f"/v1/jobs/{reply.json()['id']}/output").text == "one two"
    assert b"hunter2" not in container_farm.redis.client.get(f"sf:task:{reply.json()['id']}")


def test_large_input_passes_and_output_is_capped(client):
    data = random.Random(1).randbytes(3 << 20)

    job = run(client, "cat; head -c 17M /dev/zero >&2", stdin=data)

    assert output(client, job) == data
    assert (job.result.stdout_truncated, job.result.stderr_truncated) == (False, True)
    assert job.result.stderr_size == MAX_STREAM_BYTES


def test_a_timeout_is_a_result_with_output_and_artifacts(client):
    job = run(client, "echo begun | tee log; sleep 60", timeout=3, collect=["log"])

    assert (job.state, job.result.reason, output(client, job)) == ("succeeded", "timeout", b"begun\n")
    assert client.jobs.artifact(job.id, "log") == b"begun\n"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"cwd": "/nowhere"}, "invalid_request"),
        ({"user": "nobody-here"}, "invalid_request"),
        ({"files": {"/etc/mine": ""}}, "permission_denied"),
        ({"deadline": 0.3}, "deadline_exceeded"),
    ],
)
def test_a_jobs_own_fault_fails_it_without_another_attempt(client, options, code):
    job = run(client, "sleep 60", **options)

    assert (job.state, job.error["code"], job.result) == ("failed", code, None)
    assert job.attempts <= 1
    assert (output(client, job), client.jobs.artifacts(job.id).files) == (b"", [])


def test_output_comes_while_the_job_runs_and_a_cancel_ends_it(client, http):
    job = client.jobs.submit("echo noise >&2; echo first; sleep 600")
    live = client.jobs.output(job.id, follow=True)

    assert next(live) == b"first\n"
    assert [found.id for found in client.jobs.list(state="running")] == [job.id]
    for rest in ("output", "artifacts", "artifact?path=a"):
        assert http.get(f"/v1/jobs/{job.id}/{rest}").json()["code"] == "not_finished"
    with pytest.raises(SandfarmError, match="has not ended"):
        client.jobs.wait(job.id, timeout=0.05)
    assert client.jobs.cancel(job.id).state == client.jobs.cancel(job.id).state == "canceled"
    assert list(live) == []


def test_a_follower_that_comes_late_misses_nothing(client):
    job = client.jobs.submit("seq 600000; echo done >&2; sleep 1; echo last")
    assert next(client.jobs.output(job.id, "stderr", follow=True)) == b"done\n"

    assert output(client, job, follow=True).split() == [b"%d" % n for n in range(1, 600_001)] + [b"last"]


def test_artifacts_are_collected_and_what_is_left_out_is_reported(client, http):
    script = """
        mkdir -p out/sub deep/$(seq -s/ 40); echo a > out/a; : > out/sub/é; echo b > /tmp/b; touch out/$'\\xff' ou
        ln -s /etc out/etc; ln -s /etc link; mkfifo out/pipe; truncate -s 300M huge
    """
    collect = ["./out/", "out/a", "/tmp/b", "link", "absent", "huge", "deep", "/etc/shadow"]

    job = run(client, script, collect=collect)

    found = client.jobs.artifacts(job.id)
    contents = {file.path: client.jobs.artifact(job.id, file.path) for file in found.files}
    assert contents == {"out/a": b"a\n", "out/sub/é": b"", "/tmp/b": b"b\n"}
    assert found.skipped == {
        "out/etc": "symlink",
        "out/pipe": "not_a_file",
        "out/\\udcff": "bad_name",
        "link": "symlink",
        "absent": "missing",
        "huge": "too_large",
        "deep/" + "/".join(map(str, range(1, 33))): "too_deep",
        "/etc/shadow": "permission_denied",
    }
    assert (job.result.artifacts, job.result.skipped) == (3, 8)
    assert http.get(f"/v1/jobs/{job.id}/artifact?path=out/a").headers["Content-Disposition"].startswith("attachment")
    assert http.get(f"/v1/jobs/{job.id}/artifact?path=link").status_code == 404


def test_collecting_stops_at_the_limit_and_says_so(client):
    job = run(client, "mkdir many; cd many; touch $(seq 1010)", collect=["many"])

    assert (job.result.artifacts, client.jobs.artifacts(job.id).skipped) == (1000, {"many": "too_many"})


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"command": ""}, "command"),
        ({"priority": 101}, "priority"),
        ({"timeout": 3e7}, "timeout"),
        ({"memory_mib": 1 << 29}, "memory_mib"),
        ({"template": "absent"}, "template"),
        ({"files": {"a": {"base64": "!"}}}, "files.a"),
        ({"files": {"a": {"mode": "755"}}}, "files.a"),
        ({"files": {"a": 7}}, "files.a"),
        ({"files": {"a\0": ""}}, "files.a"),
        ({"stdin": "\ud800"}, "stdin"),
        ({"stdin": "a", "stdin_base64": "YQ=="}, "stdin"),
        ({"collect": ["../up"]}, "collect.0"),
        ({"collect": "out"}, "collect"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_bad_input_names_the_job_and_the_field_and_queues_nothing(http, fields, named):
    good = {"command": "true"}

    for body, prefix in [(good | fields, ""), ({"jobs": [good, good | fields]}, "jobs.1.")]:
        reply = http.post("/v1/jobs", content=json.dumps(body))

        assert reply.status_code in (400, 404)
        assert reply.json()["message"].startswith(prefix + named)
    assert http.get("/v1/jobs").json()["data"] == []


@pytest.mark.parametrize("jobs", [[], [{"command": "true"}] * 1001, "true", None, [None]])
def test_a_bulk_request_holds_one_to_a_thousand_jobs(http, jobs):
    reply = http.post("/v1/jobs", json={"jobs": jobs})

    assert (reply.status_code, reply.json()["message"][:4]) == (400, "jobs")


def test_an_error_in_a_later_call_tells_which_jobs_were_accepted(client, monkeypatch):
    monkeypatch.setattr("sandfarm.jobs.submission.BYTES_PER_CALL", 50)

    with pytest.raises(InvalidRequest) as refused:
        client.jobs.submit_many([{"command": "true", "labels": {"n": "1"}}, {"command": "true", "priority": 999}])

    assert refused.value.details["accepted"] == [job.id for job in client.jobs.list(labels={"n": "1"})] != []


def test_another_projects_job_looks_like_a_missing_one_on_every_route(container_farm, http):
    job = run(container_farm.client, "echo secret | tee a", collect=["a"])
    with_ids = [endpoint for endpoint in ENDPOINTS if "<job_id>" in endpoint.path]
    assert len(with_ids) >= 5

    for endpoint in with_ids:
        query = {"path": "a"} if endpoint.path.endswith("/artifact") else {}
        reply = http.request(endpoint.method, endpoint.path.replace("<job_id>", job.id), params=query)

        assert (reply.status_code, reply.json()["message"]) == (404, f"there is no job '{job.id}'")
    assert http.get("/v1/jobs").json()["data"] == []


def test_nothing_stays_stored_after_a_replay_a_refusal_and_retention(container_farm, s3, client, http):
    def stored():
        return {*s3.keys("containers", "jobs/"), *s3.keys("containers", "job-inputs/")}

    before = stored()
    body, once = {"jobs": [{"command": "echo kept"}, {"command": "true"}]}, {"Idempotency-Key": "k"}
    ids = http.post("/v1/jobs", json=body, headers=once).json()["job_ids"]
    assert http.post("/v1/jobs", json=body, headers=once).json() == {"job_ids": ids}
    assert http.post("/v1/jobs", json={"command": "true"}, headers=once).status_code == 409
    unfit = http.post("/v1/jobs", json={"jobs": [{"command": "true"}, {"command": "true", "isolation": "microvm"}]})
    assert (unfit.status_code, unfit.json()["message"][:7]) == (422, "jobs.1:")
    assert [client.jobs.wait(job_id).state for job_id in ids] == ["succeeded"] * 2
    eventually(lambda: len(stored() - before) == 2)  # the input, and the one job's output

    container_farm.redis.client.zadd("sf:ended", {f"task:{job_id}": 0 for job_id in ids}, xx=True)

    eventually(lambda: not stored() - before)
    assert list(client.jobs.list()) == []


def test_the_asynchronous_client_does_the_same(container_farm, key):
    async def use():
        async with AsyncClient(container_farm.url, key) as client:
            (job_id,) = await client.jobs.submit_many([{"command": "echo hi | tee a", "collect": ["."]}])
            other = await client.jobs.submit("sleep 600")
            assert (await client.jobs.cancel(other.id)).state == (await client.jobs.get(other.id)).state == "canceled"
            assert b"".join([block async for block in client.jobs.output(job_id, follow=True)]) == b"hi\n"
            assert (await client.jobs.wait(job_id)).result.exit_code == 0
            assert "a" in [file.path for file in (await client.jobs.artifacts(job_id)).files]
            assert await client.jobs.artifact(job_id, "a") == b"hi\n"
            assert [job.id async for job in client.jobs.list()] == [other.id, job_id]

    asyncio.run(use())


def test_the_command_takes_a_job_from_submission_to_download(container_farm, tmp_path):
    (tmp_path / "in.txt").write_text("file ")
    options = ["--file", tmp_path / "in.txt", "--stdin", "-", "--collect", "/tmp/out", "-l", "via=command"]

    def job(*arguments, **more):
        return container_farm.command("job", *arguments, **more)

    job_id = job("submit", *options, "--", "cat in.txt - | tee /tmp/out; exit 4", input=b"stdin").stdout.strip()

    assert job("logs", "-f", job_id).stdout == b"file stdin"
    waited = job("wait", job_id, "--json")
    assert (waited.returncode, json.loads(waited.stdout)["result"]["artifacts"]) == (4, 1)
    listed = job("list", "-l", "via=command").stdout.splitlines()[1].split()
    assert listed[:4] == [job_id, b"succeeded", b"error", b"4"]
    assert job("download", job_id, "--to", tmp_path / "got").returncode == 0
    assert (tmp_path / "got/tmp/out").read_text() == "file stdin"


@pytest.mark.parametrize("path", ["../up", "a/../../up", "link/file", "/link/file", "."])
def test_a_download_cannot_land_outside_its_folder(tmp_path, path):
    (tmp_path / "link").symlink_to(tmp_path.parent)

    with pytest.raises(SandfarmError, match="outside"):
        target_within(tmp_path, path)


STARTED = {"type": "ok", "pid": 2, "stdin_offset": 0}
EXITED = {"type": "exit", "exit_code": 0, "signal": None, "reason": "exited", "duration_ms": 1}


def listing(name, kind="file"):
    entry = {"name": name, "path": name, "type": kind, "size": 1, "mode": 0, "modified_at": 0}
    entry |= {"owner": "user", "group": "user", "symlink_target": None}
    return {"type": "ok", "entries": [entry], "more_after": None}


@pytest.fixture
def run_against(tmp_path):
    """Runs a job that collects `.` on a lying agent. Each script is what it says on one connection."""
    objects, peers = FolderStore(tmp_path), []

    def run_attempt(*scripts):
        def connect():
            ours, theirs = socket.socketpair()
            theirs.sendall(b"".join(map(protocol.encode, [{"type": "hello", "version": 3}, *scripts[len(peers)]])))
            peers.append(theirs)
            return GuestLink(ours, 5)

        job = JobInput(command="x", env={}, cwd=None, user=None, stdin=b"", files={}, timeout_s=0.1, collect=["."])
        objects.create("input", packed := msgspec.msgpack.encode(job))
        task = SimpleNamespace(
            id="j", epoch=1, started_at=5, input=Span("input", 0, len(packed)), template=Template(name="", release="")
        )
        cache, fresh_sandbox = Cache(tmp_path / "cache"), lambda _: nullcontext(connect)
        no_volumes = {"capture_volumes": lambda: None, "draft": SimpleNamespace(upload=lambda: None)}
        return run_job(
            SimpleNamespace(task=task, objects=objects, cache=cache, fresh_sandbox=fresh_sandbox, **no_volumes)
        )

    yield run_attempt
    for peer in peers:
        peer.close()


def test_the_timeout_holds_although_the_agent_never_reports_it(run_against, monkeypatch):
    monkeypatch.setattr("sandfarm_workers.jobs.run.TIMEOUT_GRACE_S", 0.1)

    result = result_of(run_against([STARTED, protocol.Chunk(protocol.STDOUT, 0, b"so far")]))

    assert (result.reason, result.stdout.content.size, result.skipped) == ("timeout", 6, 1)


@pytest.mark.parametrize(
    "scripts",
    [
        [[STARTED, {"type": "nonsense"}]],
        [[STARTED, {"type": "gap", "stream": "stdout", "offset": 9}]],
        [[STARTED, EXITED], [listing("../../escape")]],
    ],
)
def test_an_agent_that_breaks_the_protocol_fails_its_job(run_against, scripts):
    outcome = run_against(*scripts)

    assert (outcome.result, outcome.failure.code) == (None, "guest_fault")


def test_a_file_that_is_larger_than_listed_does_not_pass_the_limit(run_against, monkeypatch, tmp_path):
    monkeypatch.setattr("sandfarm_workers.jobs.artifacts.MAX_ARTIFACT_BYTES", 1500)
    blocks = [protocol.Chunk(protocol.FILE, offset, bytes(1000)) for offset in (0, 1000)]

    result = result_of(run_against([STARTED, EXITED], [listing("liar")], [{"type": "ok"}, *blocks]))

    (skipped,) = load(FolderStore(tmp_path), result.index, ArtifactIndex).skipped
    assert (skipped.path, skipped.reason, result.artifacts) == ("liar", "too_large", 0)
    assert (tmp_path / "jobs/j/1-5").stat().st_size == result.index.size
