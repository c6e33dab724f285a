"""What an evaluation has found."""

from typing import Any

from flask import Response
from marshmallow import Schema, fields

from sandfarm_api.evaluations.browsing import page_of_samples
from sandfarm_api.evaluations.harness_files import JSON
from sandfarm_api.evaluations.results import harness_results, result_lines
from sandfarm_api.evaluations.schemas import JudgedSampleSchema, ScoreSchema
from sandfarm_api.evaluations.scoring import report_of, score_of
from sandfarm_api.http.endpoints import LINES, TAR, Call, Routes, attachment, streamed
from sandfarm_api.http.fields import flag
from sandfarm_api.http.schemas import PageQuery, page_of
from sandfarm_core.errors import RequestError
from sandfarm_core.records import Evaluation
from sandfarm_core.states import Verdict

routes = Routes("evaluations")

HTML = "text/html"


class ScoreQuery(Schema):
    by_task = flag("Add each task's counts.")


class SampleQuery(PageQuery):
    verdict = fields.List(fields.Enum(Verdict, by_value=True), load_default=list(Verdict))
    task_id = fields.String(load_default=None)


@routes.add("GET", "/evaluations/<evaluation_id>/results", reply=LINES)
def get_results(call: Call, evaluation_id: str) -> Response:
    """Get each sample with its verdict, in the order in which they were sent"""
    file = result_lines(call.farm, _ended(call, evaluation_id))
    return streamed(file.pieces, file.media_type)


@routes.add("GET", "/evaluations/<evaluation_id>/harness-results", reply=LINES, other_replies=(JSON, TAR))
def get_harness_results(call: Call, evaluation_id: str) -> Response:
    """Get the results as the benchmark's own harness writes them

    A folder comes as a tar archive. A format that has no such file gets the lines of OpenAI's harness. Samples with
    `farm_error` are left out.
    """
    file = harness_results(call.farm, _ended(call, evaluation_id))
    return streamed(file.pieces, file.media_type)


@routes.add("GET", "/evaluations/<evaluation_id>/score", query=ScoreQuery(), reply=ScoreSchema())
def get_score(call: Call, evaluation_id: str) -> dict[str, Any]:
    """Get pass@1, pass@10 and pass@100, as far as there are samples for them"""
    return score_of(call.farm, _ended(call, evaluation_id), with_tasks=call.query["by_task"])


@routes.add("GET", "/evaluations/<evaluation_id>/report", reply=HTML)
def get_report(call: Call, evaluation_id: str) -> Response:
    """Get the report, as one HTML page"""
    page = report_of(call.farm, _ended(call, evaluation_id))
    return Response(page, mimetype=HTML, headers=attachment(f"{evaluation_id}.html"))


@routes.add("GET", "/evaluations/<evaluation_id>/samples", query=SampleQuery(), reply=page_of(JudgedSampleSchema))
def list_samples(call: Call, evaluation_id: str) -> dict[str, Any]:
    """List the samples of the shards that have ended, with their code and output"""
    return page_of_samples(call.farm, call.store.evaluations.get(call.project, evaluation_id), **call.query)


def _ended(call: Call, evaluation_id: str) -> Evaluation:
    evaluation = call.store.evaluations.get(call.project, evaluation_id)
    if not evaluation.state.is_final:
        raise RequestError("not_finished", f"{evaluation.really_judged} of its {evaluation.samples} samples are judged")
    return evaluation
