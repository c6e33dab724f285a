"""The benchmarks' own harnesses, each with one worker for each core and otherwise its defaults."""

import gzip
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bench.confinement import Confinement, confinement
from bench.verdicts import Verdicts, read_verdicts

_WORKERS = len(os.sched_getaffinity(0))
_OPENAI_PROGRAM = """
import sys
from human_eval.evaluation import evaluate_functional_correctness as evaluate
evaluate(sample_file="samples.jsonl", problem_file="problems.jsonl", n_workers=int(sys.argv[1]), k=[1, 10])
"""
# What `evalplus.evaluate` imports. The package's other dependencies are for generating samples.
_EVALPLUS_NEEDS = (
    *("appdirs", "datasets", "fire", "multipledispatch", "numpy", "psutil", "rich", "tempdir", "termcolor", "tqdm"),
    *("tree-sitter", "tree-sitter-python", "wget"),
)
# Its own command imports PyTorch and takes problems only from Hugging Face, so this makes the same calls.
_LIVECODEBENCH_PROGRAM = """
import json, sys
from lcb_runner.benchmarks import CodeGenerationProblem
from lcb_runner.evaluation import codegen_metrics, extract_instance_results
problems = {row["question_id"]: CodeGenerationProblem(**row) for row in map(json.loads, open("problems.jsonl"))}
samples = {row["question_id"]: row["code_list"] for row in json.load(open("samples.json"))}
tests = [problems[question].get_evaluation_sample() for question in samples]
_, results, _ = codegen_metrics(tests, list(samples.values()), num_process_evaluate=int(sys.argv[1]))
with open("graded.json", "w") as file:
    json.dump(dict(zip(samples, extract_instance_results(results))), file)
"""


@dataclass(frozen=True)
class Files:
    problems: Path
    samples: Path


@dataclass(frozen=True)
class Run:
    seconds: float
    verdicts: Verdicts
    samples_cpu_s: Sequence[float] = ()  # which only Sandfarm tells


class Harness(Protocol):
    def run(self) -> Run: ...


def unpacked(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _copy_in(files: Files, place: Confinement, samples_name: str = "samples.jsonl") -> None:
    (place.home / "problems.jsonl").write_bytes(unpacked(files.problems))
    (place.home / samples_name).write_bytes(unpacked(files.samples))


@dataclass(frozen=True)
class OpenAi:
    place: Confinement

    def run(self) -> Run:
        seconds = self.place.time_python(["-c", _OPENAI_PROGRAM, _WORKERS])
        return Run(seconds, read_verdicts(self.place.home / "samples.jsonl_results.jsonl"))


class EvalPlus:
    def __init__(self, place: Confinement) -> None:
        self._place = place
        self._cache = place.home / "cache"
        self.idle_s: list[float] = []  # For each run. Its watchdog thread sleeps 20 s at a time, and delays the exit.

    def forget_expected_outputs(self) -> None:
        shutil.rmtree(self._cache, ignore_errors=True)

    def run(self) -> Run:
        results = self._place.home / "samples_eval_results.json"
        results.unlink(missing_ok=True)  # or it would only print them again
        seconds = self._place.time_python(
            ["-m", "evalplus.evaluate", "--dataset=humaneval", "--samples=samples.jsonl", f"--parallel={_WORKERS}"],
            {"HUMANEVAL_OVERRIDE_PATH": "problems.jsonl", "XDG_CACHE_HOME": str(self._cache)},
        )
        self.idle_s.append(time.time() - results.stat().st_mtime)
        tasks = json.loads(results.read_bytes())["eval"].items()
        return Run(
            seconds, {task: [r["base_status"] == r["plus_status"] == "pass" for r in rows] for task, rows in tasks}
        )


@dataclass(frozen=True)
class LiveCodeBench:
    place: Confinement

    def run(self) -> Run:
        seconds = self.place.time_python(["-c", _LIVECODEBENCH_PROGRAM, _WORKERS])
        return Run(seconds, json.loads((self.place.home / "graded.json").read_bytes()))


@contextmanager
def openai(files: Files) -> Iterator[OpenAi]:
    with confinement(["human-eval==1.0.3"]) as place:
        _copy_in(files, place)
        yield OpenAi(place)


@contextmanager
def evalplus(files: Files) -> Iterator[EvalPlus]:
    with confinement(_EVALPLUS_NEEDS, without_dependencies=["evalplus==0.3.1"]) as place:
        _copy_in(files, place)
        yield EvalPlus(place)


@contextmanager
def livecodebench(files: Files, checkout: Path) -> Iterator[LiveCodeBench]:
    with confinement(["datasets", "numpy", "tqdm"]) as place:
        _copy_in(files, place, "samples.json")
        shutil.copytree(checkout / "lcb_runner", place.home / "lcb_runner")
        yield LiveCodeBench(place)
