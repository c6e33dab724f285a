"""`sandfarm eval`, from the command's start to its exit: beside three harnesses, and at ten times the size."""

import argparse
import json
import os
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path

from bench import harnesses
from bench.farm import SANDFARM, environment, running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.harnesses import Files, Harness, Run
from bench.humaneval import require_all_passed, write_samples
from bench.meters import MemoryWatch, time_command
from bench.tables import markdown_table, quantity, times
from bench.verdicts import count_samples, read_verdicts, require_agreement
from sandfarm import Client

# In the folder of --data.
HUMANEVAL_PLUS = ("humaneval-plus/HumanEvalPlus.jsonl.gz", "humaneval-plus/wizardcoder-33b.samples.jsonl.gz")
LIVECODEBENCH = ("livecodebench/problems.jsonl.gz", "livecodebench/o1-mini.samples.json.gz")
_SLOW_TASK = "abc301_e"  # Its sample computes for 5 s on one test, of the 6 s allowed, wherever it runs.
_MAY_DIFFER = {
    "HumanEval/32",  # evalplus fails even right answers.
    "HumanEval/39",  # A call takes about as long as evalplus allows.
    _SLOW_TASK,
    "abc303_d",  # The harness's mock of stdin gives a line twice.
    "abc304_d",  # The sample works in a thread that races the harness.
    "abc315_b",  # `open(0)` misses that mock.
}
_TRIALS = 3
_MOST_AGAINST_SMALL = 11

# Sandfarm's run, and the harness's.
Pair = tuple[Run, Run]


def _evaluate(client: Client, options: argparse.Namespace, files: Files) -> Run:
    results = options.workspace / "results.jsonl"
    results.unlink(missing_ok=True)
    argv = [*SANDFARM, "eval", f"--problems={files.problems}", f"--samples={files.samples}", f"--out={results}"]
    seconds = time_command(argv, environment(options.farm))
    wait_for_full_pool(client)
    cpu_s = [json.loads(line)["cpu_ms"] / 1000 for line in results.read_bytes().splitlines()]
    return Run(seconds, read_verdicts(results), cpu_s)


def _run_both(
    client: Client, options: argparse.Namespace, files: Files, harness: Harness, may_differ: Collection[str] = ()
) -> Pair:
    theirs, ours = harness.run(), _evaluate(client, options, files)
    require_agreement(ours.verdicts, theirs.verdicts, may_differ)
    return ours, theirs


def _figure(work: str, harness: str, pairs: Sequence[Pair]) -> Figure:
    ours, theirs = ([count_samples(run.verdicts) / run.seconds for run in side] for side in zip(*pairs, strict=True))
    return Figure(Series(work, Unit.PER_SECOND, ours), Series(harness, Unit.PER_SECOND, theirs), Target(must=4, aim=6))


def _floor(pairs: Sequence[Pair]) -> str:
    """The samples' own work sets it: in all, shared among the cores, or that of the slowest."""
    total, slowest = (statistics.median(of(ours.samples_cpu_s) for ours, _ in pairs) for of in (sum, max))
    floor = max(total / len(os.sched_getaffinity(0)), slowest)
    total_text, slowest_text, floor_text = (quantity(each, Unit.SECONDS) for each in (total, slowest, floor))
    ratio = times(statistics.median(theirs.seconds for _, theirs in pairs) / floor)
    return (
        f"the samples' processes used {total_text} of CPU, and the slowest sample's {slowest_text}. "
        f"So these cores need at least {floor_text}, which would be a ratio of {ratio}."
    )


def _copies_of_humaneval(options: argparse.Namespace, copies: int) -> Files:
    return Files(options.problems, write_samples(options.problems, copies, options.workspace))


def _first_line(path: Path, copy: Path) -> Path:
    copy.write_bytes(harnesses.unpacked(path).partition(b"\n")[0] + b"\n")
    return copy


def against_openai(options: argparse.Namespace) -> Result:
    files = _copies_of_humaneval(options, 10)
    with harnesses.openai(files) as harness, running_farm(options.farm, options.backend) as client:
        _evaluate(client, options, _copies_of_humaneval(options, 1))
        pairs = [_run_both(client, options, files, harness) for _ in range(options.trials or _TRIALS)]
    for ours, _ in pairs:
        require_all_passed(files.samples, ours.verdicts)
    return Result([_figure("HumanEval, samples", "OpenAI's harness", pairs)])


