"""An evaluation's score and report. The client's code makes both, so they are what `sandfarm eval` gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sandfarm.evaluations.checks import parse_result
from sandfarm.evaluations.datasets import id_text
from sandfarm.evaluations.models import Evaluation as ShownEvaluation
from sandfarm.evaluations.models import SampleResult
from sandfarm.evaluations.report.page import render
from sandfarm.evaluations.scores import Scoring
from sandfarm.transport.calls import parse
from sandfarm_api.evaluations.judged import Judged, Outcome
from sandfarm_api.evaluations.reading.spools import scratch
from sandfarm_api.evaluations.reading.uploads import let_others_run
from sandfarm_api.evaluations.results import result_row
from sandfarm_api.evaluations.schemas import EvaluationSchema
from sandfarm_api.farm import Farm
from sandfarm_core.records import Evaluation


def score_of(farm: Farm, evaluation: Evaluation, *, with_tasks: bool) -> dict[str, Any]:
    with _results(farm, evaluation) as results:
        scoring = Scoring(results)
    tasks = [{"task_id": name, **vars(tally)} for name, tally in scoring.tasks.items()] if with_tasks else None
    return {**vars(scoring.summary()), "by_task": tasks}


def report_of(farm: Farm, evaluation: Evaluation) -> str:
    with _results(farm, evaluation) as results:
        return render(parse(ShownEvaluation, EvaluationSchema().dump(evaluation)), results, Scoring(results))


def task_id_of(outcome: Outcome) -> str:
    """As scores name it."""
    return id_text(outcome.row["task_id"])


class _Results(Sequence[SampleResult]):
    """Read from the spool one at a time, since a million would not fit in memory."""

    def __init__(self, judged: Judged) -> None:
        self._judged = judged

    def __len__(self) -> int:
        return self._judged.evaluation.samples

    def __getitem__(self, position: Any) -> Any:
        if not position % 256:
            let_others_run()
        return parse_result(result_row(self._judged.at(position)))


@contextmanager
def _results(farm: Farm, evaluation: Evaluation) -> Iterator[_Results]:
    with scratch() as file:
        yield _Results(Judged(farm, evaluation, file))
