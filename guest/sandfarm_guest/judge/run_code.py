"""Runs one program and returns what it printed, for `POST /run_code`."""

from __future__ import annotations

import binascii

from sandfarm_guest.judge.executor import Executor, FarmFault, Limit, Process
from sandfarm_guest.judge.judging import build
from sandfarm_guest.judge.languages import LANGUAGES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_OUTPUT_BYTES = 4 << 20


def run_code(executor: Executor, request: dict[str, Any]) -> dict[str, Any]:
    files = {path: binascii.a2b_base64(content) for path, content in request["files"].items()}
    source, language = request["code"].encode(errors="replace"), LANGUAGES.get(request["language"])
    reply: dict[str, Any] = {}
    if language and language.binary:
        limit = Limit(request["compile_timeout"], request["compile_timeout"])
        built = build(executor, language, request["code"], limit, files)
        reply["compile_result"] = _result(built)
        if built.timed_out or built.exit_code:
            return reply
        files |= built.files
    if language:
        run = {"mode": "program", "argv": language.run, "files": files | {language.file: source}}
    else:
        run = {"mode": "script", "code": request["code"], "files": files | {"main.py": source}}
    stdin = request["stdin"].encode(errors="replace")
    process = Process({**run, "memory_mib": request["memory_mib"]}, stdin, MAX_OUTPUT_BYTES)
    process.wanted_files = request["fetch_files"]
    executor.run(Limit(request["run_timeout"], request["run_timeout"]), process)
    fetched = {path: binascii.b2a_base64(data, newline=False).decode() for path, data in process.files.items()}
    return reply | {"run_result": _result(process), "files": fetched, "truncated": process.overflowed}


def _result(process: Process) -> dict[str, Any]:
    if process.setup_fault:
        raise FarmFault(process.setup_fault)
    return {
        "status": "TimeLimitExceeded" if process.timed_out else "Finished",
        "execution_time": process.wall_s,
        "cpu_time": process.cpu_s,
        "return_code": None if process.timed_out else process.exit_code,
        "stdout": process.stdout.decode(errors="replace"),
        "stderr": process.stderr.decode(errors="replace"),
    }
