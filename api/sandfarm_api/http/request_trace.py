"""A span for each request to a route. It has the route's pattern, and never the address, which may hold secrets."""

from contextlib import ExitStack

from flask import Flask, Response, g, request

from sandfarm_core import tracing

_UNTRACED = ("/healthz", "/readyz", "/metrics", "/dashboard")


def register(app: Flask) -> None:
    if tracing.configure_tracing("api"):
        app.before_request(_begin)
        app.after_request(_note_reply)
        app.teardown_request(lambda _: g.pop("tracing", ExitStack()).close())


def _begin() -> None:
    if request.url_rule and not (route := request.url_rule.rule).startswith(_UNTRACED):
        facts = {"http.request.method": request.method, "http.route": route, "sandfarm.request_id": g.request_id}
        g.tracing, parent = ExitStack(), request.headers.get("traceparent")
        g.span = g.tracing.enter_context(tracing.span(f"{request.method} {route}", "SERVER", parent, facts))


def _note_reply(response: Response) -> Response:
    if span := g.get("span"):
        span.set_attribute("http.response.status_code", response.status_code)
        if response.status_code >= 500:
            tracing.mark_failed(span, str(response.status_code))
    return response
