"""What Sandfarm is measured against."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from bench.farm import OBJECTS
from bench.humaneval import require_all_passed
from bench.meters import time_command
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


class OpenAiHarness:
    """`human-eval` from PyPI, in an environment of its own, with one worker for each core.

    It runs samples without a sandbox, so it is only ever given HumanEval's own solutions.
    """

    _VERSION = "1.0.3"
    _PROGRAM = (
        "import sys; from human_eval.evaluation import evaluate_functional_correctness as evaluate; "
        "evaluate(sample_file=sys.argv[1], problem_file=sys.argv[2], n_workers=int(sys.argv[3]), k=[1, 10])"
    )

    def __init__(self) -> None:
        folder = OBJECTS.parent / f"human-eval-{self._VERSION}"
        self._python = folder / "bin" / "python"
        if not (folder / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
            pip = [sys.executable, "-m", "pip", "--python", str(self._python)]
            subprocess.run([*pip, "install", "--quiet", f"human-eval=={self._VERSION}"], check=True)
            (folder / "installed").touch()

    def time_once(self, problems: Path, samples: Path) -> float:
        argv = [self._python, "-c", self._PROGRAM, samples, problems, str(len(os.sched_getaffinity(0)))]
        elapsed = time_command(list(map(str, argv)))
        require_all_passed(samples, Path(f"{samples}_results.jsonl"))
        return elapsed
