import re

from openapi_spec_validator import validate

from sandfarm_api.app import ENDPOINTS
from sandfarm_core.errors import STATUS_BY_CODE
from sandfarm_core.states import EndReason
from tests.support.processes import ROOT


def test_the_document_is_valid_and_describes_real_replies(http, mine):
    document = http.get("/openapi.json").json()

    validate(document)
    assert sum(map(len, document["paths"].values())) == len(ENDPOINTS)
    schemas = document["components"]["schemas"]
    assert schemas["Sandbox"]["properties"].keys() == http.get(f"/v1/sandboxes/{mine.id}").json().keys()
    assert schemas["Error"]["properties"].keys() == http.get("/v1/sandboxes/none").json().keys()
    assert schemas["NewCommand"]["required"] == ["command"]


def test_the_manual_names_every_route_error_code_and_end_reason():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    routes = [f"{e.method} {re.sub(r'<[a-z_0-9]+>', '{id}', e.path.removeprefix('/v1'))}" for e in ENDPOINTS]

    assert [name for name in (*routes, *STATUS_BY_CODE, *EndReason) if f"`{name}`" not in manual] == []
