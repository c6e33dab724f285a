"""How many sandboxes a host creates, uses and deletes in a second."""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.baselines import BareRunc
from bench.farm import POOL_SIZE, host_folder, running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.trials import InvalidTrial, require_output, take_turns

_THREADS = 2 * len(os.sched_getaffinity(0))
_CYCLES = 20 * _THREADS
_REMOVED_WITHIN_S = 60


def _rate(cycle: Callable[[], object], finish: Callable[[], None] = lambda: None) -> float:
    with ThreadPoolExecutor(_THREADS) as threads:
        started = time.perf_counter()
        list(threads.map(lambda _: cycle(), range(_CYCLES)))
        finish()
        return _CYCLES / (time.perf_counter() - started)


def run(options: argparse.Namespace) -> Result:
    with running_farm(options.farm, options.backend) as client:
        runc, machines = BareRunc.starting_python(options.workspace), host_folder(options.farm).machines

        def cycle() -> None:
            with client.create("base") as sandbox:
                require_output(sandbox.run(["echo", "hi"]).stdout, "hi\n")

        def wait_until_removed() -> None:
            deadline = time.monotonic() + _REMOVED_WITHIN_S
            while len(os.listdir(machines)) > POOL_SIZE:
                if time.monotonic() > deadline:
                    raise InvalidTrial("the host still has machines of deleted sandboxes")
                time.sleep(0.005)

        def farm_rate() -> float:
            rate = _rate(cycle, wait_until_removed)
            wait_for_full_pool(client)
            return rate

        runc.time_once()
        cycle()
        wait_for_full_pool(client)
        trials = [lambda: _rate(runc.time_once), farm_rate]
        bare, rates = take_turns(trials, options.trials or 3, pause_s=0.5, warm_up=0)
    measured = Series("Sustained create, run, delete", Unit.PER_SECOND, rates)
    baseline = Series("bare `runc run` of Python", Unit.PER_SECOND, bare)
    return Result([Figure(measured, baseline, Target(must=0.33, aim=0.5))])
