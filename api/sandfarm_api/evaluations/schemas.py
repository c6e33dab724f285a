"""Evaluations, their scores and their samples as the API shows them."""

import json

from marshmallow import Schema, fields

from sandfarm_api.http.fields import Timestamp
from sandfarm_core.states import EvaluationOutcome, OperationState, Verdict


class EvaluationSchema(Schema):
    id = fields.String()
    state = fields.Enum(OperationState, by_value=True)
    outcome = fields.Enum(
        EvaluationOutcome, by_value=True, allow_none=True, metadata={"description": "Once it has ended."}
    )
    template = fields.String()
    formats = fields.List(fields.String(), attribute="problem_set.format_names")
    strict = fields.Function(
        lambda evaluation: json.loads(evaluation.options)["strict"], allow_none=True, metadata={"type": "boolean"}
    )
    problems = fields.Integer(attribute="problem_set.problems")
    samples = fields.Integer()
    judged = fields.Integer(attribute="really_judged", metadata={"description": "Without those with `farm_error`."})
    verdicts = fields.Dict(
        fields.String(), fields.Integer(), metadata={"description": "Of the shards that have ended."}
    )
    labels = fields.Dict(fields.String(), fields.String())
    created_at = Timestamp()
    ended_at = Timestamp(allow_none=True)


class PassAtKSchema(Schema):
    k = fields.Integer()
    estimate = fields.Float()
    low = fields.Float(metadata={"description": "With `high`, the 95% confidence interval."})
    high = fields.Float()
    tasks = fields.Integer(metadata={"description": "Those that have k judged samples."})


class TallySchema(Schema):
    task_id = fields.String()
    samples = fields.Integer(attribute="given")
    judged = fields.Integer()
    passed = fields.Integer()
    uncounted = fields.Integer()


class ScoreSchema(Schema):
    tasks = fields.Integer(metadata={"description": "Those that have samples."})
    pass_at_k = fields.List(fields.Nested(PassAtKSchema))
    parts = fields.Dict(fields.String(), fields.List(fields.Nested(PassAtKSchema)))
    uncounted = fields.Integer(metadata={"description": "Samples that the benchmark's harness leaves out."})
    fenced = fields.Integer(metadata={"description": "Samples that hold a Markdown fence and did not compile."})
    by_task = fields.List(fields.Nested(TallySchema), allow_none=True)


class JudgedSampleSchema(Schema):
    position = fields.Integer(metadata={"description": "From 0, in the order in which the samples were sent."})
    task_id = fields.String()
    verdict = fields.Enum(Verdict, by_value=True)
    result = fields.String()
    tests_passed = fields.Integer()
    tests_total = fields.Integer()
    cpu_ms = fields.Integer()
    code = fields.String()
    code_truncated = fields.Boolean()
    output = fields.String()
