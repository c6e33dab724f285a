"""The Flask application."""

import functools
from importlib import import_module

from flask import Flask, Response, g, jsonify

from sandfarm_api import dashboard
from sandfarm_api.commands import stream
from sandfarm_api.e2b.control.blueprint import control_plane
from sandfarm_api.e2b.envd import entrance as envd
from sandfarm_api.evaluations.run_code.runners import Runners
from sandfarm_api.farm import Farm
from sandfarm_api.fleet import prometheus
from sandfarm_api.http import request_trace
from sandfarm_api.http.failures import error_response
from sandfarm_api.http.request_log import RequestLog
from sandfarm_api.http.revocation import RevocationWatch
from sandfarm_api.openapi.document import openapi_document
from sandfarm_api.ports import entrance, forward
from sandfarm_api.server.connections import GuestResponse
from sandfarm_api.server.worker import send_in_one_piece
from sandfarm_api.webhooks.courier import Courier
from sandfarm_core.logs import configure_logging
from sandfarm_core.settings import load_settings

_ROUTES = (
    "sandboxes.routes",
    "sandboxes.lifecycle_routes",
    "sandboxes.snapshot_routes",
    "volumes.routes",
    "commands.routes",
    "files.routes",
    "ports.routes",
    "sandboxes.metric_routes",
    "network.routes",
    "network.secret_routes",
    "templates.routes",
    "registries.login_routes",
    "registries.image_routes",
    "operations.routes",
    "jobs.routes",
    "evaluations.routes",
    "evaluations.result_routes",
    "operations.event_routes",
    "webhooks.routes",
    "fleet.stats_routes",
    "fleet.routes",
    "fleet.upgrade_routes",
    "tenants.routes",
    "tenants.key_routes",
    "network.keyring_routes",
    "evaluations.run_code.routes",
)
ENDPOINTS = [endpoint for name in _ROUTES for endpoint in import_module(f"sandfarm_api.{name}").routes]


def create_app() -> Flask:
    settings = load_settings()
    configure_logging(settings)
    farm = Farm(settings)
    app = Flask("sandfarm", static_folder=None)
    app.extensions["sandfarm"] = farm
    app.extensions["sandfarm.runners"] = Runners(farm)
    app.extensions["sandfarm.courier"] = Courier(farm)
    app.wsgi_app = RevocationWatch(app.wsgi_app, farm.store.api_keys)  # type: ignore[method-assign]
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.url_map.merge_slashes = False
    app.register_error_handler(Exception, error_response)

    request_log = RequestLog(farm.store.stats)
    app.before_request(request_log.begin)
    envd.register(app)
    app.before_request(entrance.serve_if_for_port)
    app.before_request(entrance.refuse_long_head)
    request_trace.register(app)

    @app.after_request
    def add_headers(response: Response) -> Response:
        if not isinstance(response, GuestResponse):
            send_in_one_piece(response)
            response.headers["X-Request-Id"] = g.request_id
            response.headers["X-Content-Type-Options"] = "nosniff"
            if "Sandfarm-Error" not in response.headers:  # A closed port is no fault of the farm.
                request_log.end(response)
        return response

    for endpoint in ENDPOINTS:
        app.add_url_rule(endpoint.path, endpoint.view.__name__, endpoint.serve, methods=[endpoint.method])
    stream.register(app)
    app.add_url_rule(forward.PATH, view_func=forward.forward_port, websocket=True)
    app.register_blueprint(dashboard.blueprint)
    app.register_blueprint(control_plane())
    app.add_url_rule("/metrics", view_func=prometheus.serve_metrics)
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
