"""From the input files to the results and their summary. Each entry point returns the code to exit with."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from sandfarm import Client, Evaluation, InvalidRequest, SampleResult
from sandfarm.evaluations.checks import require_all_rows
from sandfarm.evaluations.models import EvaluationOptions
from sandfarm.evaluations.readers.rows import to_json
from sandfarm.evaluations.scores import USUAL_KS, Scoring, Summary, limits_of_scores
from sandfarm_cli.common.connection import connect
from sandfarm_cli.common.messages import say
from sandfarm_cli.evaluations.destinations import check_destinations, write_whole
from sandfarm_cli.evaluations.progress import resumable, watch
from sandfarm_cli.evaluations.summary import (
    doubt_about,
    print_as_json,
    print_as_text,
    warn_of_unjudged,
)


@dataclass(frozen=True)
class Request:
    """What to do with the results."""

    out: Path | None
    report: Path | None
    harness_out: Path | None
    ks: list[int] | None
    as_json: bool

    @property
    def outputs(self) -> dict[str, Path]:
        paths = {"--out": self.out, "--report": self.report, "--harness-out": self.harness_out}
        return {flag: path for flag, path in paths.items() if path}

    def flags(self) -> list[str]:
        values = {**self.outputs, "--k": ",".join(map(str, self.ks or []))}
        words = [word for flag, value in values.items() if value for word in (flag, str(value))]
        return [*words, "--json"] if self.as_json else words


def start(
    problems: str,
    samples: str,
    *,
    out: Path | None = None,
    report: Path | None = None,
    harness_out: Path | None = None,
    k: list[int] | None = None,
    as_json: bool = False,
    checker_file: Path | None = None,
    **options: Unpack[EvaluationOptions],
) -> int:
    request = Request(out, report, harness_out, k, as_json)
    check_destinations(request.outputs, [Path(problems), Path(samples), checker_file])
    options.setdefault("partial", False)
    with connect() as client:
        try:
            evaluation = client.evaluations.submit(problems, samples, **options)
        except InvalidRequest as error:
            if not error.details.get("missing"):
                raise
            raise InvalidRequest(f"{error}\nPass --partial to judge only the other tasks.", error.code) from None
        return _finish(client, evaluation, request, options)


def resume(evaluation_id: str, request: Request) -> int:
    check_destinations(request.outputs, [])
    with connect() as client:
        return _finish(client, client.evaluations.get(evaluation_id), request, {})


def _finish(client: Client, evaluation: Evaluation, request: Request, given: EvaluationOptions) -> int:
    again = shlex.join(["sandfarm", "eval", "--resume", evaluation.id, *request.flags()])
    with resumable(evaluation.id, again):
        say(f"evaluation {evaluation.id}: {evaluation.samples:,} samples")
        evaluation = watch(client, evaluation)
        results = client.evaluations.results(evaluation.id)
        require_all_rows(evaluation, results)
        scoring = Scoring(results)
        summary = scoring.summary(request.ks or USUAL_KS)
        _write_files(evaluation, results, scoring, request)
        is_written = not request.harness_out or _write_harness_results(client, evaluation, request.harness_out)
    _tell(evaluation, summary, request)
    if doubt := doubt_about(summary, given):
        say(f"WARNING: {doubt}")
    return 0 if is_written and summary.is_complete and not doubt else 1


def _write_files(evaluation: Evaluation, results: list[SampleResult], scoring: Scoring, request: Request) -> None:
    if request.out:
        write_whole(request.out, (to_json(result.row).encode() + b"\n" for result in results))
    if request.report:
        from sandfarm.evaluations.report.page import render

        write_whole(request.report, [render(evaluation, results, scoring, request.ks or USUAL_KS).encode()])


def _write_harness_results(client: Client, evaluation: Evaluation, path: Path) -> bool:
    """The farm may have none to give, as for mixed formats, which must not cost the user the scores."""
    try:
        found = client.evaluations.harness_results(evaluation.id)
    except InvalidRequest as error:
        say(f"--harness-out: {error}")
        return False
    if found.is_folder:
        found.save(path)
    elif path.is_dir():
        say(f"--harness-out: {path} is a folder, but this benchmark's harness writes one file")
        return False
    else:
        write_whole(path, [found.content])
    return True


def _tell(evaluation: Evaluation, summary: Summary, request: Request) -> None:
    (print_as_json if request.as_json else print_as_text)(evaluation, summary)
    for limit in limits_of_scores(evaluation, summary):
        say(limit)
    for k in sorted(set(request.ks or []) - {score.k for score in summary.pass_at_k}):
        say(f"there is no pass@{k}: it needs {k} judged samples of every task")
    if summary.farm_errors:
        warn_of_unjudged(evaluation, summary)
