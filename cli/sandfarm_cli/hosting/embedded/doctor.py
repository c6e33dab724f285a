"""Chooses a back end for this machine, and checks all that an embedded farm needs for it."""

import os
import platform
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from sandfarm_cli.common.messages import say
from sandfarm_cli.common.output import print_json
from sandfarm_cli.hosting.lab.qemu import missing_virtiofsd_package
from sandfarm_cli.hosting.production import kernel_advice
from sandfarm_core.errors import SetupError
from sandfarm_core.programs import search_path
from sandfarm_core.settings import load_settings
from sandfarm_workers.host.disk_copies import has_reflinks
from sandfarm_workers.host.programs import find_program, run
from sandfarm_workers.machines.backends import preflight
from sandfarm_workers.machines.backends.preflight import Check

_FREE_DISK_GIB = 3


def choose_backend(wanted: str) -> tuple[str, str]:
    """Return the back end, and a sentence that says what it is and why."""
    problem = preflight.kvm_problem() if wanted == "auto" else None
    backend = wanted if wanted != "auto" else "container" if problem else "firecracker"
    what = {
        "firecracker": "Firecracker microVMs",
        "container": "containers, which share this machine's kernel and isolate less than microVMs",
        "lab": "Firecracker microVMs inside QEMU's emulation, about 30 times slower than on hardware",
    }[backend]
    why = f"\n  Firecracker was not chosen because {problem}. `--backend lab` runs it emulated." if problem else ""
    return backend, f"sandboxes are {what}{why}"


def missing_packages(backend: str, *, with_redis: bool = True) -> list[str]:
    needed = preflight.TO_BUILD | ({"redis-server": "redis-server"} if with_redis else {})
    if backend != "lab":
        return preflight.missing_packages(needed | preflight.TO_IMPORT | preflight.NEEDED[backend])
    needed |= {
        name: package
        for name, package in preflight.NEEDED["firecracker"].items()
        if name not in preflight.TO_SERVE_DRIVES
    }
    needed |= {"qemu-system-x86_64": "qemu-system-x86", "busybox": "busybox", "mkfs.xfs": "xfsprogs"}
    return sorted({*preflight.missing_packages(needed), *missing_virtiofsd_package()})


def _state_folder() -> tuple[Path, Path]:
    """It, and the nearest folder on the way to it that exists."""
    state = load_settings({**os.environ, "SANDFARM_BACKEND": ""}).state_path
    return state, next(path for path in (state, *state.parents) if path.exists())


def advice(backend: str) -> list[str]:
    """What would make the farm faster or safer, and need not keep it from running."""
    state, existing = _state_folder()
    lines = kernel_advice() if backend == "firecracker" else []
    with suppress(OSError):  # Only root may write there.
        if backend != "lab" and not has_reflinks(existing):
            cost = "so each save and each fork copies a whole disk"
            cure = "The farm works so, but is faster with SANDFARM_STATE_DIR on an XFS file system"
            lines.append(f"{state} has no reflinks (instant copies), {cost}. {cure}")
    return lines


def system_checks(backend: str) -> list[Check]:
    state, existing = _state_folder()
    free_gib = shutil.disk_usage(existing).free / (1 << 30)
    problem = f"only {free_gib:.1f} GiB free for {state}" if free_gib < _FREE_DISK_GIB else None
    disk = Check("disk", problem, f"free {_FREE_DISK_GIB} GiB, or set SANDFARM_STATE_DIR to a folder elsewhere")
    if backend != "lab":
        jails = [preflight.jail_check(existing)] if backend == "firecracker" else []
        return [*preflight.kernel_checks(backend), *jails, disk]
    problem = None if platform.machine() == "x86_64" else "the lab's images are built on x86-64 only"
    return [Check("architecture", problem, "use `--backend container`"), disk]


def all_checks(backend: str, *, with_redis: bool = True) -> list[Check]:
    packages = preflight.package_check(missing_packages(backend, with_redis=with_redis))
    return [*system_checks(backend), packages, *(_redis_checks() if with_redis else [])]


def _redis_checks() -> list[Check]:
    """Ubuntu 22.04's Redis starts, but lacks commands that every create needs."""
    version = find_program("redis-server") and re.search(r" v=(\d+)\.(\d+)", run("redis-server", "--version").decode())
    if not version:
        return []
    is_old = (int(version[1]), int(version[2])) < (6, 2)
    problem = f"redis-server is version {version[1]}.{version[2]}" if is_old else None
    return [Check("Redis", problem, "put Redis 6.2 or later first on the PATH")]


def examine(wanted: str, install: bool, as_json: bool, *, production: bool = False) -> bool:
    backend, explanation = choose_backend("firecracker" if production and wanted == "auto" else wanted)
    if install and not any(check.problem for check in system_checks(backend)):
        _install(missing_packages(backend, with_redis=not production))
    checks, notes = all_checks(backend, with_redis=not production), advice(backend)
    if as_json:
        findings = [{**vars(check), "remedy": check.remedy if check.problem else None} for check in checks]
        print_json({"backend": backend, "checks": findings, "advice": notes})
    else:
        print(f"Back end `{backend}`: {explanation}")
        for check in checks:
            finding = f"FAIL  {check.subject}: {check.problem}\n      -> {check.remedy}"
            print(finding if check.problem else f"ok    {check.subject}")
        for line in notes:
            print(f"{'FAIL' if production else 'note'}  {line}")
    return not (any(check.problem for check in checks) or (production and notes))


def _install(packages: list[str]) -> None:
    if not packages:
        return
    if not find_program("apt-get"):
        raise SetupError(f"there is no apt-get; install this system's equivalents of {', '.join(packages)}")
    say(f"installing with apt-get: {' '.join(packages)}")
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive", "PATH": search_path()}
    for arguments in (["update"], ["install", "--yes", "--no-install-recommends", *packages]):
        failed = subprocess.run(["apt-get", "-qq", *arguments], env=env, stdout=sys.stderr).returncode
    if failed:  # One unreachable source fails an update, and need not matter.
        raise SetupError("apt-get could not install the packages; its messages are above")
