"""Real model completions with recorded verdicts. The data is public, and is kept outside the project."""

import gzip
import json
from dataclasses import dataclass

import pytest

from tests.support.processes import ROOT

DATA = ROOT.parent / "shared" / "data"
# The recording harness runs a program with empty globals, so `__name__` is not "__main__".
_RUNNER = "import sys; exec(sys.stdin.read(), {})"


@dataclass
class Sample:
    task_id: str
    program: str
    passed: bool


def recorded_samples():
    if not DATA.exists():
        pytest.skip(f"the HumanEval data is not in {DATA}")
    with gzip.open(DATA / "HumanEval.jsonl.gz", "rt") as file:
        problems = {row["task_id"]: row for row in map(json.loads, file)}
    verdicts = {row["task_id"]: row["passed"] for row in _rows("reflexion-gpt4.verdicts.jsonl")}
    samples = []
    for row in _rows("reflexion-gpt4.samples.jsonl"):
        problem = problems[row["task_id"]]
        program = f"{problem['prompt']}{row['completion']}\n{problem['test']}\ncheck({problem['entry_point']})"
        samples.append(Sample(row["task_id"], program, verdicts[row["task_id"]]))
    return samples


def _rows(name):
    return map(json.loads, (DATA / name).read_text().splitlines())


def judge(client, sample, timeout):
    """Run a sample in a sandbox of its own. Returns that sandbox and whether the sample passed."""
    with client.create("base") as sandbox:
        return sandbox, sandbox.run(["python3", "-c", _RUNNER], stdin=sample.program, timeout=timeout).exit_code == 0
