"""An evaluation's samples a page at a time, for a person to read. Only the shards that a page needs are fetched."""

from collections.abc import Collection
from itertools import islice
from typing import Any

from sandfarm_api.evaluations.judged import Outcome, judgements_of, samples_of
from sandfarm_api.evaluations.reading.uploads import let_others_run
from sandfarm_api.evaluations.results import result_row
from sandfarm_api.evaluations.scoring import task_id_of
from sandfarm_api.farm import Farm
from sandfarm_core.records import Evaluation
from sandfarm_core.states import Verdict

MAX_CODE_CHARS = 20_000
_MAX_EXAMINED_PER_PAGE = 20_000


def page_of_samples(
    farm: Farm,
    evaluation: Evaluation,
    verdict: Collection[Verdict],
    task_id: str | None,
    limit: int,
    cursor: int | None,
) -> dict[str, Any]:
    """A cursor counts the samples of all shards in a row."""
    found: list[dict[str, Any]] = []
    begin, end, examined = cursor or 0, 0, 0
    for shard in filter(None, farm.store.tasks.get_many(evaluation.shard_ids)):
        start, end = end, end + (shard.samples or 0)
        if end <= begin or not shard.state.is_final:
            continue
        if examined >= _MAX_EXAMINED_PER_PAGE:
            return {"data": found, "next_cursor": start}
        examined += end - start
        let_others_run()
        judgements = list(judgements_of(farm, shard))
        if not any(judgement.verdict in verdict for judgement in judgements):
            continue
        outcomes = enumerate(map(Outcome, samples_of(farm, shard), judgements), start)
        for number, outcome in islice(outcomes, max(0, begin - start), None):
            if outcome.judgement.verdict in verdict and (task_id is None or task_id == task_id_of(outcome)):
                if len(found) == limit:
                    return {"data": found, "next_cursor": number}
                found.append(_shown(outcome, number))
    return {"data": found}


def _shown(outcome: Outcome, number: int) -> dict[str, Any]:
    code, position = outcome.code, outcome.sample.position
    return result_row(outcome) | {
        "position": number if position is None else position,
        "task_id": task_id_of(outcome),
        "code": code[:MAX_CODE_CHARS],
        "code_truncated": len(code) > MAX_CODE_CHARS,
    }
