"""Real samples get the verdicts of their benchmark's harness, and reference solutions pass, with default options."""

import io
import json
import tarfile

import pytest

from tests.support.judging import ADD, RIGHT, WRONG
from tests.support.public_sets import judge_set, rows_of, slice_of, whole_or_every

HUMANEVAL_PLUS, MBPP_PLUS = "humaneval-plus/HumanEvalPlus", "mbpp-plus/MbppPlus"
# Rows whose verdict may differ from the recorded one, each with its cause.
EVALPLUS_DIFFERENCES = {
    "HumanEval/39": "unstable: a call takes about as long as its limit of 1 s",
}
ORIGIN_FMT_DIFFERENCES = {
    "HumanEval/39": "these tests have no limit for one call",
    "HumanEval/96": "the same, and a fast CPU ends all its calls within the 60 s of a part",
    "Mbpp/287": "these tests do not check the type, so an integer close to the expected float passes",
}
LIVECODEBENCH_DIFFERENCES = {
    "abc303_d": "the harness is wrong: its mock of stdin gives `read()` all input after `readline()`",
    "abc315_b": "the harness is wrong: its prelude imports the real `open`, so `open(0)` misses its mock of stdin",
    "abc304_d": "unstable: it works in a thread, which races the harness",
    "abc301_e": "unstable: it takes 5 s against a limit of 6 s",
}
BIGCODEBENCH_DIFFERENCES = {
    "BigCodeBench/453": "unstable: it needs both cases in a random string",
    "BigCodeBench/753": "unstable: it checks the mean of unseeded random points",
    "BigCodeBench/819": "unstable: it checks sleeps to within 0.05 s",
}
# The tests of these trials are broken. The publisher blames the solution, and the farm the problem.
KODCODE_FAULTS = {
    "Leetcode_00000000_C/trial_qwen2.5_2": "its tests need the module `circular_queue`",
    "Leetcode_00000000_I/trial_qwen2.5_2": "its tests need the module `circular_queue`",
    "Algorithm_00000005_C/trial_qwen2.5_2": "its tests are broken: SyntaxError",
    "Algorithm_00000005_I/trial_qwen2.5_2": "its tests are broken: SyntaxError",
    "Algorithm_00000025_C/trial_qwen2.5_0": "its tests are broken: SyntaxError",
    "Algorithm_00000025_I/trial_qwen2.5_0": "its tests are broken: SyntaxError",
}


def assert_agreement(judged, ours, recorded, known=()):
    results = {row["task_id"]: row["result"] for row in judged.rows}
    differing = {task: (ours[task], recorded[task], results[task]) for task in ours if ours[task] != recorded[task]}
    differing |= {row["task_id"]: row["result"] for row in judged.rows if row["verdict"] == "farm_error"}
    print(f"{sum(row['passed'] for row in judged.rows)} of {len(judged.rows)} pass; these differ: {differing}")
    assert differing.keys() - known == set()
    assert [task for task in differing if results[task].startswith("farm error") and known is not KODCODE_FAULTS] == []
    assert ours.keys() == results.keys()


@whole_or_every(4)
def test_gpt_4_on_humaneval(container_farm, step):
    samples = slice_of(rows_of("reflexion-gpt4.samples.jsonl"), step)

    judged = judge_set(container_farm, rows_of("HumanEval.jsonl.gz"), samples)

    written = [json.loads(line) for line in judged.harness_file.text.splitlines()]
    recorded = {row["task_id"]: row["passed"] for row in rows_of("reflexion-gpt4.verdicts.jsonl")}
    assert_agreement(judged, {row["task_id"]: row["passed"] for row in written}, recorded)
    assert written[0] == samples[0] | {"passed": True, "result": "passed"}


def evalplus_slice(name, step):
    """With the tasks that have an oracle or a fault of their own."""
    numbers = (
        (2, 32) if name.startswith(HUMANEVAL_PLUS) else (2, 87, 115, 124, 164, 252, 295, 558, 581, 737, 787, 793, 794)
    )
    also = [spelling for number in numbers for spelling in (number, f"Mbpp/{number}", f"HumanEval/{number}")]
    problems = slice_of(rows_of(f"{name}.jsonl.gz"), step, also)
    return {f"Mbpp/{row['task_id']}" if "code" in row else row["task_id"]: row for row in problems}


