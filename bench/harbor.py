"""The same small trials of Harbor's oracle agent, through its E2B environment on a farm and its Docker environment."""

import argparse
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.bucket_farm import store_with
from bench.docker import Docker, fetch_engine
from bench.farm import farm_variables, running_farm
from bench.figures import Figure, Result, Series, Target, Unit
from bench.shared_registry import registry_for_two
from bench.trials import require_output, take_turns
from sandfarm_workers.machines.tools import interpreter_recipe
from sandfarm_workers.templates.builtin.recipes import base_recipe
from tests.support.harbor import push_image, run_job, write_task
from tests.support.harnesses import PROGRAMS, harness_environment

_COMPOSE = Path(__file__).parents[1] / ".cache/deploy/bin/docker-compose"
_AT_ONCE = 4  # Harbor's default
_ROUNDS = 1  # A job has many trials already, and Docker takes minutes for one.
# Harbor's containers ignore SIGTERM, so Docker waits ten seconds to stop each. The second image spares it that.
_IMAGES = {"usual": ("", {}), "killed": (", of an image that Docker stops at once", {"StopSignal": "SIGKILL"})}


def run(options: argparse.Namespace) -> Result:
    for program in (PROGRAMS / "harbor", _COMPOSE):
        if not program.exists():
            raise FileNotFoundError(f"{program} is missing; scripts/test installs it")
    fetch_engine()
    work, count = options.workspace / "harbor", options.trials or 50
    (work / "registry").mkdir(parents=True)
    built_in = store_with(work, [interpreter_recipe(""), base_recipe("")])  # The farm will have no mirror.
    with ExitStack() as stack:
        registry, theirs = stack.enter_context(registry_for_two(work / "registry"))
        docker = stack.enter_context(Docker(work / "docker", theirs, "--insecure-registry", registry.address))
        (work / ".docker/cli-plugins").mkdir(parents=True)
        (work / ".docker/cli-plugins/docker-compose").symlink_to(_COMPOSE)
        settings = {"SANDFARM_INSECURE_REGISTRIES": registry.address, "SANDFARM_OBJECT_STORE": str(built_in)}
        stack.enter_context(running_farm(work / "farm", options.backend, settings))
        variables = {"docker": docker.env, "e2b": farm_variables(work / "farm")}

        def time_job(task: str, kind: str, attempts: int) -> float:
            flags = ["--path", task, "--env", kind, "--agent", "oracle", "--quiet"]
            flags += ["--n-attempts", str(attempts), "--n-concurrent", str(_AT_ONCE)]
            started = time.perf_counter()
            outcomes = run_job(work, ["run", *flags], harness_environment(**variables[kind]))
            elapsed = time.perf_counter() - started
            require_output(outcomes, [(task, 1)] * attempts)
            return elapsed

        figures = []
        for task, (remark, config) in _IMAGES.items():
            _write_task(work / task, push_image(registry, f"{task}:1", **config))
            for kind in variables:  # This pulls the image, and builds the template.
                time_job(task, kind, 1)
            dockers, farms = take_turns(
                [partial(time_job, task, kind, count) for kind in variables], _ROUNDS, warm_up=0
            )
            measured = Series(f"{count} Harbor trials{remark}", Unit.SECONDS, farms)
            figures.append(Figure(measured, Series("Harbor on Docker", Unit.SECONDS, dockers), Target(must=0.5)))
    return Result(figures)


def _write_task(path: Path, image: str) -> None:
    config = f'[environment]\ndocker_image = "{image}"'
    write_task(path, config=config, solution="echo $((6 * 7)) > /answer", check="grep -x 42 /answer")
