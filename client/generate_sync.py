"""Writes the blocking client: beside each `aio.py` of the package, a `sync.py`. Run it after changing one."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import unasync

PACKAGE = Path(__file__).parent / "sandfarm"
HEADER = "# Generated from aio.py by client/generate_sync.py. Change that file, not this one.\n"
RENAMED = {
    "aio": "sync",
    "on_asyncio": "on_threads",
    "task_forwarder": "thread_forwarder",
    "aclose": "close",
    "aiter_stream": "iter_stream",
    "anext": "next",
    "aread": "read",
    "enter_async_context": "enter_context",
    "handle_async_request": "handle_request",
}
# Orders the imports, and shortens what asynchronous code must spell out, such as `yield from`.
TIDYING = ["check", "--fix-only", "--unsafe-fixes", "--select", "I,C416,UP028"]


def blocking_twin(source: Path) -> str:
    classes = {name: name.removeprefix("Async") for name in re.findall(r"\bAsync[A-Z]\w+", source.read_text())}
    with tempfile.TemporaryDirectory() as scratch:
        unasync.unasync_files([str(source)], [unasync.Rule(str(source.parent), scratch, RENAMED | classes)])
        text = HEADER + Path(scratch, source.name).read_text()
    for step in (TIDYING, ["format"]):
        ruff = [sys.executable, "-m", "ruff", *step, "--quiet", "--stdin-filename", str(source.with_name("sync.py"))]
        text = subprocess.check_output(ruff, input=text, text=True)
    return text


if __name__ == "__main__":
    for path in PACKAGE.rglob("aio.py"):
        path.with_name("sync.py").write_text(blocking_twin(path))
