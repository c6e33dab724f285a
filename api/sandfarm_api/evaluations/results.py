"""An evaluation's results: the farm's own rows, or the file that its benchmark's harness would write."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

from sandfarm_api.evaluations.formats import FORMATS
from sandfarm_api.evaluations.harness_files import HarnessFile, openai_fields, openai_lines
from sandfarm_api.evaluations.judged import Judged, Outcome
from sandfarm_api.evaluations.reading.json_text import to_json
from sandfarm_api.evaluations.reading.rows import Row
from sandfarm_api.evaluations.reading.spools import scratch
from sandfarm_api.evaluations.reading.uploads import let_others_run
from sandfarm_api.farm import Farm
from sandfarm_api.http.endpoints import LINES
from sandfarm_core.errors import RequestError
from sandfarm_core.records import Evaluation
from sandfarm_core.states import Verdict

_BLOCK_BYTES = 64 << 10


def result_lines(farm: Farm, evaluation: Evaluation) -> HarnessFile:
    return _written(farm, evaluation, lambda judged: HarnessFile(LINES, map(_line, judged)))


def harness_results(farm: Farm, evaluation: Evaluation) -> HarnessFile:
    problem_set = evaluation.problem_set
    names = problem_set.format_names
    if len(names) > 1:
        raise RequestError("invalid_request", f"its problems mix {' and '.join(names)}, so no one harness has a file")
    if not names:
        return _written(farm, evaluation, openai_lines)
    kept = farm.store.problem_sets.find(evaluation.project, problem_set.id)
    if kept is None or kept.folder != problem_set.folder:
        raise RequestError("not_found", "its problem set has expired, and the harness's file needs it")
    return _written(farm, evaluation, FORMATS[names[0]].results_file)


def _written(farm: Farm, evaluation: Evaluation, write: Callable[[Judged], HarnessFile]) -> HarnessFile:
    with ExitStack() as stack:
        file = write(Judged(farm, evaluation, stack.enter_context(scratch())))
        return HarnessFile(file.media_type, _in_blocks(file.pieces, stack.pop_all()))


def _in_blocks(pieces: Iterator[bytes], spool: ExitStack) -> Iterator[bytes]:
    block = bytearray()
    with spool:
        for piece in pieces:
            block += piece
            if len(block) > _BLOCK_BYTES:
                yield bytes(block)
                block.clear()
                let_others_run()
    yield bytes(block)


def _line(outcome: Outcome) -> bytes:
    return to_json(result_row(outcome)) + b"\n"


def result_row(outcome: Outcome) -> Row:
    judgement = outcome.judgement
    total = outcome.sample.problem.tests if judgement.total is None else judgement.total
    output = judgement.output
    if judgement.verdict is Verdict.FARM_ERROR:
        output = f"{judgement.detail}\n{output}".strip()
    fields = {
        **openai_fields(judgement),
        "verdict": judgement.verdict,
        "tests_passed": max(0, min(judgement.tests.count(Verdict.PASSED), total - (not outcome.passed))),
        "tests_total": total,
        "tests": judgement.tests if total > 1 else None,
        "output": output,
        "cpu_ms": judgement.cpu_ms,
        "refused": judgement.refused,
        "mode": judgement.mode,
        "parts": {name: verdict is Verdict.PASSED for name, verdict in judgement.parts.items()},
        "counted": not (outcome.sample.dropped or judgement.is_known_fault),
    }
    return outcome.row | fields
