"""What each role may call."""

from sandfarm_core.errors import RequestError
from sandfarm_core.records import ApiKey

# A read-only key may GET these, and nothing else, so a new route is closed to it until it is listed here. To be
# listed, a route must change nothing (not even a time of last use), wake nothing, never reach a guest, and show no
# file or output of one.
READ_ONLY_PATHS = frozenset(
    f"/v1{path}"
    for path in (
        "/builds",
        "/builds/<build_id>",
        "/evaluations",
        "/evaluations/<evaluation_id>",
        "/evaluations/<evaluation_id>/events",
        "/evaluations/<evaluation_id>/score",
        "/events",
        "/jobs",
        "/jobs/<job_id>",
        "/jobs/<job_id>/network/log",
        "/keys/current",
        "/network/profiles",
        "/operations",
        "/operations/<operation_id>",
        "/operations/<operation_id>/events",
        "/projects/<name>",
        "/registry-logins",
        "/sandboxes",
        "/sandboxes/<sandbox_id>",
        "/sandboxes/<sandbox_id>/metrics",
        "/sandboxes/<sandbox_id>/network",
        "/sandboxes/<sandbox_id>/network/log",
        "/secrets",
        "/secrets/<name>",
        "/snapshots",
        "/snapshots/<snapshot_id>",
        "/stats",
        "/templates",
        "/templates/<name>",
        "/volumes",
        "/volumes/<volume_id>",
    )
)
# The same holds for these of E2B's, which also leave the tokens of a sandbox or a volume out for such a key.
READ_ONLY_E2B_PATHS = frozenset(
    (
        *("/sandboxes", "/v2/sandboxes", "/sandboxes/<sandbox_id>", "/sandboxes/<sandbox_id>/metrics", "/snapshots"),
        *("/secrets", "/secrets/<secret>", "/templates", "/v2/templates", "/v2/templates/<path:name>"),
        *("/templates/aliases/<path:name>", "/templates/<path:name>/builds", "/templates/<path:name>/tags"),
        *("/volumes", "/volumes/<volume_id>"),
    )
)


def require_right(key: ApiKey, method: str, path: str, *, for_operators: bool) -> None:
    """`path` is a route's pattern."""
    if for_operators and key.role != "operator":
        raise RequestError("forbidden", "this needs an operator key")
    if key.role == "read-only" and not (method == "GET" and path in READ_ONLY_PATHS | READ_ONLY_E2B_PATHS):
        raise RequestError("forbidden", "a read-only key can only look at records; this needs a member's key")
