"""A microVM's create with the pool empty, beside a bare restore on the same host: the lab, or one with KVM."""

import argparse
import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from bench import bare_restore
from bench.create import time_create
from bench.farm import NO_POOL, environment, host_folder, running_farm
from bench.figures import Figure, Result, Series, Target, Unit
from bench.trials import InvalidTrial, take_turns
from sandfarm_cli.hosting.lab import image
from sandfarm_cli.hosting.lab.shell import LabShell
from sandfarm_core.programs import search_path
from sandfarm_core.settings import load_settings
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.machines.backends.firecracker_release import find_firecracker


def _seconds(output: str) -> float:
    try:
        return float(output)
    except ValueError:
        raise InvalidTrial(f"the bare restore failed:\n{output}") from None


def _restore_in_lab(farm: Path) -> float:
    source, cache = Path(bare_restore.__file__).read_text(), host_folder(Path(image.STATE)).cache
    argv = ["unshare", "--net", "python3", "-c", source, image.FIRECRACKER, str(cache)]
    return _seconds(LabShell(farm / "lab")(f"{shlex.join(argv)} 2>&1"))


def _restore_here(farm: Path) -> float:
    cache = host_folder(farm).cache
    programs = find_firecracker(load_settings(environment(farm)), Cache(cache)).jailer.parent
    argv = ["unshare", "--net", sys.executable, bare_restore.__file__, str(programs.absolute()), str(cache)]
    return _seconds(subprocess.check_output(argv, env=os.environ | {"PATH": search_path()}, text=True))


def run(options: argparse.Namespace) -> Result:
    if options.backend == "firecracker":
        backend, where, restore, rounds = "firecracker", "KVM", _restore_here, 40
    else:
        backend, where, restore, rounds = "lab", "Lab", _restore_in_lab, 7
    farm = options.workspace / "microvm"  # so that its cache holds one snapshot
    with running_farm(farm, backend, NO_POOL) as client:
        trials = [partial(restore, farm), partial(time_create, client, warm=False)]
        bare, times = take_turns(trials, options.trials or rounds, pause_s=0.5)
    measured = Series(f"{where}: create to first output, pool empty", Unit.SECONDS, times)
    return Result([Figure(measured, Series("a bare jailed restore", Unit.SECONDS, bare), Target(must=1.4, aim=1.1))])
