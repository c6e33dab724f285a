"""The Flask application."""

import functools

import structlog
from flask import Flask, Response, g, jsonify

from sandfarm_api import stream
from sandfarm_api.failures import error_response
from sandfarm_api.farm import Farm
from sandfarm_api.openapi import openapi_document
from sandfarm_api.ports import entrance, forward
from sandfarm_api.ports.connections import GuestResponse
from sandfarm_api.routes import (
    commands,
    evaluations,
    events,
    files,
    fleet,
    jobs,
    keys,
    lifecycle,
    metrics,
    network,
    operations,
    ports,
    projects,
    run_code,
    sandboxes,
    secrets,
    snapshots,
    templates,
)
from sandfarm_api.runners import Runners
from sandfarm_core.logs import configure_logging
from sandfarm_core.records import new_id
from sandfarm_core.settings import load_settings

ENDPOINTS = [
    endpoint
    for module in (
        *(sandboxes, lifecycle, snapshots, commands, files, ports, metrics, network, secrets, templates),
        *(operations, jobs, evaluations, events, fleet, projects, keys, run_code),
    )
    for endpoint in module.routes
]


def create_app() -> Flask:
    settings = load_settings()
    configure_logging(settings)
    farm = Farm(settings)
    app = Flask("sandfarm", static_folder=None)
    app.extensions["sandfarm"] = farm
    app.extensions["sandfarm.runners"] = Runners(farm)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.url_map.merge_slashes = False
    app.register_error_handler(Exception, error_response)

    @app.before_request
    def name_request() -> None:
        g.request_id = new_id("req")
        structlog.contextvars.bind_contextvars(request_id=g.request_id)

    app.before_request(entrance.serve_if_for_port)

    @app.after_request
    def add_headers(response: Response) -> Response:
        if not isinstance(response, GuestResponse):
            response.headers["X-Request-Id"] = g.request_id
            response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    for endpoint in ENDPOINTS:
        app.add_url_rule(endpoint.path, endpoint.view.__name__, endpoint.serve, methods=[endpoint.method])
    stream.register(app)
    app.add_url_rule(forward.PATH, view_func=forward.forward_port, websocket=True)
    document = functools.cache(lambda: openapi_document(ENDPOINTS))

    @app.get("/openapi.json")
    def openapi() -> Response:
        return jsonify(document())

    @app.get("/healthz")
    def healthz() -> Response:
        return jsonify(status="ok")

    @app.get("/readyz")
    def readyz() -> Response:
        farm.store.database.redis.ping()
        return jsonify(status="ok")

    return app
