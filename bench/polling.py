"""What a poll of `/v1/operations` costs with 500,000 operations stored, against 5,000."""

import argparse
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import httpx

from bench.farm import SANDFARM
from bench.figures import Figure, Result, Series, Target, Unit
from bench.trials import take_turns
from sandfarm_cli.embedded.supervisor import free_port
from sandfarm_core.settings import Settings
from sandfarm_core.store import Store
from sandfarm_core.store.catalog import generate_api_key
from sandfarm_core.tokens import generate_key_pair

FEW, MANY = 5_000, 500_000
TARGET_RATIO = 1.5
_ROUNDS = 100
_PER_FILL = 1000

Poll = Callable[[], httpx.Response]


@contextmanager
def _process(argv: list[str], env: dict[str, str] | None = None) -> Iterator[None]:
    with subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def _start_api(stack: ExitStack) -> tuple[Store, httpx.Client]:
    """A Redis and an API of their own, so that the small farm's Redis is small too."""
    folder, password, port = stack.enter_context(tempfile.TemporaryDirectory()), secrets.token_hex(), free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", password, "--dir", folder, "--save", ""]
    stack.enter_context(_process(["redis-server", *options, "--maxmemory", "3gb"]))
    url, key, address = f"redis://:{password}@127.0.0.1:{port}", generate_api_key(), f"127.0.0.1:{free_port()}"
    settings = {"REDIS_URL": url, "OPERATOR_KEY": key, "API_LISTEN": address, "OBJECT_STORE": folder}
    settings |= {"SIGNING_KEY": generate_key_pair()[0], "API_PROCESSES": "1"}
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDFARM_")}
    env |= {f"SANDFARM_{name}": value for name, value in settings.items()}
    stack.enter_context(_process([*SANDFARM, "serve", "api"], env))
    http = httpx.Client(base_url=f"http://{address}", headers={"Authorization": f"Bearer {key}"}, trust_env=False)
    stack.callback(http.close)
    for _ in range(600):
        try:
            http.get("/readyz", timeout=60).raise_for_status()
            return Store(Settings(redis_url=url)), http
        except httpx.TransportError:
            time.sleep(0.1)
    raise TimeoutError("the API did not start")


def _polls(stack: ExitStack, stored: int) -> dict[str, Poll]:
    store, http = _start_api(stack)
    project, fill = http.get("/v1/stats").json()["project"], store.database.actions(__package__, "polling.lua")
    marks = []
    for first in range(0, stored, _PER_FILL):
        fill.run("fill", bool, project=project, first=first, count=_PER_FILL)
        marks.append((time.time(), store.operation_search.revision(project).last_change))
    middle_time, middle_position = marks[len(marks) // 2]

    def poll(headers: dict[str, str] | None = None, **query: Any) -> Poll:
        return lambda: http.get("/v1/operations", params=query, headers=headers)

    pages = {
        "the newest page": poll(),
        "a page from the middle": poll(cursor=middle_position),
        "by host": poll(host="host-1"),
        "by time, from the middle": poll(created_before=f"{middle_time:.3f}", created_after=1),
        "changes, from the middle": poll(changed_since=middle_position),
    }
    assert all(len(page().json()["data"]) == 100 for page in pages.values())
    unchanged = poll({"If-None-Match": poll()().headers["ETag"]})
    assert unchanged().status_code == 304
    return pages | {"unchanged (304)": unchanged, "`/v1/stats`": lambda: http.get("/v1/stats").raise_for_status()}


def _seconds(poll: Poll) -> float:
    started = time.perf_counter()
    poll()
    return time.perf_counter() - started


def run(options: argparse.Namespace) -> Result:
    figures = []
    with ExitStack() as stack:
        few, many = _polls(stack, FEW), _polls(stack, MANY)
        for name in few:
            trials = [partial(_seconds, polls[name]) for polls in (few, many)]
            small, large = take_turns(trials, options.trials or _ROUNDS, pause_s=0)
            measured = Series(f"{MANY:,} stored: {name}", Unit.SECONDS, large)
            figures.append(Figure(measured, Series(f"{FEW:,} stored", Unit.SECONDS, small), Target(must=TARGET_RATIO)))
    return Result(figures)
