"""From SWE-bench's files to its report and the summary."""

import dataclasses
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandfarm import SampleResult
from sandfarm.evaluations.readers.rows import to_json
from sandfarm.evaluations.scores import summarize
from sandfarm_cli.common.connection import connect
from sandfarm_cli.common.messages import fail, say
from sandfarm_cli.evaluations.destinations import check_destinations, write_whole
from sandfarm_cli.evaluations.progress import follow, resumable
from sandfarm_cli.evaluations.summary import print_as_json, print_as_text, warn_of_unjudged
from sandfarm_cli.evaluations.swe_bench import runs
from sandfarm_cli.evaluations.swe_bench.inputs import Sample, read_inputs
from sandfarm_cli.evaluations.swe_bench.job import Settings
from sandfarm_cli.evaluations.swe_bench.logs import Outcome, begin_run, write_report
from sandfarm_cli.evaluations.swe_bench.tracking import Run


@dataclass(frozen=True)
class Request:
    problems: str
    samples: str
    instances: Sequence[str]
    partial: bool
    run_id: str | None
    folder: Path  # as if the harness had been run in it
    out: Path | None
    as_json: bool


def start(request: Request, settings: Settings) -> int:
    """Returns the code to exit with."""
    if request.folder.exists() and not request.folder.is_dir():
        fail(f"--harness-out: {request.folder} is a file, but SWE-bench's harness writes into a folder")
    check_destinations({"--out": request.out} if request.out else {}, [Path(request.problems), Path(request.samples)])
    inputs = read_inputs(request.problems, request.samples, request.instances, request.partial)
    samples, total = inputs.samples, len(inputs.instance_ids)
    run_id = request.run_id or runs.new_run_id()
    again = shlex.join(["sandfarm", *sys.argv[1:], *([] if request.run_id else ["--run-id", run_id])])
    with connect() as client:
        begin_run(request.folder, run_id, request.problems)
        run = Run(client, run_id, request.folder, settings, samples)
        with resumable(run_id, again):
            say(f"run {run_id}: {len(samples):,} predictions")
            run.queue()
            evaluation = dataclasses.replace(follow(run.as_evaluation(), run.advance), problems=total)
            report = write_report(request.folder, run_id, inputs)
            results = [_result(sample, run.outcomes[sample.id]) for sample in samples]
            if request.out:
                write_whole(request.out, (to_json(result.row).encode() + b"\n" for result in results))

    summary = summarize(results, [1])
    if request.as_json:
        print_as_json(evaluation, summary, report=str(report))
    else:
        print_as_text(evaluation, summary)
        resolved = summary.verdicts["passed"]
        print(f"resolved {resolved / total:6.1%}  ({resolved:,} of all {total:,} instances)", flush=True)
    say(f"the harness's report is {report}")
    _tell_of_refusals(run.outcomes.values())
    if summary.farm_errors:
        warn_of_unjudged(evaluation, summary)
        say(f"`resolved` and the report take them as errors, as the harness would.\n  To try only them again: {again}")
    return 0 if summary.is_complete else 1


def _result(sample: Sample, outcome: Outcome) -> SampleResult:
    passed = outcome.verdict == "passed"
    return SampleResult(
        task_id=sample.id,
        passed=passed,
        verdict=outcome.verdict,
        result=outcome.result,
        tests_passed=outcome.tests_passed,
        tests_total=outcome.tests_total,
        tests=None,
        output="",
        cpu_ms=0,
        refused=False,
        row=sample.prediction | {"passed": passed} | dataclasses.asdict(outcome),
    )


def _tell_of_refusals(outcomes: Iterable[Outcome]) -> None:
    if refused := [outcome.refused_hosts for outcome in outcomes if outcome.refused_hosts]:
        commonest = Counter(host for hosts in refused for host in hosts).most_common(5)
        say(
            f"{len(refused):,} of the unresolved instances were refused the network, most often for "
            f"{', '.join(host for host, _ in commonest)}. SWE-bench's harness refuses nothing; see --network."
        )