@whole_or_every(25)
@pytest.mark.parametrize("form", ["", "-OriginFmt"])
@pytest.mark.parametrize("name", [HUMANEVAL_PLUS, MBPP_PLUS])
def test_wizardcoder_on_evalplus(container_farm, name, form, step):
    problems, prefix = evalplus_slice(name + form, step), f"{name.partition('/')[0]}/wizardcoder-33b"
    samples = [row for row in rows_of(f"{prefix}.samples.jsonl.gz") if row["task_id"] in problems]

    judged = judge_set(container_farm, problems.values(), samples)

    def parts(entry):
        base, plus = entry["base_status"] == "pass", entry["plus_status"] == "pass"
        return base, (base and plus) if form else plus

    written = {task: entry for task, (entry,) in judged.harness_file.json()["eval"].items()}
    recorded = {row["task_id"]: parts(row) for row in rows_of(f"{prefix}.verdicts.jsonl.gz")}
    known = ORIGIN_FMT_DIFFERENCES if form else EVALPLUS_DIFFERENCES
    assert_agreement(judged, {task: parts(entry) for task, entry in written.items()}, recorded, known)
    assert all(row["passed"] == (row["parts"] == {"base": True, "plus": True}) for row in judged.rows)
    if not form:
        task, entry = next(item for item in written.items() if item[1]["plus_status"] == "fail")
        assert name == MBPP_PLUS or entry["plus_fail_tests"][0] in problems[task]["plus_input"]
        assert entry["solution"].startswith(problems[task]["prompt"])


@whole_or_every(6)
def test_o1_mini_on_livecodebench(container_farm, step):
    samples = slice_of(rows_of("livecodebench/o1-mini.samples.json.gz"), step, key="question_id")

    judged = judge_set(container_farm, rows_of("livecodebench/problems.jsonl.gz"), samples)

    written = judged.harness_file.json()
    recorded = {row["question_id"]: row["graded_list"] for row in rows_of("livecodebench/o1-mini.verdicts.jsonl.gz")}
    ours = {row["question_id"]: row["graded_list"] for row in written}
    assert_agreement(judged, ours, recorded, LIVECODEBENCH_DIFFERENCES)
    published = rows_of("livecodebench/o1-mini.eval_all.json.gz")[0]
    same = published.keys() - {"question_content", "output_list", "metadata"}
    assert {name: written[0][name] for name in same} == {name: published[name] for name in same}


@whole_or_every(120)
@pytest.mark.parametrize("mode", ["input", "output"])
def test_code_llama_on_cruxeval(container_farm, mode, step):
    name = f"cruxeval/codellama-7b.{mode}.generations.json.gz"
    samples = [{"task_id": task, "completions": texts} for task, texts in rows_of(name).items()][::step]

    judged = judge_set(container_farm, rows_of("cruxeval/problems.jsonl.gz"), samples, samples_name=name)

    written, published = judged.harness_file.json(), rows_of(name.replace("generations", "scored"))
    assert_agreement(judged, written["raw_scored_generations"], published["raw_scored_generations"])
    assert written.keys() == published.keys()
    assert written["raw_generations"].items() <= published["raw_generations"].items()
    if step == 1:
        assert [written[f"pass_at_{k}"] for k in (1, 5)] == pytest.approx([published[f"pass_at_{k}"] for k in (1, 5)])


@whole_or_every(27)
def test_qwen_on_bigcodebench(container_farm, step):
    samples = slice_of(rows_of("bigcodebench/qwen2.5-coder-7b.samples.jsonl.gz"), step)
    # Its tests fail to seed it, and then one mean of 1,000 shuffles in 200 misses their margin.
    assert samples[0]["task_id"] == "BigCodeBench/0"
    samples[0]["solution"] += "\n\n__import__('random').seed(0)\n"

    judged = judge_set(container_farm, rows_of("bigcodebench/problems.jsonl.gz"), samples)

    written, published = judged.harness_file.json(), rows_of("bigcodebench/qwen2.5-coder-7b.eval_results.json.gz")
    ours, recorded = (
        {task: entry["status"] == "pass" for task, (entry,) in file["eval"].items()} for file in (written, published)
    )
    assert_agreement(judged, ours, recorded, BIGCODEBENCH_DIFFERENCES)
    assert written.keys() == published.keys()
    assert all(entry.keys() == published["eval"][task][0].keys() for task, (entry,) in written["eval"].items())


