"""The runner's entry point: one JSON line in, one out. Its argument is the sandbox's memory in MiB."""

from __future__ import annotations

import json
import sys

from sandfarm_guest.judge.executor import Executor, FarmFault
from sandfarm_guest.judge.judging import Judge, Refused
from sandfarm_guest.judge.run_code import run_code


def main() -> None:
    executor = Executor(int(sys.argv[1]))
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            if request["type"] == "judge":
                reply = Judge(executor, request["code"], request["problem"], request["options"]).judge()
            else:
                reply = run_code(executor, request)
        except FarmFault as fault:
            reply = {"fault": str(fault)[:600], "refused": isinstance(fault, Refused)}
        # A lone surrogate in a sample's message must not make the reply invalid.
        sys.stdout.buffer.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
        sys.stdout.buffer.flush()
