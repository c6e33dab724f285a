"""What an idle sandbox costs its host, in proportional set size (PSS)."""

import argparse
import re
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bench.farm import NO_POOL, host_folder, running_farm
from bench.figures import Figure, Result, Series, Target, Unit
from bench.meters import farm_processes, field_mib
from bench.trials import InvalidTrial, require_output
from sandfarm import Client, Sandbox

ROOM_FOR_ALL = {"SANDFARM_CPU_OVERCOMMIT": "1000", "SANDFARM_MEMORY_OVERCOMMIT": "1000"}
_RESERVE_MIB = 1024
_IDLE_S = 6  # long enough for the worker to have sampled each sandbox's metrics
_SERVICES = ""


def available_mib() -> float:
    return field_mib(Path("/proc/meminfo"), "MemAvailable")


def _pss_mib(farm: Path) -> dict[str, float]:
    """For each machine, by its cgroup, and under `_SERVICES` for all the farm's other processes."""
    host = host_folder(farm)
    in_machine, ids = re.compile(rf"/{host.cgroup.name}/([^/\n]+)"), {each.id for each in host.existing_machines()}
    services, totals = farm_processes(farm), defaultdict[str, float](float)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            machine = in_machine.search((process / "cgroup").read_text())
            if machine or int(process.name) in services:
                size = field_mib(process / "smaps_rollup", "Pss")
                totals[machine[1] if machine and machine[1] in ids else _SERVICES] += size
    return totals


def add_sandbox(client: Client, network: str | None = None) -> Sandbox:
    if available_mib() < _RESERVE_MIB:
        raise InvalidTrial("this machine has too little memory for so many sandboxes")
    sandbox = client.create("base", lifetime=3600, network=network)
    require_output(sandbox.run(["echo", "hi"]).stdout, "hi\n")
    return sandbox


def run(options: argparse.Namespace) -> Result:
    count = options.trials or 200
    # Without a pool, no machine holds a share of the sandboxes' pages beforehand.
    with running_farm(options.farm, options.backend, NO_POOL | ROOM_FOR_ALL) as client:
        before, available_before_mib = _pss_mib(options.farm), available_mib()
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add_sandbox, [client] * count))
        time.sleep(_IDLE_S)
        machines, taken_mib = _pss_mib(options.farm), available_before_mib - available_mib()
    growth = (machines.pop(_SERVICES) - sum(before.values())) / count
    if len(machines) != count:
        raise InvalidTrial(f"{len(machines)} of {count} sandboxes are running")
    sizes = [own + growth for own in machines.values()]
    measured = Series(f"Memory (PSS) per idle sandbox, of {count}", Unit.MIB, sizes)
    details = (
        f"Of an idle sandbox's PSS, {statistics.median(machines.values()):.1f} MiB is in its own processes and "
        f"{growth:.2f} MiB in the farm's. PSS leaves out the kernel's memory: the host's available memory fell by "
        f"{taken_mib / count:.1f} MiB for each sandbox."
    )
    return Result([Figure(measured, target=Target(must=12, aim=6, absolute=True))], details)
