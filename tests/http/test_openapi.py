import json

from openapi_spec_validator import validate

from sandfarm_api.app import ENDPOINTS
from sandfarm_api.http.fields import MAX_LABELS
from sandfarm_api.openapi.document import openapi_document


def test_the_document_is_valid_and_describes_real_replies(http, mine):
    document = http.get("/openapi.json").json()

    validate(document)
    assert sum(map(len, document["paths"].values())) == len(ENDPOINTS)
    schemas = document["components"]["schemas"]
    assert schemas["Sandbox"]["properties"].keys() == http.get(f"/v1/sandboxes/{mine.id}").json().keys()
    assert schemas["Error"]["properties"].keys() == http.get("/v1/sandboxes/none").json().keys()
    assert schemas["NewCommand"]["required"] == ["command"]


def test_the_document_gives_a_generated_client_exact_types():
    document = openapi_document(ENDPOINTS)
    schemas, text = document["components"]["schemas"], json.dumps(document)
    operations = [operation for path in document["paths"].values() for operation in path.values()]

    assert schemas["Sandbox"]["required"] == list(schemas["Sandbox"]["properties"])
    assert schemas["Sandbox"]["properties"]["state"] == {"$ref": "#/components/schemas/SandboxState"}
    assert ("additionalProperties" in schemas["Sandbox"], schemas["NewSandbox"]["additionalProperties"]) == (
        False,
        False,
    )
    assert {"type": "null"} in schemas["NewSandbox"]["properties"]["network"]["oneOf"]
    assert schemas["NewSandbox"]["properties"]["labels"]["maxProperties"] == MAX_LABELS
    assert [document["paths"][path]["get"]["tags"] for path in ("/v1/jobs", "/v1/keys")] == [["jobs"], ["keys"]]
    assert r"\\Z" not in text  # which only Python's patterns have
    assert [each["operationId"] for each in operations if "default" in each["responses"] or not each["summary"]] == []
    bodies = {each["operationId"]: each["requestBody"]["required"] for each in operations if "requestBody" in each}
    assert [bodies[name] for name in ("create_sandbox", "submit_jobs", "write_file")] == [False, True, True]
