"""Stores an evaluation's samples, and queues them as shards."""

import json
import math
from array import array
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from sandfarm_api.evaluation.formats import BadRow, Row, id_text
from sandfarm_api.evaluation.uploads import Upload, spool, store
from sandfarm_api.farm import Farm
from sandfarm_api.template_choice import choose_template
from sandfarm_core.judging import IndexEntry, Options, ProblemIndex, Sample
from sandfarm_core.records import (
    BASE_TEMPLATE,
    POLYGLOT_TEMPLATE,
    Evaluation,
    ProblemSet,
    Span,
    TaskOrder,
    new_id,
    shard_id,
)
from sandfarm_core.shapes import choose_shape
from sandfarm_core.states import TaskKind
from sandfarm_core.store.uploads import Uploads
from sandfarm_scheduler.placement import Idempotency

DEFAULT_MEMORY_MIB = 512
# A shard must be large enough to pay for its sandbox, and small enough to share out and to repeat.
_LEAST_TESTS_PER_SHARD, _MOST_SAMPLES_PER_SHARD, _SHARDS_PER_SLOT = 32, 512, 2


@lru_cache(maxsize=8)
def _index(farm: Farm, folder: str) -> dict[str, IndexEntry]:
    return msgspec.json.decode(b"".join(farm.objects.read(f"{folder}/index")), type=ProblemIndex).entries


def submit_evaluation(
    farm: Farm,
    project: str,
    problem_set: ProblemSet,
    settings: dict[str, Any],
    upload: Upload,
    idempotency: Callable[[], Idempotency | None],
) -> Evaluation:
    """`idempotency` is asked once the upload has been read."""
    options = msgspec.convert(settings, Options)
    shape = choose_shape(farm.settings, 1, settings.get("memory_mib", DEFAULT_MEMORY_MIB))
    problems, evaluation_id = _index(farm, problem_set.folder), new_id("ev")
    folder, offsets, languages = f"evaluations/{evaluation_id}", array("Q", [0]), set()
    effort = 0
    with spool() as file:

        def take(row: Row, _position: int) -> None:
            nonlocal effort
            problem = _problem_of(row, problems, options)
            language = problem.language or options.language
            languages.add(language)
            effort += (1 if problem.is_code else problem.tests) * (1 if language == "python" else 16)
            text = json.dumps(row, ensure_ascii=False)
            text.encode()  # raises for a lone surrogate
            offsets.append(offsets[-1] + file.write(msgspec.json.encode(Sample(problem, text)) + b"\n"))

        samples = upload.take_rows("samples", take)
        default_template = BASE_TEMPLATE if languages <= {"python", "bash"} else POLYGLOT_TEMPLATE
        template = choose_template(farm, project, settings.get("template", default_template)).template
        Uploads(farm.store.database).expect_evaluation(folder, evaluation_id)
        store(farm, f"{folder}/samples", file)

    size = _shard_size(farm, samples, effort * (16 if options.sandbox_per_sample else 1))
    bounds = [(first, min(first + size, samples)) for first in range(0, samples, size)]
    shards = [
        TaskOrder(
            id=shard_id(evaluation_id, number),
            kind=TaskKind.SHARD,
            template=template,
            shape=shape,
            input=Span(f"{folder}/samples", offsets[first], offsets[end] - offsets[first]),
            priority=settings.get("priority", 0),
            labels={},
            isolation=settings.get("isolation"),
            evaluation_id=evaluation_id,
            samples=end - first,
        )
        for number, (first, end) in enumerate(bounds)
    ]
    record = {"id": evaluation_id, "project": project, "template": template.name, "problem_set": problem_set}
    record |= {"options": msgspec.json.encode(options).decode(), "labels": settings.get("labels", {})}
    with farm.discarding_if_refused(folder):
        evaluation = farm.placement.submit_evaluation({**record, "samples": samples}, shards, idempotency())
    if evaluation.id != evaluation_id:
        farm.store.garbage.add(folder)
    return evaluation


def _problem_of(row: Row, problems: dict[str, IndexEntry], options: Options) -> IndexEntry:
    if row.get("task_id") is None:
        raise BadRow("it has no task_id")
    name = id_text(row["task_id"])
    if name not in problems:
        raise BadRow(f"no problem has the task_id {name[:100]!r}")
    if not any(isinstance(row.get(field), str) for field in ("completion", "solution")):
        raise BadRow("it has no `completion` or `solution` that is a string")
    problem = problems[name]
    if options.strict and problem.is_code and (problem.language or options.language) != "python":
        raise BadRow(f"strict judging refuses {name[:100]!r}: only Python's tests can run apart from the solution")
    return problem


def _shard_size(farm: Farm, samples: int, effort: int) -> int:
    slots = sum(host.batch_cpu_capacity for host in farm.store.hosts.all())
    shards = max(1, min(_SHARDS_PER_SLOT * slots, effort // _LEAST_TESTS_PER_SHARD))
    return min(math.ceil(samples / shards), _MOST_SAMPLES_PER_SHARD)
