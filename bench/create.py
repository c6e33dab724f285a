"""Create to first output through the public client, from the warm pool and without it."""

import argparse
import time
from functools import partial

from bench.baselines import BareRunc
from bench.farm import NO_POOL, require_start, running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.trials import require_output, take_turns
from sandfarm import Client


def time_create(client: Client, *, warm: bool, streamed: bool = False, network: str | None = None) -> float:
    """Returns once the sandbox is deleted, and the pool is as it was."""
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
    require_output(output, "hi\n")
    require_start(client, operation_id, warm=warm)
    if warm:
        wait_for_full_pool(client)
    return elapsed


def warm(options: argparse.Namespace) -> Result:
    with running_farm(options.farm, options.backend) as client:
        runc, create = BareRunc(options.workspace, ["true"]), partial(time_create, client, warm=True)
        trials = {
            ("Create to first output, warm pool", Target(must=0.4, aim=0.25)): create,
            ("The same with a network policy", Target(must=0.6, aim=0.3)): partial(create, network="python-packages"),
            ("The same with no policy, over the websocket", None): partial(create, streamed=True),
        }
        wait_for_full_pool(client)
        bare, *times = take_turns([runc.time_once, *trials.values()], options.trials or 40)
    baseline = Series("bare `runc run` of `true`", Unit.SECONDS, bare)
    rows = zip(trials, times, strict=True)
    return Result([Figure(Series(name, Unit.SECONDS, own), baseline, target) for (name, target), own in rows])


def cold(options: argparse.Namespace) -> Result:
    with running_farm(options.farm, options.backend, NO_POOL) as client:
        runc = BareRunc.starting_python(options.workspace)
        bare, times = take_turns([runc.time_once, partial(time_create, client, warm=False)], options.trials or 40)
    measured = Series("Create to first output, pool empty", Unit.SECONDS, times)
    return Result([Figure(measured, Series("bare `runc run` of Python", Unit.SECONDS, bare), Target(must=3, aim=2))])
