#!/usr/bin/env python3
"""Exits with 0 if the role that runs in this container does its work. Usage: healthcheck.py scheduler|worker"""

import sys

from redis import RedisError

from sandfarm_core.redis.database import HOST_FRESH_S
from sandfarm_core.settings import Settings, load_settings
from sandfarm_core.store import Store


def scheduler_problem(settings: Settings) -> str | None:
    """A standby has nothing to show, so it counts as healthy while any scheduler leads."""
    return None if Store(settings).database.redis.exists("sf:scheduler-lease") else "no scheduler leads"


def worker_problem(settings: Settings) -> str | None:
    host_id = settings.host_id or (settings.state_path / "host" / "id").read_text()
    hosts = Store(settings).hosts
    # The last heartbeat of the worker that this one replaces is still fresh, and says that it leaves.
    is_heard = (host := hosts.get(host_id)) and not host.is_leaving and host_id not in hosts.silent_for(HOST_FRESH_S)
    return None if is_heard else f"{host_id} sends no heartbeat"


if __name__ == "__main__":
    problem = {"scheduler": scheduler_problem, "worker": worker_problem}[sys.argv[1]]
    try:
        sys.exit(problem(load_settings()))
    except (OSError, RedisError) as error:
        sys.exit(str(error))
