"""The requests of evaluations, and the other parts that both clients share."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sandfarm.calls import (
    Call,
    Page,
    Reply,
    idempotency_header,
    path_of,
    plain_options,
    read_one,
    read_page,
    wait_header,
)
from sandfarm.datasets import Dataset, Source, read_problems
from sandfarm.errors import EvaluationIncomplete, InvalidRequest, SandfarmError
from sandfarm.evaluation_models import Evaluation, EvaluationOptions, ProblemSet, SampleResult
from sandfarm.models import parse

Problems = Source | Dataset
Samples = Source | Dataset

_JSON_LINES = {"Content-Type": "application/x-ndjson"}


class ProblemUpload:
    """Send `find`, and `put` only if the farm does not have these problems yet."""

    def __init__(self, source: Problems) -> None:
        self.problems = source if isinstance(source, Dataset) else read_problems(source)
        content = self.problems.content
        path = path_of("problem-sets", hashlib.sha256(content).hexdigest())
        self.find = Call("GET", path, read_one(ProblemSet))
        self.put = Call("PUT", path, read_one(ProblemSet), headers=_JSON_LINES, content=content)


@contextmanager
def locating_rows(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        raise dataset.locate(error) from None


def submit(problems: ProblemSet, samples: Dataset, options: EvaluationOptions) -> Call[Evaluation]:
    content = json.dumps({**plain_options(options), "problem_set": problems.id}).encode() + b"\n" + samples.content
    return Call(
        "POST", "/v1/evaluations", read_one(Evaluation), headers=_JSON_LINES | idempotency_header(), content=content
    )


def get(evaluation_id: str, wait_s: float) -> Call[Evaluation]:
    return Call(
        "GET", path_of("evaluations", evaluation_id), read_one(Evaluation), headers=wait_header(min(wait_s, 100))
    )


def list_all() -> Call[Page[Evaluation]]:
    return Call("GET", "/v1/evaluations", read_page(Evaluation))


def cancel(evaluation_id: str) -> Call[Evaluation]:
    return Call("POST", path_of("evaluations", evaluation_id, "/cancel"), read_one(Evaluation))


def results(evaluation_id: str) -> Call[list[SampleResult]]:
    def read(response: Reply) -> list[SampleResult]:
        rows = map(json.loads, response.content.splitlines())
        return [parse(SampleResult, {**row, "row": row}) for row in rows]

    return Call("GET", path_of("evaluations", evaluation_id, "/results"), read)


def require_all_rows(evaluation: Evaluation, found: list[SampleResult]) -> None:
    """A proxy can end a stream early without any sign of it."""
    if len(found) != evaluation.samples:
        message = f"evaluation {evaluation.id} has {evaluation.samples} samples, but {len(found)} results arrived"
        raise SandfarmError(message, "bad_reply")


def require_all_judged(evaluation: Evaluation, found: list[SampleResult]) -> None:
    require_all_rows(evaluation, found)
    if causes := Counter(result.result for result in found if result.verdict == "farm_error"):
        ((commonest, _),) = causes.most_common(1)
        message = f"{causes.total()} of {len(found)} samples of evaluation {evaluation.id} were not judged: {commonest}"
        raise EvaluationIncomplete(message, evaluation.id, found)
