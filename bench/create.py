"""Create to first output, from the warm pool, through the public client."""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench.baselines import BareRunc
from bench.farm import running_farm, wait_for_full_pool
from sandfarm import Client

BASELINE = "Bare `runc run` of `true`"
REQUIRED = "Create to first output, warm pool, `run`"
STREAMED = "The same over the websocket, `start`"
WITH_POLICY = "The same as `run`, with a network policy"


def time_once(client: Client, *, streamed: bool, network: str | None = None) -> float:
    wait_for_full_pool(client)
    started = time.perf_counter()
    with client.create("base", network=network) as sandbox:
        operation_id = sandbox.info.operation_id
        if streamed:
            with sandbox.start(["echo", "hi"]) as command:
                output = next(iter(command)).text
                elapsed = time.perf_counter() - started
        else:
            output = sandbox.run(["echo", "hi"]).stdout
            elapsed = time.perf_counter() - started
    was_cold = any(phase.name == "starting" for phase in client.operations.get(operation_id).phases)
    if output != "hi\n" or was_cold:
        raise RuntimeError(f"the trial does not count: output {output!r}, started cold: {was_cold}")
    return elapsed


def measure(backend: str, trials: int) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, running_farm(Path(folder, "farm"), backend) as client:
        runc = BareRunc(Path(folder, "runc"), ["true"])

        def baseline() -> float:
            wait_for_full_pool(client)  # so that it, too, has an idle machine
            return runc.time_once()

        rows: dict[str, Callable[[], float]] = {
            BASELINE: baseline,
            REQUIRED: lambda: time_once(client, streamed=False),
            STREAMED: lambda: time_once(client, streamed=True),
            WITH_POLICY: lambda: time_once(client, streamed=False, network="python-packages"),
        }
        # The rows take turns, so that noise falls on all alike. The first round only warms up.
        rounds = [[trial() for trial in rows.values()] for _ in range(trials + 1)][1:]
    return dict(zip(rows, map(list, zip(*rounds, strict=True)), strict=True))


def run(options: argparse.Namespace) -> bool:
    times = measure(options.backend, options.trials)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print(f"| Work, {options.trials} trials | Median | p99 | Median against runc |\n|---|---|---|---|")
    for name, samples in times.items():
        p99 = sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
        print(
            f"| {name} | {medians[name] * 1e3:.1f} ms | {p99 * 1e3:.1f} ms | {medians[name] / medians[BASELINE]:.2f}× |"
        )
    return medians[REQUIRED] <= medians[BASELINE]
