"""How a job's work went, wherever a job is shown or counted, and running one again."""

import json

import pytest

from sandfarm import NotFound

COMMANDS = {
    "ok": ("true", {}),
    "error": ("exit 3", {}),
    "timeout": ("sleep 60", {"timeout": 0.1}),
    "out_of_memory": ("python3 -c 'bytearray(b\"x\" * (1 << 30))'", {}),
    "no_result": ("sleep 60", {"deadline": 0.001}),
}


def test_each_outcome_is_shown_listed_and_counted_apart_from_the_state(container_farm, client, http):
    ids = {outcome: client.jobs.submit(command, **more).id for outcome, (command, more) in COMMANDS.items()}
    killed, waiting = client.jobs.submit("kill -9 $$"), client.jobs.submit("sleep 60")
    assert waiting.outcome is None
    ids["canceled"] = client.jobs.cancel(waiting.id).id

    ended = {outcome: client.jobs.wait(job_id) for outcome, job_id in ids.items()}

    assert [job.outcome for job in ended.values()] == list(ids)
    assert [job.state for job in ended.values()] == [*["succeeded"] * 4, "failed", "canceled"]
    assert client.jobs.wait(killed.id).outcome == "error"
    assert {job.id for job in client.jobs.list(outcome=["error", "timeout"])} == {
        killed.id,
        ids["error"],
        ids["timeout"],
    }
    assert client.stats().job_outcomes == dict.fromkeys(ids, 1) | {"error": 2}
    assert http.get("/v1/jobs?outcome=fine").status_code == 400


def test_the_command_filters_by_outcome_and_runs_a_job_again(container_farm):
    job = container_farm.client.jobs.submit("exit 3", labels={"test": "outcomes"})
    container_farm.client.jobs.wait(job.id)

    def listed(outcome):
        return container_farm.command("job", "list", "-l", "test=outcomes", "--outcome", outcome).stdout.decode()

    assert listed("error").splitlines()[1].split()[:4] == [job.id, "succeeded", "error", "3"]
    assert job.id not in listed("ok")
    again = json.loads(container_farm.command("job", "rerun", job.id, "--json").stdout)
    assert (again["id"] != job.id, again["labels"]) == (True, job.labels)


def test_a_job_that_is_run_again_gets_all_that_the_first_did(container_farm, client, stranger, http):
    client.volumes.create("runs", size_mib=256)
    command = "cat - note; echo $WORD $PWD $(id -un) $https_proxy; echo run >> /runs/log; cp /runs/log kept"
    options = {"stdin": b"\xffin ", "files": {"note": "file "}, "env": {"WORD": "hush"}, "cwd": "/tmp", "user": "root"}
    options |= {"collect": ["kept"], "volumes": {"/runs": "runs"}, "network": "python-packages", "timeout": 77}
    first = client.jobs.wait(client.jobs.submit(command, labels={"a": "b"}, priority=3, memory_mib=512, **options).id)

    again = client.jobs.wait(client.jobs.rerun(first.id).id)

    assert again.id != first.id
    assert b"".join(client.jobs.output(again.id)).startswith(b"\xffin file hush /tmp root")
    assert client.jobs.artifact(again.id, "kept") == b"run\nrun\n"
    assert (again.labels, again.priority, again.memory_mib) == ({"a": "b"}, 3, 512)
    stored = container_farm.store.tasks.get_many([first.id, again.id])
    assert stored[0].template.network == stored[1].template.network is not None
    shown = {"command": command, "cwd": "/tmp", "user": "root", "timeout": 77, "env": ["WORD"], "files": ["note"]}
    assert http.get(f"/v1/jobs/{again.id}/input").json() == shown | {"collect": ["kept"]}
    with pytest.raises(NotFound):
        stranger.jobs.rerun(first.id)


def test_a_search_finds_part_of_an_id_a_template_or_a_label(client, http):
    one, other = (client.jobs.submit("true", labels=labels).id for labels in ({"Team": "Blüte"}, {"run": "7"}))

    def found(text):
        return [job["id"] for job in http.get("/v1/jobs", params={"search": text}).json()["data"]]

    assert [found(text) for text in ("BLÜ", "team=bl", one[5:], "run=7")] == [[one], [one], [one], [other]]
    assert [found(text) for text in ("bas", "", "nothing")] == [[other, one], [other, one], []]


def test_a_job_whose_image_could_not_be_imported_tries_that_again(client):
    first = client.jobs.wait(client.jobs.submit("true", image="127.0.0.1:1/absent").id)

    again = client.jobs.wait(client.jobs.rerun(first.id).id)

    assert [(job.outcome, job.error["code"]) for job in (first, again)] == [("no_result", "build_failed")] * 2
