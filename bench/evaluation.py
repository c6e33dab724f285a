"""`sandfarm eval`, from the command's start to its exit: beside OpenAI's harness, and at ten times the size."""

import argparse
from pathlib import Path

from bench.baselines import OpenAiHarness
from bench.farm import SANDFARM, environment, running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.humaneval import require_all_passed, write_samples
from bench.meters import MemoryWatch, time_command
from bench.tables import markdown_table
from bench.trials import take_turns
from sandfarm import Client

_MOST_AGAINST_SMALL = 11


def _time_once(client: Client, options: argparse.Namespace, samples: Path) -> float:
    results = samples.with_name("results.jsonl")
    results.unlink(missing_ok=True)
    argv = [*SANDFARM, "eval", f"--problems={options.problems}", f"--samples={samples}", f"--out={results}"]
    elapsed = time_command(argv, environment(options.farm))
    require_all_passed(samples, results)
    wait_for_full_pool(client)
    return elapsed


def _count(samples: Path) -> int:
    return len(samples.read_bytes().splitlines())


def against_harness(options: argparse.Namespace) -> Result:
    warm_up, samples = (write_samples(options.problems, copies, options.workspace) for copies in (1, 10))
    harness, count = OpenAiHarness(), _count(samples)
    with running_farm(options.farm, options.backend) as client:
        _time_once(client, options, warm_up)
        trials = [
            lambda: count / harness.time_once(options.problems, samples),
            lambda: count / _time_once(client, options, samples),
        ]
        bare, rates = take_turns(trials, options.trials or 3, warm_up=0)
    measured = Series("Batch evaluation, samples", Unit.PER_SECOND, rates)
    return Result([Figure(measured, Series("OpenAI's harness", Unit.PER_SECOND, bare), Target(must=3, aim=5))])


def at_ten_times_the_size(options: argparse.Namespace) -> Result:
    warm_up, *sizes = (write_samples(options.problems, copies, options.workspace) for copies in (1, 10, 100))
    series, rows = [], []
    with running_farm(options.farm, options.backend) as client:
        _time_once(client, options, warm_up)
        for samples in sizes:
            with MemoryWatch(options.farm) as memory:
                times = [_time_once(client, options, samples) for _ in range(options.trials or 1)]
            series.append(Series(f"{_count(samples):,} samples", Unit.SECONDS, times))
            cells = [f"{memory.before[service]:.0f}, {memory.peak[service]:.0f} MiB" for service in ("API", "Redis")]
            rows.append([series[-1].name, *cells])
    details = markdown_table(["Resident memory, before and at most", "API", "Redis"], rows)
    return Result([Figure(series[1], series[0], Target(must=_MOST_AGAINST_SMALL))], details)
