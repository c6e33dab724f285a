"""Takes the requests that E2B's SDKs address to a sandbox, before any route of the API can."""

from flask import Flask, Response, jsonify, request

ENVD_VERSION = "0.6.4"  # SDKs unlock features by it


def register(app: Flask) -> None:
    """Call this before the entrance of native ports is registered, since both answer to a port's host name."""
    app.before_request(_serve_if_for_sandbox)


def _serve_if_for_sandbox() -> Response | None:
    if "E2b-Sandbox-Id" not in request.headers:
        return None
    response = jsonify(code=501, message="this farm does not serve envd")
    response.status_code = 501
    return response
