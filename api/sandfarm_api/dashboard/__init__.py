"""Serves the dashboard: static files, which call the public API with the key that the user types in."""

from pathlib import Path

from flask import Blueprint, Response, redirect, send_from_directory
from werkzeug.wrappers import Response as BaseResponse

blueprint = Blueprint("dashboard", __name__)

_STATIC = Path(__file__).with_name("static")
# Not left to the system's table, which may give scripts a type that browsers refuse.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # With no policy allowed, no string can be parsed as markup.
)


@blueprint.get("/dashboard", defaults={"name": "index.html"})
@blueprint.get("/dashboard/<name>")
def serve_file(name: str) -> Response:
    response = send_from_directory(_STATIC, name, mimetype=_MEDIA_TYPES.get(Path(name).suffix))
    response.headers["Content-Security-Policy"] = "; ".join(_POLICY)
    response.headers["Referrer-Policy"] = "no-referrer"
    response.headers["Cross-Origin-Opener-Policy"] = "same-origin"
    return response


@blueprint.get("/dashboard/")
def drop_slash() -> BaseResponse:
    """The page's links are relative, so that it works under a proxy's prefix."""
    return redirect("../dashboard")
