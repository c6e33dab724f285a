"""`evaluate` as a reward function: steps of a training loop, each with a few endless loops in it."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from bench.farm import running_farm, wait_for_full_pool
from bench.humaneval import canonical_samples
from sandfarm import Client, ProblemSet

STEPS, SAMPLES, ENDLESS, TIMEOUT_S = 20, 512, 4, 1
_ENDLESS_LOOP = "    while True:\n        pass\n"


def time_step(client: Client, problems: ProblemSet, solutions: list[dict[str, str]], seed: int, endless: int) -> float:
    chance = random.Random(seed)
    samples = chance.choices(solutions, k=SAMPLES)
    stuck = chance.sample(range(SAMPLES), endless)
    for index in stuck:
        samples[index] = {**samples[index], "completion": _ENDLESS_LOOP}
    started = time.perf_counter()
    results = client.evaluate(problems, samples, timeout=TIMEOUT_S)
    elapsed = time.perf_counter() - started
    for index, result in enumerate(results):
        if result.verdict != ("timeout" if index in stuck else "passed"):
            raise RuntimeError(f"the trial does not count: {result.task_id} ended as {result.verdict}")
    return elapsed


def run(options: argparse.Namespace) -> bool:
    solutions = canonical_samples(options.problems)
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        running_farm(Path(folder, "farm"), options.backend) as client,
    ):
        problems = client.evaluations.upload_problems(options.problems)
        wait_for_full_pool(client)
        # Steps follow each other without a pause, as the hardest case for the warm pool.
        steps = [time_step(client, problems, solutions, seed, ENDLESS) for seed in range(STEPS)]
        baseline = [time_step(client, problems, solutions, seed, endless=0) for seed in range(STEPS)]
    print(f"| {STEPS} steps of {SAMPLES} samples | Median | Worst | Median against no loops |\n|---|---|---|---|")
    for name, times in {"No endless loops": baseline, f"{ENDLESS} endless loops, {TIMEOUT_S} s limit": steps}.items():
        median = statistics.median(times)
        print(f"| {name} | {median:.2f} s | {max(times):.2f} s | {median / statistics.median(baseline):.2f}× |")
    return True
