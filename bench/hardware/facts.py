"""What about a host bears on Firecracker's behaviour and speed."""

import os
import platform
import subprocess
from pathlib import Path

from sandfarm_workers.host import cgroups
from sandfarm_workers.host.disk_copies import has_reflinks
from sandfarm_workers.host.programs import find_program, run
from sandfarm_workers.machines.backends.preflight import cpu_info


def _commit() -> str:
    argv = ["git", "-c", "safe.directory=*", "describe", "--always", "--dirty"]
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip() or "not a git checkout"


def host_facts(firecracker_version: str, scratch: Path) -> dict[str, str]:
    cpu, flaws = cpu_info(), sorted(Path("/sys/devices/system/cpu/vulnerabilities").glob("*"))
    states = {flaw.name: flaw.read_text().strip() for flaw in flaws}
    file_system = run("findmnt", "--noheadings", "--output=FSTYPE", "--target", scratch).decode().split()[-1]
    return {
        "Sandfarm": _commit(),
        "Firecracker": firecracker_version,
        "System": platform.freedesktop_os_release()["PRETTY_NAME"],
        "Linux": platform.release(),
        "Python": platform.python_version(),
        "CPU": f"{len(os.sched_getaffinity(0))} threads of {cpu.get('model name')}, microcode {cpu.get('microcode')}",
        "Itself a virtual machine": "yes" if "hypervisor" in cpu["flags"].split() else "no",
        "Memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.1f} GiB",
        "cgroups": "v2" if cgroups.is_v2() else "v1",
        "The benchmarks' disk": f"{file_system}, {'with' if has_reflinks(scratch) else 'without'} reflinks",
        "The tests' S3 server": "MinIO" if find_program("minio") else "moto",
        "SANDFARM_TIME_SCALE": os.environ.get("SANDFARM_TIME_SCALE", "1"),
    } | {f"CPU flaw {name}": state for name, state in states.items() if state != "Not affected"}
