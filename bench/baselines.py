"""What Sandfarm is measured against."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

from bench.farm import OBJECTS
from bench.humaneval import require_all_passed
from bench.meters import time_command
from bench.trials import require_output
from sandfarm_core.objects import FolderStore
from sandfarm_workers.programs import find_program, run
from sandfarm_workers.templates import debian
from sandfarm_workers.templates.artifacts import Artifacts
from sandfarm_workers.templates.base import base_recipe
from sandfarm_workers.templates.cache import Cache


class BareRunc:
    """`runc run` with runc's own default configuration, on the base template's files. Threads may share one."""

    def __init__(self, workspace: Path, command: list[str], output: bytes = b"") -> None:
        self._runc = find_program("runc") or "runc"
        self._output = output
        self._bundle = Path(tempfile.mkdtemp(dir=workspace))
        cache = Cache(workspace / "runc")

        def unpack(folder: Path) -> None:
            release = Artifacts(FolderStore(OBJECTS), cache, lambda _: None).get(base_recipe(""))
            debian.unpack_image(release.folder / debian.IMAGE, folder / "root")

        run("runc", "spec", cwd=self._bundle)
        configuration = json.loads((self._bundle / "config.json").read_text())
        configuration["root"]["path"] = str(cache.folder("unpacked/base", unpack) / "root")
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