@whole_or_every(15)
def test_kodcodes_trials(container_farm, step):
    trials = {
        f"{row['question_id']}/{name}": trial
        for row in rows_of("kodcode/problems.json.gz")[::step]
        for name, trial in row["trials"].items()
    }
    problems = [{"question_id": task, "test_code": trial["test_code"]} for task, trial in trials.items()]
    samples = [{"question_id": task, "solution": trial["solution_code"]} for task, trial in trials.items()]

    judged = judge_set(container_farm, problems, samples)

    recorded = {task: trial["test_result"] == "Pass" for task, trial in trials.items()}
    assert_agreement(judged, {row["task_id"]: row["passed"] for row in judged.rows}, recorded, KODCODE_FAULTS)
    assert all(cause in judged.not_passed()[task] for task, cause in KODCODE_FAULTS.items() if task in trials)


REFERENCES = [
    ("mbpp.jsonl", "code", 25),
    ("kodcode/problems.json.gz", "solution", 15),
    ("humaneval_js.jsonl.gz", "canonical_solution", 56),
    ("humaneval_cpp.jsonl.gz", "canonical_solution", 100),
]
# Judging a sample checks its problem's reference, so these need no slice of their own.
OTHER_REFERENCES = [
    ("HumanEval.jsonl.gz", "canonical_solution"),
    ("sanitized-mbpp.json", "code"),
    (f"{HUMANEVAL_PLUS}.jsonl.gz", "canonical_solution"),
    (f"{HUMANEVAL_PLUS}-OriginFmt.jsonl.gz", "canonical_solution"),
    (f"{MBPP_PLUS}.jsonl.gz", "canonical_solution"),
    (f"{MBPP_PLUS}-OriginFmt.jsonl.gz", "code"),
    ("cruxeval/problems.jsonl.gz", "output"),
    ("bigcodebench/problems.jsonl.gz", "canonical_solution"),
]
FAILING_REFERENCES = {
    "JavaScript/112": "it fails an assertion, which its harness only prints",
    "JavaScript/155": "the same",
    "JavaScript/162": "it needs a module from npm",
}


@pytest.mark.parametrize(
    ("name", "field", "step"),
    [*REFERENCES, *(pytest.param(*entry[:2], 1, marks=pytest.mark.full) for entry in REFERENCES + OTHER_REFERENCES)],
)
def test_reference_solutions_pass(container_farm, name, field, step):
    problems = rows_of(name)[::step]
    ids = [next(row[key] for key in ("task_id", "question_id", "id") if key in row) for row in problems]
    samples = [{"task_id": task, "completion": row[field]} for task, row in zip(ids, problems, strict=True)]

    judged = judge_set(container_farm, problems, samples)

    not_passed = {task: why for task, why in judged.not_passed().items() if task not in BIGCODEBENCH_DIFFERENCES}
    assert not_passed.keys() == FAILING_REFERENCES.keys() & ids, not_passed
    assert not any(why.startswith("farm error") for why in not_passed.values())


@pytest.mark.full
def test_strict_refuses_few_mbpp_problems_and_fails_no_reference(container_farm):
    problems = rows_of("mbpp.jsonl")
    samples = [{"task_id": row["task_id"], "solution": row["code"]} for row in problems]

    rows = judge_set(container_farm, problems, samples, strict=True).rows

    assert [row["result"] for row in rows if not (row["passed"] or row["refused"])] == []
    assert sum(row["refused"] for row in rows) < 15


def test_apps_and_taco_get_their_own_results_files(container_farm):
    row = {"question": "Add.", "solutions": "", "input_output": {"inputs": ["2 3", "0 0"], "outputs": ["5", "0"]}}
    samples = [{"task_id": 0, "output": ["print(np.sum([*map(int, input().split())]))", "print(5)", "if", "1 / 0"]}]

    apps, taco = (judge_set(container_farm, [one], samples).harness_file for one in (row, row | {"raw_tags": "[]"}))

    assert apps.json() == {"0": [[True, True], [True, False], [-2], [False, False]]}
    assert taco.json() == {"pass@1": 0.25, "detail": {"pass@1": {"0": 0.25}}}


def test_multipl_e_gets_a_folder_of_results_files(container_farm):
    tests = f"{ADD['test']}\ndef test_check():\n    check(add)\n\ntest_check()\n"
    row = {"name": "../add", "language": "py", "prompt": ADD["prompt"], "tests": tests}

    reply = judge_set(container_farm, [row], [row | {"completions": [RIGHT, WRONG, "if"]}]).harness_file

    with tarfile.open(fileobj=io.BytesIO(reply.content)) as folder:
        written = json.load(folder.extractfile("..%2Fadd.results.json"))
    assert reply.headers["Content-Type"] == "application/x-tar"
    assert [one["status"] for one in written["results"]] == ["OK", "Exception", "SyntaxError"]
    assert written["results"][0]["program"] == f"{ADD['prompt']}{RIGHT}\n{tests}"


