"""Reads an evaluation's results, and checks that they are whole."""

import dataclasses
from typing import Any

from sandfarm.errors import SandfarmError
from sandfarm.evaluations.models import Evaluation, EvaluationIncomplete, HarnessResults, SampleResult
from sandfarm.evaluations.readers.rows import from_json
from sandfarm.evaluations.scores import summarize
from sandfarm.transport.calls import Reply

_RESULT_FIELDS = [field.name for field in dataclasses.fields(SampleResult) if field.name != "row"]


def read_results(reply: Reply) -> list[SampleResult]:
    return [parse_result(from_json(line)) for line in reply.content.splitlines()]


def parse_result(row: dict[str, Any]) -> SampleResult:
    return SampleResult(**{name: row[name] for name in _RESULT_FIELDS if name in row}, row=row)


def read_harness_results(reply: Reply) -> HarnessResults:
    return HarnessResults(reply.content, reply.headers.get("content-type", "").startswith("application/x-tar"))


def require_all_rows(evaluation: Evaluation, found: list[SampleResult]) -> None:
    """A proxy can end a stream early without any sign of it."""
    if len(found) != evaluation.samples:
        message = f"evaluation {evaluation.id} has {evaluation.samples} samples, but {len(found)} results arrived"
        raise SandfarmError(message, "bad_reply")


def require_all_judged(evaluation: Evaluation, found: list[SampleResult]) -> None:
    require_all_rows(evaluation, found)
    if causes := summarize([each for each in found if each.verdict == "farm_error"]).farm_errors:
        count, commonest = sum(cause.samples for cause in causes), causes[0].text
        message = f"{count} of {len(found)} samples of evaluation {evaluation.id} were not judged: {commonest}"
        raise EvaluationIncomplete(message, evaluation.id, found)
