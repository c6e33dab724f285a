"""What a command costs that does nothing: in a running sandbox, and from the shell."""

import argparse
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from bench.farm import environment, require_start, running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.meters import time_command
from bench.trials import require_output, take_turns
from sandfarm_core.states import OperationKind


def _time_local_true() -> float:
    started = time.perf_counter()
    subprocess.run(["true"], check=True)
    return time.perf_counter() - started


def in_running_sandbox(options: argparse.Namespace) -> Result:
    with running_farm(options.farm, options.backend) as client, client.create("base") as sandbox:

        def time_true() -> float:
            started = time.perf_counter()
            result = sandbox.run(["true"])
            elapsed = time.perf_counter() - started
            require_output((result.exit_code, result.stdout, result.stderr), (0, "", ""))
            return elapsed

        wait_for_full_pool(client)
        local, times = take_turns([_time_local_true, time_true], options.trials or 300, pause_s=0.01, warm_up=10)
    measured = Series("`true` in a running sandbox", Unit.SECONDS, times)
    return Result([Figure(measured, Series("local `subprocess.run`", Unit.SECONDS, local), Target(must=4, aim=2))])


def from_the_shell(options: argparse.Namespace) -> Result:
    installed = str(Path(sysconfig.get_path("scripts"), "sandfarm"))
    # The round that warms up leaves the bytecode of both there.
    caching = {"PYTHONPYCACHEPREFIX": str(options.workspace / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    env = environment(options.farm) | caching
    with running_farm(options.farm, options.backend) as client:

        def time_run() -> float:
            elapsed = time_command([installed, "run", "--", "true"], env)
            create = next(client.operations.list(kind=OperationKind.CREATE_SANDBOX.value))
            require_start(client, create.id, warm=True)
            wait_for_full_pool(client)
            return elapsed

        wait_for_full_pool(client)
        trials = [lambda: time_command([sys.executable, "-c", "pass"], env), time_run]
        bare, times = take_turns(trials, options.trials or 20)
    measured = Series("`sandfarm run -- true`", Unit.SECONDS, times)
    return Result([Figure(measured, Series("`python -c pass`", Unit.SECONDS, bare), Target(must=20, aim=12))])