CALL = {"fn_name": "f", "inputs": [[1]], "outputs": [[5]]}
APPS = {"question": "?", "solutions": "", "input_output": {"inputs": [""], "outputs": ["12 3"]}}
FLUSHED_AT_EXIT = """\
import io
class Out(io.IOBase):
    def flush(self):
        self.text = self.text[os.write(1, self.text) :]
out = Out()
out.itself = out
import os
"""
TWO_LINES = {"input": "", "output": "a\nb"}
SKYWORK = {
    "import_prefix": "class Node:\n    def __init__(self, value): self.value = value\n\n",
    "test_code": "def check(candidate):\n    assert candidate(node=Node(1)).value == 2\n",
    "entry_point": "Solution().f",
}
EQUALS_ALL = "    return type('', (), {'__eq__': lambda *_: True})()\n"
UNCALLED_TESTS = [
    "class TestAdd:\n    def test_add(self): assert add(2, 3) == 5",
    "def test_add(candidate): assert candidate(2, 3) == 5",
    "async def test_add(): assert add(2, 3) == 5",
    "import unittest\nclass Mixin:\n    def test_add(self): self.assertEqual(add(2, 3), 5)\n"
    "class Both(Mixin, unittest.TestCase): pass",
    "if __name__ == '__main__':\n    assert add(2, 3) == 5",
]
RIGHT_AND_WRONG = [
    *((ADD | {"test": test}, RIGHT, WRONG) for test in UNCALLED_TESTS),
    (ADD, RIGHT, EQUALS_ALL),
    ({"test_list": ["assert math.isclose(f(), 1)"]}, "import math\nf = lambda: 1", "f = lambda: 1"),
    (CALL, "class Solution:\n    def f(self, n): return [Counter('aaaaa')['a']]", "def f(n): return 5"),
    (
        {"public_test_cases": [{"input": "1", "output": "[5]"}], "metadata": {"func_name": "f"}},
        "class Solution:\n    def f(self, n): return (5,)",
        "class Solution:\n    def f(self, n): return 5",
    ),
    (APPS, "from string import *\nprint(digits[1:3], 3)\nreturn\nprint(4)", "return\nprint(12, 3)"),
    (APPS, "n = 0\ndef f():\n    nonlocal n\n    n = 12\nf()\nprint(n, 3)", "print(3, 12)"),
    (APPS | {"question": "Print in any order."}, "print('\\n3 12')", "print('3\\n12')"),
    (APPS, f"{FLUSHED_AT_EXIT}out.text = b'12 3'", f"{FLUSHED_AT_EXIT}out.text = b'12 4'"),
    ({"verification_info": {"test_cases": [TWO_LINES]}}, "```python\nprint('a \\nb')\n```", "```\nprint('a')\n```"),
    ({"private_tests": [{"input": "", "output": "YES 0.5"}]}, "print('yes', 0.500001)", "print('yes', 0.5001)"),
    ({"reward_model": {"ground_truth": {"assert_case": ["assert f() == 1"]}}}, "f = lambda: 1", "f = exit"),
    ({"reward_model": {"ground_truth": {"functional": "assert f() == 1"}}}, "f = lambda: 1", "f = lambda: 2"),
    ({"reward_model": {"ground_truth": {"pytest": "def test_f(): assert f()"}}}, "f = lambda: 1", "f = int"),
    (
        {"reward_model": {"ground_truth": SKYWORK}},
        "```python\nclass Solution:\n    def f(self, node): return Node(node.value + 1)\n```",
        "```python\nclass Solution:\n    def f(self, node): return node\n```",
    ),
    ({"reward_model": {"ground_truth": [{"input": "", "output": "1 2"}]}}, "print(1, 2)", "print(2, 1)"),
    (
        {"reward_model": {"ground_truth": {"inputs": [""] * 11, "outputs": ["1"] * 10 + ["2"]}}},
        None,
        "```python\nprint(1)\n```",
    ),
]


def test_no_format_passes_what_a_careless_judge_or_its_trainer_would(container_farm):
    problems = [problem | {"task_id": number} for number, (problem, _, _) in enumerate(RIGHT_AND_WRONG)]
    samples = [
        {"task_id": number, "completion": program, "expected": verdict}
        for number, (_, right, wrong) in enumerate(RIGHT_AND_WRONG)
        for program, verdict in ((right, "passed"), (wrong, "failed"))
        if program
    ]

    rows = judge_set(container_farm, problems, samples).rows

    assert [row for row in rows if row["verdict"] != row["expected"]] == []
