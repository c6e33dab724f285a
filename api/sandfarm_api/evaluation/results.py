"""An evaluation's results, in the samples' order."""

import json
from collections.abc import Iterable, Iterator
from itertools import repeat

import msgspec

from sandfarm_api.farm import Farm
from sandfarm_core.judging import Judgement, Sample, results_key
from sandfarm_core.lines import split_lines
from sandfarm_core.objects import read_span
from sandfarm_core.records import Evaluation, Task
from sandfarm_core.states import Verdict

_BLOCK_BYTES = 64 << 10


def result_lines(farm: Farm, evaluation: Evaluation) -> Iterator[bytes]:
    block = bytearray()
    for shard_id in evaluation.shard_ids:
        (shard,) = farm.store.tasks.get_many([shard_id])
        assert shard is not None
        samples = split_lines(read_span(farm.objects, shard.input))
        for line, judgement in zip(samples, _judgements(farm, shard), strict=True):
            block += _row(msgspec.json.decode(line, type=Sample), judgement)
            if len(block) > _BLOCK_BYTES:
                yield bytes(block)
                block.clear()
    yield bytes(block)


def _judgements(farm: Farm, shard: Task) -> Iterable[Judgement]:
    if shard.error:
        return repeat(Judgement(Verdict.FARM_ERROR, shard.error.message), shard.samples or 0)
    return map(msgspec.json.Decoder(Judgement).decode, split_lines(farm.objects.read(results_key(shard))))


def _row(sample: Sample, judgement: Judgement) -> bytes:
    verdict, total = judgement.verdict, sample.problem.tests
    # `passed` and `result` are as OpenAI's harness writes them.
    result = {Verdict.PASSED: "passed", Verdict.TIMEOUT: "timed out"}.get(verdict, f"failed: {judgement.detail}")
    outcome = {
        "passed": verdict is Verdict.PASSED,
        "result": f"farm error: {judgement.detail}" if verdict is Verdict.FARM_ERROR else result,
        "verdict": verdict,
        "tests_passed": min(judgement.tests.count(Verdict.PASSED), total - (verdict is not Verdict.PASSED)),
        "tests_total": total,
        "tests": judgement.tests if total > 1 else None,
        "output": judgement.output,
        "cpu_ms": judgement.cpu_ms,
        "refused": judgement.refused,
    }
    return json.dumps(json.loads(sample.row) | outcome).encode() + b"\n"
