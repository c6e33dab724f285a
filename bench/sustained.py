"""How many sandboxes a host creates, uses and deletes in a second."""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from docker import DockerClient

from bench.baselines import BareRunc, base_files
from bench.docker import WITHOUT_NETWORK, Docker, fetch_engine
from bench.farm import POOL_SIZE, host_folder, running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.namespaces import Namespace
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


def _docker_cycle(stack: ExitStack, workspace: Path) -> Callable[[], None]:
    """The same three steps, on the same files."""
    fetch_engine()
    engine = stack.enter_context(Docker(workspace / "sustained", stack.enter_context(Namespace()), *WITHOUT_NETWORK))
    engine.import_folder(base_files(workspace), "base")
    sdk = stack.enter_context(closing(DockerClient(engine.env["DOCKER_HOST"], max_pool_size=_THREADS)))

    def cycle() -> None:
        container = sdk.containers.run("base", ["sleep", "600"], detach=True, network_mode="none")
        try:
            require_output(container.exec_run(["echo", "hi"]).output, b"hi\n")
        finally:
            container.remove(force=True)

    return cycle


def run(options: argparse.Namespace) -> Result:
    with running_farm(options.farm, options.backend) as client, ExitStack() as stack:
        docker_cycle = _docker_cycle(stack, options.workspace)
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

        for warm_up in (runc.time_once, docker_cycle, cycle):
            warm_up()
        wait_for_full_pool(client)
        trials = [lambda: _rate(runc.time_once), lambda: _rate(docker_cycle), farm_rate]
        bare, peer, rates = take_turns(trials, options.trials or 5, pause_s=0.5, warm_up=0)
    measured = Series("Sustained create, run, delete", Unit.PER_SECOND, rates)
    return Result(
        [
            Figure(measured, Series("bare `runc run` of Python", Unit.PER_SECOND, bare), Target(must=0.6, aim=1)),
            Figure(measured, Series("Docker with no network", Unit.PER_SECOND, peer), Target(must=5, aim=10)),
        ]
    )
