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
    crowd,
    dashboard,
    egress,
    evaluation,
    faults,
    harbor,
    images,
    jobs,
    large_fleet,
    lazy,
    memory,
    microvm,
    page,
    placement,
    polling,
    redis_cost,
    rewards,
    run_code,
    saves,
    sustained,
    transfer,
)
from bench.figures import Result
from bench.tables import markdown
from sandfarm_workers.machines.backends.preflight import cpu_info

Benchmark = Callable[[argparse.Namespace], Result]

# The rows of the manual's main table, which is the section `page.HEADLINE`.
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
# Each has a section of its own.
OTHERS: dict[str, Benchmark] = {
    "crowd": crowd.run,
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
    "run-code": run_code.run,
    "jobs": jobs.run,
    "egress": egress.run,
    "polling": polling.run,
    "dashboard": dashboard.run,
    "placement": placement.run,
    "redis": redis_cost.run,
    "fleet": large_fleet.run,
    "faults": faults.run,
}
BENCHMARKS = ROWS | OTHERS
SECTIONS = {page.HEADLINE: list(ROWS)} | {name: [name] for name in OTHERS}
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
        description="Without names, runs every benchmark and rewrites every figure in the manual. "
        "Exits with 1 if a target is missed or a benchmark fails.",
        epilog=f"Rows of the main table, all of which `{page.HEADLINE}` names: {', '.join(ROWS)}. "
        f"Others: {', '.join(OTHERS)}.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="run only these, and print their results")
    parser.add_argument("--backend", choices=["container", "firecracker"], default="container")
    parser.add_argument(
        "--trials", type=int, metavar="N", help="in place of each one's own; for `memory` and `crowd`, sandboxes"
    )
    parser.add_argument("--write", action="store_true", help="rewrite the figures of the named ones")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of public data")
    parser.add_argument(
        "--livecodebench",
        type=Path,
        metavar="FOLDER",
        help="a checkout of its harness",
    )
    options = parser.parse_args()
    options.problems = options.data / _HUMANEVAL
    if unknown := set(options.names) - {*BENCHMARKS, *SECTIONS}:
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    if options.trials is not None and not 1 <= options.trials <= _MAX_TRIALS:
        parser.error(f"--trials must be from 1 to {_MAX_TRIALS}")
    if options.write and (rows := set(options.names) & set(ROWS)):
        parser.error(f"{min(rows)!r} is a row, and rows are written only together; name `{page.HEADLINE}`")
    if options.livecodebench and not (options.livecodebench / "lcb_runner").is_dir():
        parser.error(f"{options.livecodebench} is no checkout of LiveCodeBench: it has no folder lcb_runner")
    for name in options.names:
        if lack := what_it_lacks(name, options):
            parser.error(lack)
    options.write |= not options.names
    options.names = list(dict.fromkeys(options.names or SECTIONS))
    for section in options.names if options.write else []:
        try:
            page.pages_with(section)  # now, and not after minutes of measuring
        except ValueError as error:
            parser.error(str(error))
    if os.geteuid():
        parser.error("a farm needs root; scripts/bench asks for it")
    return options


def what_it_lacks(name: str, options: argparse.Namespace) -> str | None:
    """Only what comes from outside, and which scripts/bench cannot install."""
    if missing := [file for file in _NEEDED_DATA.get(name, ()) if not (options.data / file).exists()]:
        return f"`{name}` needs {' and '.join(missing)} in {options.data}; --data names another folder"
    if name == "livecodebench" and not options.livecodebench:
        return f"`{name}` needs --livecodebench, a checkout of its harness"
    return None


def measure(name: str, options: argparse.Namespace) -> Result | None:
    """None if the benchmark fails, which costs the others nothing."""
    print(f"\n## {name}\n", flush=True)
    started = time.monotonic()
    try:
        result = BENCHMARKS[name](options)
    except Exception:
        traceback.print_exc()
        return None
    print(f"{markdown([result])}\n\nThat took {time.monotonic() - started:.0f} s.", flush=True)
    return result


def rewrite(section: str, results: list[Result], machine: str) -> list[str]:
    """Also what the prose quotes. Returns the quotes that no table has."""
    lost = []
    for file in page.pages_with(section):
        page.write_section(file, section, results, machine)
    for file in [page.README, *page.MANUAL.rglob("*.md")]:
        try:
            file.write_text(page.with_fresh_quotes(file.read_text()))
        except ValueError as error:
            lost.append(f"{file.name} ({error})")
    return lost


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the farm is taken down
    cores = f"{len(os.sched_getaffinity(0))} cores of {cpu_info().get('model name')}"
    machine = f"Back end `{options.backend}`, {cores}, Linux {platform.release()}, Python {platform.python_version()}."
    lacks, missed = {name: lack for name in options.names if (lack := what_it_lacks(name, options))}, []
    left_out = "".join(f"\nLeft out, with its figures as they were: {lack}." for lack in lacks.values())
    print(machine + left_out)
    for section in (name for name in options.names if name not in lacks):
        with tempfile.TemporaryDirectory(prefix="sandfarm-bench-", dir="/var/tmp", ignore_cleanup_errors=True) as work:
            options.workspace, options.farm = Path(work), Path(work, "farm")
            results = {name: measure(name, options) for name in SECTIONS.get(section, [section])}
        missed += [f"{name} (failed)" for name, result in results.items() if not result]
        missed += [name for name, result in results.items() if result and result.missed]
        if options.write and all(results.values()):  # now, in case the run is cut short
            missed += rewrite(section, list(filter(None, results.values())), machine)
    print(left_out)
    sys.exit(f"missed a target: {', '.join(dict.fromkeys(missed))}" if missed else 0)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
