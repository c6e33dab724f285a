"""What a poll of `/v1/operations` costs with 500,000 operations stored, against 5,000."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import httpx

from bench.figures import Figure, Result, Series, Target, Unit
from bench.services import start_api, start_redis
from bench.trials import take_turns
from sandfarm_core.store import Store

FEW, MANY = 5_000, 500_000
TARGET_RATIO = 1.5
_ROUNDS = 100
_PER_FILL = 1000

Poll = Callable[[], httpx.Response]


def _polls(stack: ExitStack, stored: int) -> dict[str, Poll]:
    settings = start_redis(stack)  # one of its own, so that the small farm's Redis is small too
    store, api = Store(settings), start_api(stack, settings)
    headers = {"Authorization": f"Bearer {api.key}"}
    http = stack.enter_context(httpx.Client(base_url=api.url, headers=headers, trust_env=False))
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
