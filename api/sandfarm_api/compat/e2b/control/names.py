"""E2B's names for templates and snapshots, which share one name space there: `[TEAM/]NAME[:TAG]`."""

from sandfarm_api.endpoints import Call
from sandfarm_api.template_names import canonical
from sandfarm_core.errors import RequestError
from sandfarm_core.records import Snapshot

DEFAULT_TAG = "default"


def native_name(name: str) -> str:
    """A key has one project, so the team says nothing. E2B's `default` is our `latest`."""
    return canonical(name.rpartition("/")[2].removesuffix(f":{DEFAULT_TAG}"))


def with_tag(name: str) -> str:
    return name if ":" in name else f"{name}:{DEFAULT_TAG}"


def find_snapshot(call: Call, name: str) -> Snapshot | None:
    try:
        return call.farm.store.snapshots.get(call.project, native_name(name))
    except RequestError as error:
        if error.code != "not_found":
            raise
        return None
