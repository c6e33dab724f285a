"""A place to run a benchmark's own harness, which gives samples no sandbox of its own."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.farm import OBJECTS
from bench.meters import time_command
from sandfarm_workers.host.linux import NOBODY

_PREFIX = [
    *("timeout", "--foreground", "--signal=KILL", "30m"),
    *("unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"),
    *("prlimit", f"--as={8 << 30}", f"--fsize={2 << 30}"),
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs"),
]


@dataclass(frozen=True)
class Confinement:
    """Runs Python as `nobody`, with no network. Whatever it needs is copied to `home`, which that user can reach."""

    home: Path

    def time_python(self, arguments: Sequence[object], variables: Mapping[str, str] | None = None) -> float:
        python = self.home / "venv" / "bin" / "python"
        env = {"PATH": os.defpath, "LANG": "C.UTF-8", "HOME": str(self.home), "TMPDIR": str(self.home)}
        argv = [*_PREFIX, "env", f"--chdir={self.home}", *map(str, [python, *arguments])]
        return time_command(argv, env | dict(variables or {}))


@contextmanager
def confinement(packages: Sequence[str], without_dependencies: Sequence[str] = ()) -> Iterator[Confinement]:
    with tempfile.TemporaryDirectory(prefix="sandfarm-harness-") as home:
        shutil.copytree(_environment(packages, without_dependencies), Path(home, "venv"), symlinks=True)
        os.chown(home, NOBODY, NOBODY)
        yield Confinement(Path(home))


def _environment(packages: Sequence[str], without_dependencies: Sequence[str]) -> Path:
    name = hashlib.sha256(repr((packages, without_dependencies)).encode()).hexdigest()[:12]
    folder = OBJECTS.parent / "bench-harnesses" / name
    if not (folder / "installed").exists():
        # The system's Python, since ours may be in a home that `nobody` cannot enter.
        python = shutil.which("python3", path=os.defpath) or sys.executable
        subprocess.run([python, "-m", "venv", "--clear", "--without-pip", folder], check=True)
        install = [sys.executable, "-m", "pip", "--python", str(folder / "bin" / "python"), "install", "--quiet"]
        subprocess.run([*install, *packages], check=True)
        if without_dependencies:
            subprocess.run([*install, "--no-deps", *without_dependencies], check=True)
        (folder / "installed").touch()
    return folder
