"""A farm for one run of the benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.trials import InvalidTrial
from sandfarm import Client
from sandfarm_cli.hosting.embedded.state import StateFolder
from sandfarm_core.settings import Settings
from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.host.machine import HostFolder

# Shared with the tests, so that the base template is built once.
OBJECTS = Path(__file__).parents[1] / ".cache" / "objects"
POOL_SIZE = 2
SANDFARM = [sys.executable, "-m", "sandfarm_cli"]
NO_POOL = {"SANDFARM_POOL_SIZE": "0"}
_INHERITED = ("SANDFARM_FIRECRACKER_DIR", "SANDFARM_DEBIAN_MIRROR", "SANDFARM_TIME_SCALE")  # A host may need these.


def environment(folder: Path) -> dict[str, str]:
    """What makes the command use the farm in this folder, and no other."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDFARM_") or name in _INHERITED}
    env |= {"SANDFARM_STATE_DIR": str(folder), "SANDFARM_OBJECT_STORE": str(OBJECTS)}
    return env | {"SANDFARM_POOL_SIZE": str(POOL_SIZE)}


@contextmanager
def running_farm(folder: Path, backend: str, settings: dict[str, str] | None = None) -> Iterator[Client]:
    """A farm with no records. One that follows in the same folder finds its templates unpacked."""
    env = environment(folder) | (settings or {})
    _quietly(["up", "--detach", "--port", "0", "--backend", backend], env)
    try:
        farm = farm_variables(folder)
        with Client(farm["SANDFARM_URL"], farm["SANDFARM_API_KEY"]) as client:
            yield client
    finally:
        _quietly(["down", "--discard"], env)
        shutil.rmtree(StateFolder(folder).redis)
        for name in ("evaluations", "job-inputs", "jobs", "problem-sets"):  # No farm is left to collect these.
            FolderStore(OBJECTS).delete_folder(name)


def farm_variables(folder: Path) -> dict[str, str]:
    """What leads Sandfarm's and E2B's SDKs to the farm that runs in this folder."""
    return dict(json.loads(subprocess.check_output([*SANDFARM, "env", "--json"], env=environment(folder))))


def _quietly(arguments: list[str], env: dict[str, str]) -> None:
    done = subprocess.run([*SANDFARM, *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`sandfarm {arguments[0]}` failed:\n{done.stderr[-4000:]}")


def host_folder(folder: Path) -> HostFolder:
    return HostFolder(Settings(state_dir=str(folder)))


def require_start(client: Client, operation_id: str, *, warm: bool) -> None:
    """Only a create that the pool could not serve has the phase `starting`."""
    if warm == any(phase.name == "starting" for phase in client.operations.get(operation_id).phases):
        raise InvalidTrial(f"the sandbox {'did not come' if warm else 'came'} from the warm pool")


def wait_for_full_pool(client: Client) -> None:
    """Wait for a heartbeat, later than this call, that reports a full pool."""
    (first,) = client.request("GET", "/v1/hosts")["data"]
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        time.sleep(0.05)
        (host,) = client.request("GET", "/v1/hosts")["data"]
        if host["seen_at"] != first["seen_at"] and host["warm_machines"] >= POOL_SIZE:
            return
    raise TimeoutError("the warm pool was not refilled")
