"""A farm for one run of the benchmarks."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandfarm import Client
from sandfarm_core.objects import FolderStore

# Shared with the tests, so that the base template is built once.
OBJECTS = Path(__file__).parents[1] / ".cache" / "objects"
POOL_SIZE = 2
SANDFARM = [sys.executable, "-m", "sandfarm_cli"]


def environment(folder: Path) -> dict[str, str]:
    """What makes the command use the farm in this folder, and no other."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDFARM_")}
    env |= {"SANDFARM_STATE_DIR": str(folder), "SANDFARM_OBJECT_STORE": str(OBJECTS)}
    return env | {"SANDFARM_POOL_SIZE": str(POOL_SIZE)}


@contextmanager
def running_farm(folder: Path, backend: str, settings: dict[str, str] | None = None) -> Iterator[Client]:
    env = environment(folder) | (settings or {})
    subprocess.run([*SANDFARM, "up", "--detach", "--port", "0", "--backend", backend], env=env, check=True)
    try:
        farm = json.loads(subprocess.check_output([*SANDFARM, "env", "--json"], env=env))
        with Client(farm["SANDFARM_URL"], farm["SANDFARM_API_KEY"]) as client:
            yield client
    finally:
        subprocess.run([*SANDFARM, "down"], env=env, check=True)
        for name in ("evaluations", "job-inputs", "jobs", "problem-sets"):  # No farm is left to collect these.
            FolderStore(OBJECTS).delete_folder(name)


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
