"""Turns one sample and its problem into a verdict. `sandfarm_core/judging.py` has the forms of both."""

from __future__ import annotations

import json
import os
import re

from sandfarm_guest.judge import values
from sandfarm_guest.judge.comparing import same_text, same_value
from sandfarm_guest.judge.executor import Executor, FarmFault, Limit, Process
from sandfarm_guest.judge.languages import LANGUAGES, Language

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Outcome = tuple[str, str]  # a verdict, and what to say about it

_PASSED = ("passed", "")
_OUTPUT_CHARS = 2000
_BUILD_CPU_S = 30


class Refused(FarmFault):
    """The problem cannot be judged strictly."""


def build(executor: Executor, language: Language, source: str, limit: Limit, files: dict[str, bytes]) -> Process:
    argv = [*language.build, *(flag for text, flag in language.flags.items() if text in source)]
    files = files | {language.file: source.encode(errors="replace")}
    process = Process({"mode": "program", "argv": argv, "files": files}, keep_bytes=65536)
    process.wanted_files = [language.binary or language.file]
    executor.run(limit, process)
    return process


class Judge:
    def __init__(self, executor: Executor, code: str, problem: dict[str, Any], options: dict[str, Any]) -> None:
        self._executor = executor
        self._code = code
        self._problem = problem
        self._options = options
        self._limit = Limit(options["timeout"])
        self._cpu_s = 0.0
        self._output = ""

    def judge(self) -> dict[str, Any]:
        total = len(self._problem["tests"] or self._problem["cases"])
        if self._problem["language"] == "python" and not self._executor.has_python:
            raise FarmFault("the template has no python3")
        outcomes = self._judge_tests() if self._problem["tests"] else self._judge_cases()
        verdict, detail = next((outcome for outcome in outcomes if outcome != _PASSED), _PASSED)
        return {
            "verdict": verdict,
            "detail": detail[:600],
            "tests": [name for name, _ in outcomes][:total],
            "output": "" if verdict == "passed" else self._output,
            "cpu_ms": round(self._cpu_s * 1000),
        }

    def _judge_tests(self) -> list[Outcome]:
        if self._problem["language"] != "python":
            return [self._judge_program_with_tests()]
        lead, partner = self._run_python_tests(self._code)
        events = lead.events()
        outcomes = [("failed", str(value)) if value else _PASSED for name, value in events if name == "test"]
        ending, value = events[-1] if events else ("", None)
        if partner and ending == "refused":
            raise Refused(value)
        if partner and ending == "not_plain":
            if self._reference_is_not_plain_either():
                raise Refused("even its reference solution does not return a plain value")
            return [*outcomes, ("failed", f"it returned a {value}, which is not a plain value")]
        if ending == "done" and (len(outcomes) == len(self._problem["tests"]) or outcomes[-1:] not in ([], [_PASSED])):
            return outcomes
        return [*outcomes, _mishap(lead, partner) or ("failed", "it exited before its tests had ended")]

    def _run_python_tests(self, code: str) -> tuple[Process, Process | None]:
        tests = {name: self._problem[name] for name in ("setup", "tests")}
        tests["stop_at_first_failure"] = self._options["stop_at_first_failure"]
        if not self._options["strict"]:
            return self._run(Process({"mode": "tests", "code": code, **tests})), None
        tests |= {name: self._problem[name] for name in ("prompt", "entry_point")}
        tests["defined_by_reference"] = re.findall(r"^def\s+(\w+)", self._problem["reference"], re.MULTILINE)
        candidate = Process({"mode": "candidate", "code": code})
        return self._run(Process({"mode": "tester", **tests}), candidate), candidate

    def _reference_is_not_plain_either(self) -> bool:
        reference = self._problem["reference"]
        return bool(reference) and "not_plain" in dict(self._run_python_tests(reference)[0].events())

    def _judge_program_with_tests(self) -> Outcome:
        language, nonce = LANGUAGES[self._problem["language"]], os.urandom(16).hex()
        after = language.after.replace("PASSED", json.dumps(f'\n{nonce} ["done", null]\n'))
        source = "\n".join([language.before + self._code, self._problem["setup"], *self._problem["tests"], after, ""])
        request, failure = self._prepare(source)
        if failure:
            return failure
        process = self._run(Process({**request, "nonce": nonce}))
        finished = ("done", None) in process.events()
        return _mishap(process) or (_PASSED if finished else ("failed", "it exited before its tests had ended"))

    def _judge_cases(self) -> list[Outcome]:
        request, failure = self._prepare(self._code)
        if failure:
            return [failure]
        outcomes: list[Outcome] = []
        output = ""
        for number, (given, expected) in enumerate(self._problem["cases"], 1):
            verdict, detail = self._judge_case(dict(request), given, expected)
            if verdict == "compile_error" and number == 1:
                return [(verdict, detail)]
            outcomes.append((verdict, detail and f"test {number}: {detail}"))
            if verdict != "passed":
                output = output or self._output
                if self._options["stop_at_first_failure"]:
                    break
        self._output = output
        return outcomes

    def _judge_case(self, request: dict[str, Any], given: Any, expected: Any) -> Outcome:
        function = self._problem["entry_point"]
        if function:
            process = Process({**request, "mode": "call", "function": function, "arguments": given})
        else:
            process = Process(request, given.encode(errors="replace"), keep_bytes=4 * len(expected) + (1 << 20))
        if mishap := _mishap(self._run(process)):
            return mishap
        if not function and process.overflowed:
            return "failed", "it printed far more than was expected"
        try:
            actual = values.decode(dict(process.events())["returned"]) if function else _text(process.stdout)
            is_right = self._accepts(given, expected, actual)
            return _PASSED if is_right else ("failed", f"expected {expected!r:.200}, got {actual!r:.200}")
        except (KeyError, TypeError, ValueError, RecursionError):
            return "failed", "it returned no plain value"

    def _accepts(self, given: Any, expected: Any, actual: Any) -> bool:
        comparison, tolerance, checker = (self._problem[name] for name in ("comparison", "tolerance", "checker"))
        if checker:
            process = Process({"mode": "checker", "code": checker, "arguments": [given, expected, actual]})
            self._executor.run(self._limit, process)
            _mishap(process)  # raises if the checker itself is broken
            return ("returned", True) in process.events()
        if not self._problem["entry_point"]:
            return same_text(actual, expected, comparison, tolerance)
        tolerance = tolerance if comparison == "float" else None
        # APPS wraps many of its answers in a list.
        return same_value(actual, expected, tolerance) or same_value([actual], expected, tolerance)

    def _prepare(self, source: str) -> tuple[dict[str, Any], Outcome | None]:
        """Compile once. Returns the request that runs the program, or why there is none."""
        if self._problem["language"] == "python":
            return {"mode": "script", "code": source}, None
        language = LANGUAGES[self._problem["language"]]
        built = build(self._executor, language, source, Limit(max(_BUILD_CPU_S, self._limit.cpu_s)), {})
        if mishap := _mishap(built):
            self._output = _text(built.stderr)[:_OUTPUT_CHARS]
            errors = [line.strip() for line in self._output.splitlines() if "error" in line.lower()]
            return {}, ("compile_error", errors[0] if errors else mishap[1] or mishap[0])
        return {"mode": "program", "argv": language.run, "files": built.files}, None

    def _run(self, lead: Process, partner: Process | None = None) -> Process:
        self._executor.run(self._limit, lead, partner)
        self._cpu_s += lead.cpu_s
        streams = [stream for process in (partner, lead) if process for stream in (process.stdout, process.stderr)]
        self._output = "".join(_text(stream[-_OUTPUT_CHARS:]) for stream in streams)[-_OUTPUT_CHARS:]
        return lead


def _text(data: bytearray) -> str:
    return data.decode(errors="replace")


def _mishap(lead: Process, partner: Process | None = None) -> Outcome | None:
    """What went wrong with a run, if anything did."""
    events = dict(lead.events())
    if lead.setup_fault:
        raise FarmFault(lead.setup_fault)
    events |= partner.events() if partner else []
    if lead.timed_out:
        return "timeout", ""
    if "out_of_memory" in events or (lead.ran_out_of_memory and (lead.exit_code or partner)):
        return "out_of_memory", "it ran out of memory"
    for name, verdict in (("compile_error", "compile_error"), ("error", "failed")):
        if name in events:
            return verdict, str(events[name])
    if lead.exit_code:
        ending = f"signal {-lead.exit_code}" if lead.exit_code < 0 else f"exit code {lead.exit_code}"
        last_line = _text(lead.stderr[-300:]).strip().rpartition("\n")[2]
        return "out_of_memory" if last_line == "MemoryError" else "failed", f"{ending}: {last_line}".rstrip(": ")
    return None
