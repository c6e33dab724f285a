"""How many creates a second one API process accepts, against a bare Flask route that sends one Celery task."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from bench import bare_route
from bench.figures import Figure, Result, Series, Target, Unit
from bench.meters import cpu_seconds
from bench.services import Server, start_api, start_redis, start_server
from bench.simulated_hosts import TEMPLATE, SimulatedHosts, offers
from bench.trials import require_output, take_turns
from sandfarm import Client
from sandfarm_cli.hosting.embedded.supervisor import free_port
from sandfarm_core.operations.dispatch import BULK, queue_name
from sandfarm_core.redis.database import HOST_FRESH_S
from sandfarm_core.store import Store

_ROUNDS, _PER_ROUND, _CALLERS, _HOSTS = 10, 400, 8, 20


def _start_bare_route(stack: ExitStack, api: Server) -> Server:
    """With the very command line that the API's gunicorn has."""
    *argv, _app = Path(f"/proc/{api.pid}/cmdline").read_text().rstrip("\0").split("\0")
    address = f"127.0.0.1:{free_port()}"
    argv = [f"--bind={address}" if word.startswith("--bind=") else word for word in argv]
    argv += [f"--pythonpath={Path(__file__).parents[1]}", f"{bare_route.__name__}:create_app()"]
    return start_server(stack, argv, api.env, address)


def _cpu_s(server: Server) -> float:
    (worker,) = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    return cpu_seconds(int(worker))


def run(options: argparse.Namespace) -> Result:
    with ExitStack() as stack:
        settings = start_redis(stack)
        store, api = Store(settings), start_api(stack, settings)
        bare, fleet = _start_bare_route(stack, api), offers(_HOSTS, 1 << 16, 1 << 26)
        hosts, redis = SimulatedHosts(store, fleet), store.database.redis
        store.templates.add_if_absent(TEMPLATE)
        callers = stack.enter_context(ThreadPoolExecutor(_CALLERS))
        client, bare_client = (stack.enter_context(Client(server.url, api.key)) for server in (api, bare))
        cpu_ms: dict[int, list[float]] = {api.pid: [], bare.pid: []}

        def rate(server: Server, call: Callable[[int], object], queues: list[str]) -> float:
            hosts.heartbeat()
            redis.delete(*queues)
            cpu_s, started = _cpu_s(server), time.perf_counter()
            beat_at = started
            for _ in callers.map(call, range(_PER_ROUND)):
                if time.perf_counter() - beat_at > HOST_FRESH_S / 3:  # on a very slow machine
                    hosts.heartbeat()
                    beat_at = time.perf_counter()
            took_s = time.perf_counter() - started
            cpu_ms[server.pid].append(1000 * (_cpu_s(server) - cpu_s) / _PER_ROUND)
            require_output(sum(map(redis.llen, queues)), _PER_ROUND)  # Each was placed, and its host was told.
            return _PER_ROUND / took_s

        trials: list[Callable[[], float]] = [
            lambda: rate(api, lambda _: client.create(wait=False), [queue_name(host.id, BULK) for host in fleet]),
            lambda: rate(bare, lambda _: bare_client.request("POST", "/v1/sandboxes", {}), [bare_route.QUEUE]),
        ]
        rates, bare_rates = take_turns(trials, options.trials or _ROUNDS)
    figure = Figure(
        Series("Accepting creates for simulated hosts", Unit.PER_SECOND, rates),
        Series("a bare Flask route that sends one Celery task", Unit.PER_SECOND, bare_rates),
        Target(must=0.5, aim=0.8),
    )
    ours, theirs = map(statistics.median, cpu_ms.values())
    return Result([figure], f"The API's process spends {ours:.2f} ms of CPU on a create, the bare one {theirs:.2f} ms.")
