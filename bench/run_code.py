"""`POST /run_code` from a trainer's many callers, against a local Python for each call."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.farm import farm_variables, running_farm
from bench.figures import Figure, Result, Series, Unit
from bench.trials import require_output, take_turns

_CALLERS, _CALLS, _ROUNDS = 128, 1024, 5
_PROGRAM = "print(int(input()) + 1)"
_PYTHON = shutil.which("python3", path=os.defpath) or sys.executable  # A virtual environment's starts more slowly.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _on_the_farm(farm: dict[str, str], stdin: str) -> str:
    """With a connection for each call, as verl makes them."""
    body = json.dumps({"code": _PROGRAM, "language": "python", "stdin": stdin}).encode()
    headers = {"Authorization": f"Bearer {farm['SANDFARM_API_KEY']}", "Content-Type": "application/json"}
    with _OPENER.open(urllib.request.Request(f"{farm['SANDFARM_URL']}/run_code", body, headers), timeout=60) as reply:
        return str(json.load(reply)["run_result"]["stdout"])


def _locally(stdin: str) -> str:
    return subprocess.check_output([_PYTHON, "-I", "-c", _PROGRAM], input=stdin, text=True)


def _rate(call: Callable[[str], str], waits: list[list[float]]) -> float:
    def time_call(number: int) -> float:
        started = time.perf_counter()
        require_output(call(str(number)), f"{number + 1}\n")
        return time.perf_counter() - started

    with ThreadPoolExecutor(_CALLERS) as callers:
        started = time.perf_counter()
        waits.append(list(callers.map(time_call, range(_CALLS))))
        return _CALLS / (time.perf_counter() - started)


def run(options: argparse.Namespace) -> Result:
    waits: tuple[list[list[float]], ...] = ([], [])
    with running_farm(options.farm, options.backend):
        calls: list[Callable[[str], str]] = [partial(_on_the_farm, farm_variables(options.farm)), _locally]
        trials = [partial(_rate, call, own) for call, own in zip(calls, waits, strict=True)]
        rates = take_turns(trials, options.trials or _ROUNDS)
    seconds = [[wait for trial in own[1:] for wait in trial] for own in waits]  # without the warm-up
    rows = {f"`/run_code`, {_CALLERS} callers": (Unit.PER_SECOND, rates), "One call of those": (Unit.SECONDS, seconds)}
    return Result(
        [
            Figure(Series(work, unit, ours), Series("a local Python for each call", unit, theirs))
            for work, (unit, (ours, theirs)) in rows.items()
        ]
    )
