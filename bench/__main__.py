import argparse
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

from bench import create, egress, evaluation, jobs, polling, rewards
from sandfarm_workers.preflight import cpu_info

# Each prints its table, and returns whether it met its targets.
BENCHMARKS: dict[str, Callable[[argparse.Namespace], bool]] = {
    "create": create.run,
    "evaluation": evaluation.run,
    "rewards": rewards.run,
    "jobs": jobs.run,
    "egress": egress.run,
    "polling": polling.run,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Exits with 1 if a target is missed.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--backend", choices=["container", "firecracker"], default="container")
    parser.add_argument("--trials", type=int, choices=range(1, 1001), default=50, metavar="N", help="of `create`")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of HumanEval.jsonl.gz")
    options = parser.parse_args()
    options.names = options.names or list(BENCHMARKS)
    options.problems = options.data / "HumanEval.jsonl.gz"
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    if {"evaluation", "rewards"} & set(options.names) and not options.problems.exists():
        parser.error(f"{options.problems} is missing: get it from github.com/openai/human-eval, and pass --data")
    return options


def main() -> None:
    options = parse_options()
    machine = f"{len(os.sched_getaffinity(0))} cores of {cpu_info().get('model name')}, Linux {platform.release()}"
    print(f"Back end `{options.backend}`, {machine}")
    missed = []
    for name in options.names:
        print(f"\n## {name}\n", flush=True)
        if not BENCHMARKS[name](options):
            missed.append(name)
    sys.exit(f"missed a target: {', '.join(missed)}" if missed else 0)


main()
