"""What Sandfarm is measured against."""

import json
import secrets
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

from bench.farm import OBJECTS
from bench.trials import require_output
from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.programs import find_program, run
from sandfarm_workers.images import debian
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from sandfarm_workers.templates.builtin.recipes import base_recipe


def base_files(workspace: Path) -> Path:
    cache = Cache(workspace / "runc")

    def unpack(folder: Path) -> None:
        release = Artifacts(ChunkStore(FolderStore(OBJECTS), cache), lambda _: None).get(base_recipe(""))
        debian.unpack_image(release.folder / debian.IMAGE, folder / "root")

    return cache.folder("unpacked/base", unpack) / "root"


class BareRunc:
    """`runc run` with runc's own default configuration, on the base template's files. Threads may share one."""

    def __init__(self, workspace: Path, command: list[str], output: bytes = b"") -> None:
        self._runc = find_program("runc") or "runc"
        self._output = output
        self._bundle = Path(tempfile.mkdtemp(dir=workspace))
        run("runc", "spec", cwd=self._bundle)
        configuration = json.loads((self._bundle / "config.json").read_text())
        configuration["root"]["path"] = str(base_files(workspace))
        configuration["process"] |= {"terminal": False, "args": command}
        (self._bundle / "config.json").write_text(json.dumps(configuration))

    @classmethod
    def starting_python(cls, workspace: Path) -> Self:
        return cls(workspace, ["python3", "-c", "print('hi')"], b"hi\n")

    def time_once(self) -> float:
        argv = [self._runc, "run", f"sandfarm-bench-{secrets.token_hex(8)}"]
        started = time.perf_counter()
        output = subprocess.check_output(argv, cwd=self._bundle, stdin=subprocess.DEVNULL)
        elapsed = time.perf_counter() - started
        require_output(output, self._output)
        return elapsed
