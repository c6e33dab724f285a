from typing import Any, get_args

from flask import request
from marshmallow import Schema, fields, validate

from sandfarm_api.evaluations.formats import FORMATS
from sandfarm_api.evaluations.problem_sets import add_problem_set, problem_set_id
from sandfarm_api.evaluations.reading.json_text import parse_json, to_json
from sandfarm_api.evaluations.reading.uploads import Upload
from sandfarm_api.evaluations.schemas import EvaluationSchema
from sandfarm_api.evaluations.submission import submit_evaluation
from sandfarm_api.http import inputs
from sandfarm_api.http.endpoints import BEGINS_WORK, LINES, Call, Routes
from sandfarm_api.http.fields import count, labels, size, text
from sandfarm_api.http.schemas import LabeledQuery, labeled_filter, page_of, state_filter
from sandfarm_core.errors import invalid, not_found
from sandfarm_core.evaluations.languages import LANGUAGES
from sandfarm_core.evaluations.problems import Comparison
from sandfarm_core.placement.placement import Idempotency
from sandfarm_core.records import Evaluation, ProblemSet
from sandfarm_core.states import EvaluationOutcome, Isolation

routes = Routes("evaluations")

_MAX_INLINE_BYTES = 8 << 20
_LANGUAGE_BY_SPELLING = {name: language.name for language in LANGUAGES.values() for name in language.names}


class FormatQuery(Schema):
    format = fields.String(validate=validate.OneOf(FORMATS), metadata={"description": "If rows may fit several."})


class EvaluationOptionsSchema(Schema):
    problem_set = text(128, allow_none=True)
    format = fields.String(validate=validate.OneOf(FORMATS), allow_none=True)
    samples_name = text(4096, allow_none=True, metadata={"description": "CRUXEval takes its mode from it."})
    allows_missing = fields.Boolean(
        data_key="partial", allow_none=True, metadata={"description": "False refuses a task without samples."}
    )
    problems = fields.List(fields.Raw(), allow_none=True)
    samples = fields.List(fields.Raw(), allow_none=True)
    template = text(256, allow_none=True)
    language = fields.String(validate=validate.OneOf(_LANGUAGE_BY_SPELLING), allow_none=True)
    isolation = fields.Enum(Isolation, by_value=True, allow_none=True)
    timeout = fields.Float(validate=validate.Range(0.01, 3600), allow_none=True)
    memory_mib = size("Of each sandbox.")
    strict = fields.Boolean(allow_none=True)
    sandbox_per_sample = fields.Boolean(allow_none=True)
    extract_code = fields.Boolean(allow_none=True)
    stop_at_first_failure = fields.Boolean(allow_none=True)
    comparison = fields.String(validate=validate.OneOf(get_args(Comparison)), allow_none=True)
    tolerance = fields.Float(validate=validate.Range(0, 1), allow_none=True)
    checker = text(32768, allow_none=True)
    priority = count(-100, 100, strict=True, allow_none=True)
    labels = labels()


class ProblemSetSchema(Schema):
    id = fields.String()
    problems = fields.Integer()
    formats = fields.List(fields.String(), attribute="format_names")


class EvaluationQuery(LabeledQuery):
    state = state_filter()
    outcome = fields.List(fields.Enum(EvaluationOutcome, by_value=True), load_default=[])


_OPTIONS = EvaluationOptionsSchema()


@routes.add("GET", "/problem-sets/<sha256>", query=FormatQuery(), reply=ProblemSetSchema())
def get_problem_set(call: Call, sha256: str) -> ProblemSet:
    """Find out whether a problem set is uploaded

    One without `formats` was read by an earlier version, and is best uploaded again.
    """
    return _problem_set(call, problem_set_id(sha256, call.query.get("format")))


def _problem_set(call: Call, name: str) -> ProblemSet:
    if found := call.store.problem_sets.find(call.project, name):
        return found
    raise not_found("problem set", name)


@routes.add("PUT", "/problem-sets/<sha256>", query=FormatQuery(), body=LINES, reply=ProblemSetSchema())
def put_problem_set(call: Call, sha256: str) -> ProblemSet:
    """Upload problems, one a line, under the SHA-256 of the body"""
    return add_problem_set(call.farm, call.project, Upload(inputs.body_blocks()), call.query.get("format"), sha256)


@routes.add("POST", "/evaluations", body=LINES, inline_body=_OPTIONS, reply=EvaluationSchema(), **BEGINS_WORK)
def create_evaluation(call: Call) -> tuple[Evaluation, int]:
    """Judge samples

    The first line holds the options and `problem_set`; each further line is a sample. A small evaluation may
    instead be one JSON object, with `samples` and perhaps `problems` as lists.
    """
    wait_s = inputs.preferred_wait_s()
    if request.mimetype == LINES:
        upload = Upload(inputs.body_blocks())
        given = inputs.load_json(_OPTIONS, next(upload.lines, b""), "body")
        if given.get("samples") is not None:
            raise invalid("samples", "must follow the options, one a line")
    else:
        given = inputs.load_body(_OPTIONS, _MAX_INLINE_BYTES, parse_json)
        upload = _as_upload(given.get("samples") or [])
    settings = {name: value for name, value in given.items() if value is not None}
    if ("problems" in settings) == ("problem_set" in settings):
        raise invalid("problem_set", "give either it or `problems`")
    if "language" in settings:
        settings["language"] = _LANGUAGE_BY_SPELLING[settings["language"]]
    named = settings.get("format")
    if "problems" in settings:
        problem_set = add_problem_set(call.farm, call.project, _as_upload(settings["problems"]), named)
    else:
        problem_set = _problem_set(call, settings["problem_set"])
    if named and problem_set.format_names != [named]:
        raise invalid("format", f"these problems were not uploaded as {named!r}")

    def idempotency() -> Idempotency | None:
        return inputs.idempotency({**settings, "samples": upload.sha256.hexdigest()})

    evaluation = submit_evaluation(call.farm, call.project, problem_set, settings, upload, idempotency)
    evaluation = call.await_end(call.store.evaluations, evaluation.id, wait_s)
    return evaluation, 200 if wait_s and evaluation.state.is_final else 202


def _as_upload(rows: list[Any]) -> Upload:
    return Upload(to_json(row) + b"\n" for row in rows)


@routes.add("GET", "/evaluations", query=EvaluationQuery(), reply=page_of(EvaluationSchema))
def list_evaluations(call: Call) -> Any:
    """List evaluations, newest first"""
    states, outcomes, is_sought = call.query["state"], call.query["outcome"], labeled_filter(call.query)

    def matches(evaluation: Evaluation) -> bool:
        return evaluation.state in states and (not outcomes or evaluation.outcome in outcomes) and is_sought(evaluation)

    return call.page(call.store.evaluations, matches, only_open=not any(state.is_final for state in states))


@routes.add("GET", "/evaluations/<evaluation_id>", reply=EvaluationSchema(), headers=("Prefer",))
def get_evaluation(call: Call, evaluation_id: str) -> Evaluation:
    """Get an evaluation's progress"""
    return call.await_end(call.store.evaluations, evaluation_id, inputs.preferred_wait_s())


@routes.add("POST", "/evaluations/<evaluation_id>/cancel", reply=EvaluationSchema())
def cancel_evaluation(call: Call, evaluation_id: str) -> Evaluation:
    """Cancel an evaluation

    The samples of shards that have not ended get `farm_error`.
    """
    return call.store.evaluations.cancel(call.project, evaluation_id)
