"""Traces, as an OTLP receiver gets them over HTTP."""

import http.server
import subprocess
import sys
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.fleet import Fleet
from tests.support.processes import clean_environment, eventually

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def traced(workspace, prebuilt):
    """Has room for one sandbox."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    server.bodies = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, Fleet(workspace("traced"), object_store=prebuilt(), api_processes=1, pool_size=0) as fleet:
        fleet.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        fleet.variables["OTEL_BSP_SCHEDULE_DELAY"] = "50"
        fleet.start().add_worker("host", host_memory_mib=256)
        fleet.bodies = server.bodies
        yield fleet
        fleet.close()
        server.shutdown()


def spans_of(fleet):
    """Each with the service that sent it."""
    return [
        (next(each.value.string_value for each in group.resource.attributes if each.key == "service.name"), span)
        for body in list(fleet.bodies)
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def trace_with(fleet, record_id, name):
    """The names in its trace, each with its service and its parent's name or id."""

    def complete():
        spans = spans_of(fleet)
        ends = [span for _, span in spans if span.name == name and record_id in str(span)]
        found = [(service, span) for service, span in spans if ends and span.trace_id == ends[0].trace_id]
        return any(service == "sandfarm-api" for service, _ in found) and found

    found = eventually(complete)
    names = {span.span_id: span.name for _, span in found}
    tree = {span.name: (service, names.get(span.parent_span_id, span.parent_span_id.hex())) for service, span in found}
    return tree, {span.name: span for _, span in found}


def test_a_create_that_waits_for_room_is_one_trace_without_secrets(traced):
    client = traced.client
    client.secrets.set("token", "hush-secret", host="api.example.com")
    body = {"env": {"HUSH_NAME": "hush-value"}, "labels": {"hush": "hush"}, "network": {"secrets": ["token"]}}
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": "hush=hush", "baggage": "hush=hush"}
    with client.create():
        made = traced.http.post("/v1/sandboxes", json=body, headers=headers).json()
        assert made["sandbox"]["state"] == "queued"
    with client.get(made["sandbox_id"]) as sandbox:
        sandbox.wait_until_running()
        assert sandbox.run("env; echo hush").stdout.count("OTEL") == 0
        sandbox.files.write("hush-file", "hush")

    tree, spans = trace_with(traced, made["operation_id"], "sandbox.create")

    phases = [phase.name for phase in client.operations.get(made["operation_id"]).phases][2:]
    assert phases
    assert tree == {
        "POST /v1/sandboxes": ("sandfarm-api", CALLER),
        "queue": ("sandfarm-worker", "POST /v1/sandboxes"),
        "sandbox.create": ("sandfarm-worker", "queue"),
        **dict.fromkeys(phases, ("sandfarm-worker", "sandbox.create")),
    }
    assert spans["queue"].trace_id.hex() == TRACE
    assert spans["queue"].start_time_unix_nano < spans["queue"].end_time_unix_nano
    eventually(
        lambda: any(span.name.startswith("DELETE") and sandbox.id not in span.name for _, span in spans_of(traced))
    )
    eventually(lambda: any(span.name.endswith("/files") for _, span in spans_of(traced)))
    sent = b"".join(traced.bodies)
    assert [word for word in (b"hush", b"HUSH", traced.key.encode()) if word in sent] == []


def test_a_failure_is_marked_by_its_code_alone(traced):
    build = traced.http.post("/v1/builds", json={"name": "t", "steps": [{"type": "RUN", "command": "exit 1 # hush"}]})
    assert build.status_code == 202, build.text

    tree, spans = trace_with(traced, build.json()["id"], "template.build")

    assert (tree["POST /v1/builds"], tree["template.build"]) == (("sandfarm-api", ""), ("sandfarm-worker", "queue"))
    assert spans["template.build"].status.code == spans["template.build"].status.STATUS_CODE_ERROR
    assert b"hush" not in b"".join(traced.bodies)


@pytest.mark.parametrize(
    "variables", [{}, {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "true"}]
)
def test_it_is_off_and_not_even_loaded_unless_it_is_asked_for(variables):
    program = (
        "import sys, sandfarm_core.tracing as t; print(t.configure_tracing('api'), 'opentelemetry' in sys.modules)"
    )

    assert (
        subprocess.check_output([sys.executable, "-c", program], env=clean_environment(**variables)) == b"False False\n"
    )


def test_a_protocol_that_is_not_spoken_is_reported_and_stops_nothing():
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    program = "import sandfarm_core.tracing as t; print(t.configure_tracing('api'))"

    printed = subprocess.check_output([sys.executable, "-c", program], env=clean_environment(**variables))

    assert printed.endswith(b"is not http/protobuf\nFalse\n")
