"""OpenTelemetry traces. Unless an endpoint is set, its libraries are not even loaded.

A record keeps the trace of the request that made it, so whichever host claims it, and whenever, can go on with that.
Spans carry ids, routes and codes. They never carry a message, which could quote a command or a variable.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import structlog

from sandfarm_core.records import Operation, Task

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

log = structlog.get_logger()

Attributes = Mapping[str, str | int]

_NS_PER_MS = 1_000_000
_tracer: "Tracer | None" = None


def _is_wanted() -> bool:
    def variable(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")

    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if variable("ENDPOINT") else "none")
    if "otlp" not in exporters or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    if variable("PROTOCOL") not in (None, "", "http/protobuf"):  # It may be meant for other programs on this machine.
        log.error("no traces are sent, since OTEL_EXPORTER_OTLP_PROTOCOL is not http/protobuf")
        return False
    return True


def configure_tracing(role: str) -> bool:
    global _tracer
    if _is_wanted():
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create({"service.name": f"sandfarm-{role}"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        _tracer = provider.get_tracer("sandfarm")
    return _tracer is not None


def current_traceparent() -> str | None:
    if _tracer is None:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


@contextmanager
def span(
    name: str,
    kind: str,
    traceparent: str | None,
    attributes: Attributes,
    start_ms: int | None = None,
    end_ms: int | None = None,
) -> Iterator["Span"]:
    """Only once tracing is on. `kind` is one of OpenTelemetry's."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    assert _tracer
    parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})
    begun = _tracer.start_span(
        name, parent, trace.SpanKind[kind], attributes, start_time=start_ms and start_ms * _NS_PER_MS
    )
    try:
        with trace.use_span(begun, record_exception=False, set_status_on_exception=False):
            yield begun
    except Exception as error:
        mark_failed(begun, type(error).__name__)
        raise
    finally:
        begun.end(end_ms and end_ms * _NS_PER_MS)


def mark_failed(failed: "Span", code: str) -> None:
    from opentelemetry.trace import StatusCode

    failed.set_attribute("error.type", code)
    failed.set_status(StatusCode.ERROR)


@contextmanager
def working_on(
    claimed: Operation | Task, read: Callable[[list[str]], Sequence[Operation | Task | None]]
) -> Iterator[None]:
    """Adds the wait in the queue, this attempt and its phases to the trace of the request that began the work."""
    if _tracer is None or not claimed.traceparent:
        yield
        return
    facts = {"sandfarm.project": claimed.project, "sandfarm.id": claimed.id, "sandfarm.host": claimed.host or ""}
    if isinstance(claimed, Operation):
        facts["sandfarm.sandbox_id"], claimed_at = claimed.sandbox_id, claimed.phases[-1].started_at
    else:
        claimed_at = claimed.started_at or claimed.created_at
    with span("queue", "PRODUCER", claimed.traceparent, facts, claimed.created_at, claimed_at):
        queue = current_traceparent()
    with span(claimed.kind.value, "CONSUMER", queue, facts, claimed_at) as attempt:
        yield
        (ended,) = read([claimed.id])
        if ended and ended.error:
            mark_failed(attempt, ended.error.code)
        for phase in ended.phases if isinstance(ended, Operation) else ():
            if phase.started_at >= claimed_at and phase.name not in ("queued", "dispatched"):
                with span(phase.name, "INTERNAL", current_traceparent(), {}, phase.started_at, phase.ended_at):
                    pass
