"""Schemathesis against a real farm: no route answers 5xx, or anything that the OpenAPI document does not describe.

No 5xx is excused, not even the documented 503, 504 and 507. The farm is healthy and no disk fills up.
"""

import copy
import os

import pytest
import requests
import schemathesis

from sandfarm_api.app import ENDPOINTS
from tests.conformance.cases import at_the_boundaries, generated
from tests.conformance.trial import Trial

EXAMPLES = int(os.environ.get("CONFORMANCE_EXAMPLES", 10))
BY_NAME = {endpoint.view.__name__: endpoint for endpoint in ENDPOINTS}


def load(document):
    config = schemathesis.Config.from_dict({"seed": 1, "generation": {"with-security-parameters": False}})
    return schemathesis.openapi.from_dict(document, config=config)


@pytest.fixture(scope="module")
def document(enclosure, enclosed_stage):
    with enclosure.entered():
        return load(enclosed_stage.http.get("/openapi.json").json())


@pytest.fixture
def session(stage):
    with requests.Session() as direct:
        direct.trust_env = False
        yield direct


@pytest.fixture(params=BY_NAME)
def trial(request, stage, document, session):
    endpoint = BY_NAME[request.param]
    yield Trial(stage, document, endpoint, session)
    if endpoint.method != "GET":
        stage.clear()


def test_a_few_requests(trial):
    trial.send_good()
    trial.send_variants(generated(trial.operation, 3))

    assert not trial.faults, trial.report()


@pytest.mark.full
def test_awkward_values(trial):
    trial.send_awkward()

    assert not trial.faults, trial.report()


@pytest.mark.full
def test_boundaries_and_many_requests(trial):
    trial.send_variants(at_the_boundaries(trial.operation) + generated(trial.operation, EXAMPLES), fresh_starts=6)

    assert not trial.faults, trial.report()


@pytest.mark.parametrize("route", ["get_operation", "follow_operation"])
def test_a_wrong_document_is_noticed_in_bodies_and_in_events(stage, document, session, route):
    wrong = copy.deepcopy(document.raw_schema)
    wrong["components"]["schemas"]["Operation"]["required"].append("colour")
    trial = Trial(stage, load(wrong), BY_NAME[route], session)

    trial.send_good()

    assert trial.faults
