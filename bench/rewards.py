"""`evaluate` as a reward function: steps of a training loop, each with a few endless loops in it."""

import argparse
import os
import random
import statistics
import time
from typing import NamedTuple

from bench.farm import running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.humaneval import canonical_samples
from bench.tables import quantity
from bench.trials import InvalidTrial
from sandfarm import Client, ProblemSet

STEPS, SAMPLES, ENDLESS, TIMEOUT_S = 20, 512, 4, 1
_ENDLESS_LOOP = "    while True:\n        pass\n"
_CORES_FOR_LOOPS = min(ENDLESS, len(os.sched_getaffinity(0)))


class Step(NamedTuple):
    seconds: float
    loops_cpu_s: float


def time_step(client: Client, problems: ProblemSet, solutions: list[dict[str, str]], seed: int, endless: int) -> Step:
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
            raise InvalidTrial(f"{result.task_id} ended as {result.verdict}")
    return Step(elapsed, sum(results[index].cpu_ms for index in stuck) / 1000)


def run(options: argparse.Namespace) -> Result:
    solutions, seeds = canonical_samples(options.problems), range(options.trials or STEPS)
    with running_farm(options.farm, options.backend) as client:
        problems = client.evaluations.upload_problems(options.problems)
        time_step(client, problems, solutions, seed=-1, endless=0)  # which checks most of the references
        wait_for_full_pool(client)
        # Steps follow each other without a pause, as the hardest case for the warm pool.
        pairs = [[time_step(client, problems, solutions, seed, endless) for endless in (ENDLESS, 0)] for seed in seeds]
    steps, work = [step for step, _ in pairs], f"{SAMPLES} samples with {ENDLESS} endless loops, {TIMEOUT_S} s limit"
    baseline = Series("no endless loops", Unit.SECONDS, [step.seconds for _, step in pairs])
    rest = [step.seconds - step.loops_cpu_s / _CORES_FOR_LOOPS for step in steps]
    figures = [
        Figure(Series(work, Unit.SECONDS, [step.seconds for step in steps]), baseline),
        Figure(Series("The same, less the loops' own time", Unit.SECONDS, rest), baseline, Target(must=1.2, aim=1.05)),
    ]
    loops = quantity(statistics.median(step.loops_cpu_s for step in steps), Unit.SECONDS)
    return Result(figures, f"A step's loops used {loops} of CPU, on {_CORES_FOR_LOOPS} cores.")
