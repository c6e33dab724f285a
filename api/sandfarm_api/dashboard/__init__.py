"""Serves the dashboard: static files, which call the public API with the key that the user types in."""

import base64
import hashlib
import re
from pathlib import Path

from flask import Blueprint, Response, redirect, send_from_directory
from werkzeug.wrappers import Response as BaseResponse

blueprint = Blueprint("dashboard", __name__)

_STATIC = Path(__file__).with_name("static")
# Not left to the system's table, which may give scripts a type that browsers refuse.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".svg": "image/svg+xml"}
_MEDIA_TYPES |= dict.fromkeys((".js", ".mjs"), "text/javascript")
(_IMPORT_MAP,) = re.findall(rb'<script type="importmap">(.*?)</script>', (_STATIC / "index.html").read_bytes())
_POLICY = (
    "default-src 'none'",
    f"script-src 'self' 'sha256-{base64.b64encode(hashlib.sha256(_IMPORT_MAP).digest()).decode()}'",
    "style-src 'self' 'unsafe-inline'",  # xterm.js writes style sheets.
    *(f"{kind}-src 'self'" for kind in ("img", "connect")),
    "frame-src blob:",  # for an evaluation's report
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # With no policy allowed, no string can be parsed as markup.
)


@blueprint.get("/dashboard", defaults={"name": "index.html"})
@blueprint.get("/dashboard/<path:name>")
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
