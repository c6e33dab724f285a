"""What grows when one host has 1,000 sandboxes instead of 100. Every other one has a network policy."""

import argparse
import os
import random
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.farm import NO_POOL, running_farm
from bench.figures import Figure, Result, Series, Target, Unit
from bench.memory import ROOM_FOR_ALL, add_sandbox, available_mib
from bench.meters import cpu_seconds, resident_mib, role_processes
from bench.tables import markdown_table
from bench.trials import InvalidTrial, require_output
from sandfarm import Client, Sandbox

_GROWTH = 10
_TRIALS = 30
_IDLE_S = 60  # a whole period of the worker's chores
_FILLED_WITHIN_S, _DISK_RESERVE_BYTES = 900, 4 << 30
_NETWORKS = (None, "python-packages")
_ROLES = ("Worker", "API", "Scheduler", "Redis")
_ALIKE, _IN_PROPORTION = Target(must=1.5, aim=1.1), Target(must=1.1 * _GROWTH)


@dataclass(frozen=True)
class _Reading:
    series: dict[tuple[str, Target], tuple[Unit, list[float]]]
    counts: dict[str, float]


def _fill(client: Client, sandboxes: list[Sandbox], count: int, folder: Path) -> None:
    deadline = time.monotonic() + _FILLED_WITHIN_S

    def add(number: int) -> Sandbox:
        if time.monotonic() > deadline or shutil.disk_usage(folder).free < _DISK_RESERVE_BYTES:
            raise InvalidTrial(f"the time or the disk ran out at {number} sandboxes")
        return add_sandbox(client, _NETWORKS[number % 2])

    with ThreadPoolExecutor(4) as threads:
        sandboxes += threads.map(add, range(len(sandboxes), count))


def _timed(work: Callable[[], object], times: list[float]) -> None:
    time.sleep(0.1)
    started = time.perf_counter()
    work()
    times.append(time.perf_counter() - started)


def _read(client: Client, sandboxes: list[Sandbox], farm: Path) -> _Reading:
    creates, commands, deletes = list[float](), list[float](), list[float]()
    for _ in range(_TRIALS):  # The two oldest give way to new ones. Only the one with a policy is timed.
        sandboxes.pop(0).delete()
        sandboxes.append(add_sandbox(client, _NETWORKS[0]))
        _timed(sandboxes.pop(0).delete, deletes)
        _timed(lambda: sandboxes.append(add_sandbox(client, _NETWORKS[1])), creates)
        _timed(lambda: require_output(random.choice(sandboxes).run(["echo", "hi"]).stdout, "hi\n"), commands)
    roles = {role: role_processes(farm, role) for role in _ROLES}
    before = {role: sum(map(cpu_seconds, pids)) for role, pids in roles.items()}
    time.sleep(_IDLE_S)
    series = {
        ("Create to first output, pool empty", _ALIKE): (Unit.SECONDS, creates),
        ("A command in any of them", _ALIKE): (Unit.SECONDS, commands),
        ("A delete", _ALIKE): (Unit.SECONDS, deletes),
    }
    counts = {"The host's available memory, in MiB": available_mib()}
    for role, pids in roles.items():
        used_s = (sum(map(cpu_seconds, pids)) - before[role]) / _IDLE_S
        series[f"{role}: CPU time in an idle second", _IN_PROPORTION] = Unit.SECONDS, [used_s]
        counts[f"{role}: resident MiB"] = sum(map(resident_mib, pids))
    for name, folder in (("threads", "task"), ("descriptors", "fd")):
        counts[f"Worker: {name}"] = sum(len(os.listdir(f"/proc/{pid}/{folder}")) for pid in roles["Worker"])
    return _Reading(series, counts)


def run(options: argparse.Namespace) -> Result:
    many = max(_GROWTH, options.trials or 1000)
    sizes, sandboxes, readings = (many // _GROWTH, many), list[Sandbox](), []
    with running_farm(options.farm, options.backend, NO_POOL | ROOM_FOR_ALL) as client:
        for count in sizes:
            _fill(client, sandboxes, count, options.workspace)
            readings.append(_read(client, sandboxes, options.farm))
        require_output(len(client.list(state=["running"])), many)
    (few, crowd), names = readings, [f"{count:,} sandboxes" for count in sizes]
    figures = [
        Figure(Series(f"{work}, with {names[1]}", *measured), Series(names[0], *few.series[work, target]), target)
        for (work, target), measured in crowd.series.items()
    ]
    rows = [[name, f"{few.counts[name]:,.0f}", f"{count:,.0f}"] for name, count in crowd.counts.items()]
    return Result(figures, markdown_table(["At rest", *names], rows))
