"""Reference solutions of public problem sets."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.humaneval import DATA
from tests.support.judging import evaluate


def rows_of(name):
    if not DATA.exists():
        pytest.skip(f"the public problem sets are not in {DATA}")
    with (gzip.open if name.endswith(".gz") else open)(DATA / name, "rt") as file:
        return json.load(file) if name.endswith(".json") else list(map(json.loads, file))


def not_passed(farm, problems, field, **options):
    samples = [{"task_id": problem["task_id"], "completion": problem[field]} for problem in problems]
    rows = evaluate(farm, problems, samples, **options)
    assert [row["task_id"] for row in rows] == [problem["task_id"] for problem in problems]
    return {row["task_id"]: row for row in rows if not row["passed"]}


@pytest.mark.parametrize("strict", [False, True])
def test_humaneval(container_farm, strict):
    assert not_passed(container_farm, rows_of("HumanEval.jsonl.gz"), "canonical_solution", strict=strict) == {}


@pytest.mark.parametrize("name", ["mbpp.jsonl", pytest.param("sanitized-mbpp.json", marks=pytest.mark.full)])
def test_mbpp(container_farm, name):
    assert not_passed(container_farm, rows_of(name), "code") == {}


@pytest.mark.full
def test_strict_refuses_a_few_mbpp_problems_and_fails_no_reference(container_farm):
    rows = not_passed(container_farm, rows_of("mbpp.jsonl"), "code", strict=True)

    assert {name: row for name, row in rows.items() if not row["refused"]} == {}
    assert 0 < len(rows) < 15


@pytest.mark.full
def test_humaneval_x_javascript(container_farm):
    rows = not_passed(container_farm, rows_of("humaneval_js.jsonl.gz"), "canonical_solution")

    assert list(rows) == ["JavaScript/112", "JavaScript/155", "JavaScript/162"]


@pytest.mark.parametrize("step", [40, pytest.param(1, marks=pytest.mark.full)])
def test_cpp_verdicts_are_those_of_compiling_and_running_directly(container_farm, step):
    problems = rows_of("humaneval_cpp.jsonl.gz")[::step]
    problems[1]["canonical_solution"] = problems[0]["canonical_solution"]

    def directly(problem):
        source = f"{problem['prompt']}{problem['canonical_solution']}\n{problem['test']}"
        script = "cd $(mktemp -d); g++ -std=c++17 -O2 -w -x c++ - -lcrypto || exit 200; ./a.out"
        return {0: "passed", 200: "compile_error"}.get(
            sandbox.run(script, stdin=source, timeout=120).exit_code, "failed"
        )

    with container_farm.client.create("polyglot", cpus=2, memory_mib=1024) as sandbox, ThreadPoolExecutor(2) as pool:
        expected = dict(zip((problem["task_id"] for problem in problems), pool.map(directly, problems), strict=True))
    rows = not_passed(container_farm, problems, "canonical_solution")

    assert {name: rows[name]["verdict"] if name in rows else "passed" for name in expected} == expected
    assert len(problems) / 2 > len(rows) > 0
