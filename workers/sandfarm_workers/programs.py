"""Runs the system's programs, and turns their failures into errors that name the cause."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from sandfarm_core.errors import HostError

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def search_path() -> str:
    return os.pathsep.join(filter(None, [os.environ.get("PATH"), _SYSTEM_PATH]))


def find_program(name: str) -> str | None:
    return shutil.which(name, path=search_path())


def run(*argv: str | int | Path, timeout_s: float = 600, input: bytes = b"", **options: Any) -> bytes:
    name = os.path.basename(str(argv[0]))
    env = {key: value for key, value in os.environ.items() if not key.startswith(("SANDFARM_", "AWS_"))}
    env |= {"PATH": search_path(), "LC_ALL": "C.UTF-8"}
    try:
        done = subprocess.run(
            list(map(str, argv)), input=input, capture_output=True, timeout=timeout_s, env=env, **options
        )
    except FileNotFoundError:
        raise HostError(f"{name} is not installed; `sandfarm doctor --install` installs it") from None
    except subprocess.TimeoutExpired:
        raise HostError(f"{name} did not finish within {timeout_s:.0f} s") from None
    if done.returncode:
        raise HostError(f"{name} failed with status {done.returncode}: {tail(done.stderr or done.stdout)}")
    return bytes(done.stdout)


def tail(output: bytes) -> str:
    return output[-2000:].decode(errors="replace").strip()
