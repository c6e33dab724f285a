"""Evaluations over plain HTTP."""

import json

ADD = {
    "task_id": "add",
    "prompt": "def add(a, b):\n",
    "entry_point": "add",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
}
RIGHT, WRONG = "    return a + b\n", "    return a - b\n"


def evaluate(farm, problems, samples, **options):
    """Returns the rows of the results."""
    reply = farm.http.post("/v1/evaluations", json={"problems": problems, "samples": samples, **options})
    assert reply.status_code == 202, reply.text
    return results_of(farm, reply.json()["id"])


def results_of(farm, evaluation_id):
    path = f"/v1/evaluations/{evaluation_id}"
    while not farm.http.get(path, headers={"Prefer": "wait=60"}).json()["ended_at"]:
        pass
    return [json.loads(line) for line in farm.http.get(f"{path}/results").content.splitlines()]


def judge_on(farm, problem, programs, **options):
    """Judge completions of one problem. So few of them share one sandbox, in order."""
    samples = [{"task_id": problem.get("task_id", 0), "completion": program} for program in programs]
    return evaluate(farm, [problem], samples, **options)
