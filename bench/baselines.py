"""What Sandfarm is measured against."""

import json
import os
import subprocess
import time
from pathlib import Path

from bench.farm import OBJECTS
from sandfarm_core.objects import FolderStore
from sandfarm_workers.programs import find_program, run
from sandfarm_workers.templates import debian
from sandfarm_workers.templates.artifacts import Artifacts
from sandfarm_workers.templates.base import base_recipe
from sandfarm_workers.templates.cache import Cache


class BareRunc:
    """`runc run` with runc's own default configuration, on the base template's files."""

    def __init__(self, folder: Path, command: list[str]) -> None:
        self._folder = folder
        self._runc = find_program("runc") or "runc"
        release = Artifacts(FolderStore(OBJECTS), Cache(folder / "cache"), lambda _: None).get(base_recipe(""))
        debian.unpack_image(release.folder / debian.IMAGE, folder / "rootfs")
        run("runc", "spec", cwd=folder)
        configuration = json.loads((folder / "config.json").read_text())
        configuration["process"] |= {"terminal": False, "args": command}
        (folder / "config.json").write_text(json.dumps(configuration))

    def time_once(self) -> float:
        argv = [self._runc, "run", f"sandfarm-bench-{os.getpid()}"]
        started = time.perf_counter()
        subprocess.run(argv, cwd=self._folder, stdin=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started
