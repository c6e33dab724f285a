"""Runs the system's programs, and turns their failures into errors that name the cause."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from sandfarm_core.errors import HostError
from sandfarm_core.programs import search_path
from sandfarm_workers.host import linux


class _Process(subprocess.Popen[bytes]):
    def wait(self, timeout: float | None = None) -> int:
        """Given a timeout, Popen would look only every 50 ms."""
        if timeout is not None and self.returncode is None and not linux.ends_within(self.pid, timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return super().wait()


def run_within(
    timeout_s: float, argv: list[str], input: bytes | None = None, **options: Any
) -> tuple[int, bytes, bytes]:
    """Like `subprocess.run`, but it returns as soon as the program has ended: its status, stdout and stderr."""
    with _Process(argv, **options) as process:
        try:
            stdout, stderr = process.communicate(input, timeout_s)
        except BaseException:
            process.kill()
            raise
    return process.returncode, stdout, stderr


def find_program(name: str) -> str | None:
    return shutil.which(name, path=search_path())


def run(
    *argv: str | int | Path,
    timeout_s: float = 600,
    input: bytes = b"",
    statuses: tuple[int, ...] = (0,),
    **options: Any,
) -> bytes:
    name = os.path.basename(str(argv[0]))
    env = {key: value for key, value in os.environ.items() if not key.startswith(("SANDFARM_", "AWS_", "OTEL_"))}
    env |= {"PATH": search_path(), "LC_ALL": "C.UTF-8"}
    try:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        status, stdout, stderr = run_within(timeout_s, list(map(str, argv)), input, env=env, **pipes, **options)
    except FileNotFoundError:
        raise HostError(f"{name} is not installed; `sandfarm doctor --install` installs it") from None
    except subprocess.TimeoutExpired:
        raise HostError(f"{name} did not finish within {timeout_s:.0f} s") from None
    if status not in statuses:
        raise HostError(f"{name} failed with status {status}: {tail(stderr or stdout)}")
    return stdout


def tail(output: bytes) -> str:
    return output[-2000:].decode(errors="replace").strip()
