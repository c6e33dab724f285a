import argparse
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from bench import (
    accepting,
    commands,
    create,
    dashboard,
    egress,
    evaluation,
    faults,
    harbor,
    images,
    jobs,
    lazy,
    memory,
    microvm,
    page,
    placement,
    polling,
    rewards,
    saves,
    sustained,
    transfer,
)
from bench.figures import Result
from bench.tables import markdown
from sandfarm_workers.machines.backends.preflight import cpu_info

Benchmark = Callable[[argparse.Namespace], Result]

# The table at the top of docs/reference/performance.md.
ROWS: dict[str, Benchmark] = {
    "create": create.warm,
    "cold": create.cold,
    "lab": microvm.run,
    "command": commands.in_running_sandbox,
    "sustained": sustained.run,
    "accepting": accepting.run,
    "transfer": transfer.run,
    "memory": memory.run,
    "cli": commands.from_the_shell,
}
# Each has a section of its own there, and runs only when it is named.
OTHERS: dict[str, Benchmark] = {
    "create-variants": create.variants,
    "humaneval": evaluation.against_openai,
    "evalplus": evaluation.against_evalplus,
    "livecodebench": evaluation.against_livecodebench,
    "evaluation-size": evaluation.at_ten_times_the_size,
    "images": images.run,
    "harbor": harbor.run,
    "lazy": lazy.run,
    "saves": saves.on_containers,
    "saves-lab": saves.in_the_lab,
    "rewards": rewards.run,
    "jobs": jobs.run,
    "egress": egress.run,
    "polling": polling.run,
    "dashboard": dashboard.run,
    "placement": placement.run,
    "faults": faults.run,
}
BENCHMARKS = ROWS | OTHERS
_HUMANEVAL = "HumanEval.jsonl.gz"
_NEEDED_DATA: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("humaneval", "evaluation-size", "rewards"), (_HUMANEVAL,)),
    "evalplus": evaluation.HUMANEVAL_PLUS,
    "livecodebench": evaluation.LIVECODEBENCH,
}
_MAX_TRIALS = 1000


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Without names, measures every row and rewrites the top of docs/reference/performance.md. "
        "Exits with 1 if a target is missed or a benchmark fails.",
        epilog=f"Rows: {', '.join(ROWS)}. Only when named: {', '.join(OTHERS)}.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="run only these, and print their results")
    parser.add_argument("--backend", choices=["container", "firecracker"], default="container")
    parser.add_argument("--trials", type=int, metavar="N", help="in place of each one's own; for `memory`, sandboxes")
    parser.add_argument(
        "--write", action="store_true", help="rewrite the sections of named benchmarks that are no rows"
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of public data")
    parser.add_argument(
        "--livecodebench",
        type=Path,
        metavar="FOLDER",
        help="a checkout of its harness",
    )
    options = parser.parse_args()
    options.problems = options.data / _HUMANEVAL
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    if options.trials is not None and not 1 <= options.trials <= _MAX_TRIALS:
        parser.error(f"--trials must be from 1 to {_MAX_TRIALS}")
    if options.write and (rows := set(options.names) & set(ROWS)):
        parser.error(f"{min(rows)!r} is a row, and rows are written only together, by a run without names")
    if options.livecodebench and not (options.livecodebench / "lcb_runner").is_dir():
        parser.error(f"{options.livecodebench} is no checkout of LiveCodeBench: it has no folder lcb_runner")
    if "livecodebench" in options.names and not options.livecodebench:
        parser.error("'livecodebench' needs --livecodebench, a checkout of its harness")
    for name in options.names:
        missing = [file for file in _NEEDED_DATA.get(name, ()) if not (options.data / file).exists()]
        if missing:
            parser.error(f"{name!r} needs {missing[0]}, which is not in {options.data}; --data names the folder")
    options.write |= not options.names
    for section in (options.names or [page.HEADLINE]) if options.write else []:
        try:
            page.around_section(page.PAGE, section)  # now, and not after minutes of measuring
        except ValueError as error:
            parser.error(str(error))
    if os.geteuid():
        parser.error("a farm needs root; scripts/bench asks for it")
    return options


def measure(name: str, options: argparse.Namespace) -> Result:
    """A benchmark that fails is a miss, and costs the others nothing."""
    print(f"\n## {name}\n", flush=True)
    started = time.monotonic()
    try:
        result = BENCHMARKS[name](options)
    except Exception:
        traceback.print_exc()
        result = Result(misses=[f"`{name}` failed, and has no figure."])
    print(f"{markdown([result])}\n\nThat took {time.monotonic() - started:.0f} s.", flush=True)
    return result


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the farm is taken down
    cores = f"{len(os.sched_getaffinity(0))} cores of {cpu_info().get('model name')}"
    machine = f"Back end `{options.backend}`, {cores}, Linux {platform.release()}, Python {platform.python_version()}."
    print(machine)
    with tempfile.TemporaryDirectory(prefix="sandfarm-bench-", dir="/var/tmp") as workspace:
        options.workspace, options.farm = Path(workspace), Path(workspace, "farm")
        results = {name: measure(name, options) for name in dict.fromkeys(options.names or ROWS)}
    if not options.names:
        print(f"\n## All rows\n\n{markdown(list(results.values()))}")
        page.write_section(page.PAGE, page.HEADLINE, list(results.values()), machine)
    elif options.write:
        for name, result in results.items():
            page.write_section(page.PAGE, name, [result], machine)
    missed = [name for name, result in results.items() if result.missed]
    sys.exit(f"missed a target: {', '.join(missed)}" if missed else 0)


try:
    main()
except KeyboardInterrupt:
    sys.exit(130)