def against_evalplus(options: argparse.Namespace) -> Result:
    files = Files(*(options.data / name for name in HUMANEVAL_PLUS))
    # One task builds the template, and leaves the other expected outputs to be computed.
    one_task = Files(
        _first_line(files.problems, options.workspace / "one-problem.jsonl"),
        _first_line(files.samples, options.workspace / "one-sample.jsonl"),
    )
    first, repeated = [], []
    with harnesses.evalplus(files) as harness:
        for _ in range(options.trials or _TRIALS):
            harness.forget_expected_outputs()
            with running_farm(options.farm, options.backend) as client:
                _evaluate(client, options, one_task)
                first.append(_run_both(client, options, files, harness, _MAY_DIFFER))
                repeated.append(_run_both(client, options, files, harness, _MAY_DIFFER))
    figures = [
        _figure("HumanEval+, samples, first run", "`evalplus`", first),
        _figure("HumanEval+, samples, repeated", "`evalplus`", repeated),
    ]
    details = (
        "In a first run of HumanEval+, both sides compute the expected outputs; in a repeated one, both may reuse "
        "them. `evalplus` idles for up to 20 s between writing its results and exiting. Without that wait, the ratios "
        f"are {_without_idling(first, harness.idle_s[::2])} and {_without_idling(repeated, harness.idle_s[1::2])}."
        f"\n\nIn a repeated run, {_floor(repeated)}"
    )
    return Result(figures, details)


def _without_idling(pairs: Sequence[Pair], idle_s: Sequence[float]) -> str:
    busy = statistics.median(theirs.seconds - idle for (_, theirs), idle in zip(pairs, idle_s, strict=True))
    return times(busy / statistics.median(ours.seconds for ours, _ in pairs))


def against_livecodebench(options: argparse.Namespace) -> Result:
    whole = Files(*(options.data / name for name in LIVECODEBENCH))
    sets = {"LiveCodeBench, samples": whole, f"The same without {_SLOW_TASK}": _without_slow_task(whole, options)}
    figures, floors = [], []
    with running_farm(options.farm, options.backend) as client:
        for work, files in sets.items():
            with harnesses.livecodebench(files, options.livecodebench) as harness:
                _evaluate(client, options, files)  # which builds the template
                trials = range(options.trials or _TRIALS)
                pairs = [_run_both(client, options, files, harness, _MAY_DIFFER) for _ in trials]
            figures.append(_figure(work, "LiveCodeBench's harness", pairs))
            floors.append(_floor(pairs))
    return Result(figures, f"In the first row, {floors[0]}\n\nIn the second, {floors[1]}")


def _without_slow_task(files: Files, options: argparse.Namespace) -> Files:
    kept = Files(options.workspace / "quick-problems.jsonl", options.workspace / "quick-samples.json")
    lines = harnesses.unpacked(files.problems).splitlines(keepends=True)
    kept.problems.write_bytes(b"".join(line for line in lines if json.loads(line)["question_id"] != _SLOW_TASK))
    samples = json.loads(harnesses.unpacked(files.samples))
    kept.samples.write_text(json.dumps([row for row in samples if row["question_id"] != _SLOW_TASK]))
    return kept


def at_ten_times_the_size(options: argparse.Namespace) -> Result:
    warm_up, *sizes = (_copies_of_humaneval(options, copies) for copies in (1, 10, 100))
    series, rows = [], []
    with running_farm(options.farm, options.backend) as client:
        _evaluate(client, options, warm_up)
        for files in sizes:
            with MemoryWatch(options.farm) as memory:
                runs = [_evaluate(client, options, files) for _ in range(options.trials or 1)]
            for run in runs:
                require_all_passed(files.samples, run.verdicts)
            name = f"{count_samples(runs[0].verdicts):,} samples"
            series.append(Series(name, Unit.SECONDS, [run.seconds for run in runs]))
            cells = [f"{memory.before[service]:.0f}, {memory.peak[service]:.0f} MiB" for service in ("API", "Redis")]
            rows.append([name, *cells])
    details = markdown_table(["Resident memory, before and at most", "API", "Redis"], rows)
    return Result([Figure(series[1], series[0], Target(must=_MOST_AGAINST_SMALL))], details)
