import argparse
import math
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import create
from bench.baselines import BareRunc
from bench.farm import running_farm, wait_for_full_pool
from sandfarm_workers.preflight import cpu_info

BASELINE = "Bare `runc run` of `true`"
REQUIRED = "Create to first output, warm pool, `run`"
STREAMED = "The same over the websocket, `start`"


def measure(backend: str, trials: int) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, running_farm(Path(folder, "farm"), backend) as client:
        runc = BareRunc(Path(folder, "runc"), ["true"])

        def baseline() -> float:
            wait_for_full_pool(client)  # so that it, too, has an idle machine
            return runc.time_once()

        rows: dict[str, Callable[[], float]] = {
            BASELINE: baseline,
            REQUIRED: lambda: create.time_once(client, streamed=False),
            STREAMED: lambda: create.time_once(client, streamed=True),
        }
        # The rows take turns, so that noise falls on all alike. The first round only warms up.
        rounds = [[trial() for trial in rows.values()] for _ in range(trials + 1)][1:]
    return dict(zip(rows, map(list, zip(*rounds, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Exits with 1 if a create is slower than runc.")
    parser.add_argument("--backend", choices=["container", "firecracker"], default="container")
    parser.add_argument("--trials", type=int, choices=range(1, 1001), default=50, metavar="N")
    options = parser.parse_args()
    times = measure(options.backend, options.trials)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    machine = f"{os.cpu_count()} cores of {cpu_info().get('model name')}, Linux {platform.release()}"
    print(f"Back end `{options.backend}`, {options.trials} trials, {machine}\n")
    print("| Work | Median | p99 | Median against runc |\n|---|---|---|---|")
    for name, samples in times.items():
        p99 = sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
        print(
            f"| {name} | {medians[name] * 1e3:.1f} ms | {p99 * 1e3:.1f} ms | {medians[name] / medians[BASELINE]:.2f}× |"
        )
    sys.exit(medians[REQUIRED] > medians[BASELINE])


main()
