"""What the API says of an evaluation for a person to read: its outcome, score, samples and report."""

from dataclasses import asdict

import pytest

from sandfarm.evaluations.report.page import render
from sandfarm.evaluations.scores import Scoring, summarize
from tests.support.judging import ADD, RIGHT, WRONG

BROKEN = ADD | {"task_id": "broken", "canonical_solution": WRONG}


def samples_of(task_id, *completions):
    return [{"task_id": task_id, "completion": completion} for completion in completions]


def judged(client, problems, samples, **options):
    return client.evaluations.wait(client.evaluations.submit(problems, samples, **options).id)


def test_an_outcome_says_whether_there_is_a_score_to_trust(client, http):
    runs = {
        "ok": judged(client, [ADD], samples_of("add", WRONG)),
        "partly_judged": judged(client, [ADD, BROKEN], samples_of("add", RIGHT) + samples_of("broken", RIGHT)),
        "not_judged": judged(client, [BROKEN], samples_of("broken", RIGHT, RIGHT)),
    }

    assert [(run.state, run.outcome, run.judged) for run in runs.values()] == [
        ("succeeded", outcome, count) for outcome, count in zip(runs, (1, 1, 0), strict=True)
    ]
    assert client.stats().evaluation_outcomes == dict.fromkeys(runs, 1) | {"canceled": 0}
    for outcome, run in runs.items():
        assert [each["id"] for each in http.get(f"/v1/evaluations?outcome={outcome}").json()["data"]] == [run.id]


def test_a_task_that_its_publisher_left_broken_does_not_spoil_the_outcome(client):
    testless = {"task_id": 12, "question": "?", "solutions": "", "input_output": '{"inputs": [], "outputs": []}'}

    run = judged(client, [ADD, testless], samples_of("add", RIGHT) + samples_of(12, "print()"))

    assert (run.outcome, run.judged, run.verdicts["farm_error"]) == ("ok", 1, 1)
    assert client.stats().evaluation_outcomes["ok"] == 1


def test_one_that_is_canceled_before_it_begins_has_judged_nothing(container_farm, client, http):
    container_farm.client.projects.set_quotas(client.stats().project, cpus=1)
    with client.create():
        waiting = client.evaluations.submit([ADD], samples_of("add", *[RIGHT] * 12))
        assert [each["id"] for each in http.get("/v1/evaluations?state=queued").json()["data"]] == [waiting.id]
        assert http.get(f"/v1/evaluations/{waiting.id}/samples").json()["data"] == []
        assert http.get(f"/v1/evaluations/{waiting.id}/score").json()["code"] == "not_finished"

        canceled = client.evaluations.cancel(waiting.id)

    assert (waiting.outcome, canceled.outcome, canceled.judged, canceled.samples) == (None, "canceled", 0, 12)
    assert http.get(f"/v1/evaluations/{waiting.id}/score").json()["pass_at_k"] == []


@pytest.fixture
def mixed(client):
    problems = [ADD | {"task_id": number} for number in range(30)]
    samples = [sample for n in range(30) for sample in samples_of(n, *[RIGHT] * (n % 11), *[WRONG] * (10 - n % 11))]
    return judged(client, problems, [*samples, *samples_of(17, "(")])


def test_the_score_and_the_report_are_those_of_the_command(client, http, mixed):
    results = client.evaluations.results(mixed.id)
    summary = summarize(results)

    score = http.get(f"/v1/evaluations/{mixed.id}/score?by_task=true").json()
    report = http.get(f"/v1/evaluations/{mixed.id}/report")

    assert score["pass_at_k"] == list(map(asdict, summary.pass_at_k))
    assert [figure["k"] for figure in score["pass_at_k"]] == [1, 10]
    assert score["by_task"][17] == {"task_id": "17", "samples": 11, "judged": 11, "passed": 6, "uncounted": 0}
    assert report.text == render(mixed, results, Scoring(results))
    assert report.headers["Content-Disposition"].startswith("attachment")


def test_pages_of_samples_give_each_match_once(client, http, mixed):
    def walk(**query):
        page = {"next_cursor": 0}
        while page["next_cursor"] is not None:
            page = http.get(
                f"/v1/evaluations/{mixed.id}/samples", params=query | {"cursor": page["next_cursor"]}
            ).json()
            yield from page["data"]

    verdicts = [result.verdict for result in client.evaluations.results(mixed.id)]

    failed = sorted(sample["position"] for sample in walk(verdict="failed", limit=7))
    assert failed == [position for position, verdict in enumerate(verdicts) if verdict == "failed"]
    assert [(sample["task_id"], sample["code"]) for sample in walk(verdict="compile_error")] == [("17", "(")]
    assert len(list(walk(task_id="17", limit=4))) == 11
