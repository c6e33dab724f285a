"""`evaluate` as a reward function: steps of a training loop, each with a few endless loops in it."""

import argparse
import random
import time

from bench.farm import running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Unit
from bench.humaneval import canonical_samples
from bench.trials import InvalidTrial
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
            raise InvalidTrial(f"{result.task_id} ended as {result.verdict}")
    return elapsed


def run(options: argparse.Namespace) -> Result:
    solutions, seeds = canonical_samples(options.problems), range(options.trials or STEPS)
    with running_farm(options.farm, options.backend) as client:
        problems = client.evaluations.upload_problems(options.problems)
        wait_for_full_pool(client)
        # Steps follow each other without a pause, as the hardest case for the warm pool.
        steps = [time_step(client, problems, solutions, seed, ENDLESS) for seed in seeds]
        baseline = [time_step(client, problems, solutions, seed, endless=0) for seed in seeds]
    measured = Series(f"{SAMPLES} samples with {ENDLESS} endless loops, {TIMEOUT_S} s limit", Unit.SECONDS, steps)
    return Result([Figure(measured, Series("no endless loops", Unit.SECONDS, baseline))])
