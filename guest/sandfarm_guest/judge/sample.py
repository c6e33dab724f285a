"""What a confined fork of the zygote does: one function for each mode of request."""

from __future__ import annotations

import os
import signal
import sys
import typing
from types import ModuleType

from sandfarm_guest.judge import strict, values
from sandfarm_guest.judge.reporting import CONTROL_FD, Reporter, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Request = dict[str, Any]


def run(request: Request) -> None:
    _MODES[request["mode"]](request, Reporter(request["nonce"]))


def _program(request: Request, reporter: Reporter) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    name = request["argv"][0]
    folders = [""] if "/" in name else os.get_exec_path()
    path = next((path for path in (os.path.join(folder, name) for folder in folders) if os.access(path, os.X_OK)), None)
    if path is None and "/" not in name:
        reporter.end("unjudgeable", f"the template has no {name}")
    reporter.send("started")
    os.execv(path or name, request["argv"])


def _script(request: Request, reporter: Reporter) -> None:
    """Run Python as `python3 main.py` would, to the end of the interpreter."""
    code = reporter.compile(request["code"], "/tmp/main.py", "compile_error")
    os.close(CONTROL_FD)
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = code.co_filename
    sys.argv[:] = [code.co_filename]
    sys.path.insert(0, os.getcwd())
    try:
        exec(code, vars(main))
    except Exception as error:
        show(error)
        sys.exit(1)


def _tests(request: Request, reporter: Reporter) -> None:
    """Run a candidate and its tests in one namespace, which as in OpenAI's harness is not `__main__`."""
    setup = reporter.compile(request["setup"], "<setup>", "unjudgeable")
    tests = [reporter.compile(test, f"<test {n}>", "unjudgeable") for n, test in enumerate(request["tests"], 1)]
    names: dict[str, Any] = {}
    reporter.load_solution(request["code"], names)
    reporter.execute(setup, names)
    reporter.run_tests(tests, names, request["stop_at_first_failure"])


def _call(request: Request, reporter: Reporter) -> None:
    """Call a function, or a method of `Solution`, whose signature may use typing's names as APPS has them."""
    names: dict[str, Any] = {name: getattr(typing, name) for name in ("Dict", "List", "Optional", "Set", "Tuple")}
    reporter.load_solution(request["code"], names)
    name = request["function"]
    try:
        is_method = hasattr(names.get("Solution"), name)
        function = getattr(names["Solution"](), name) if is_method else strict.look_up(names, name)
        result = values.encode(function(*request["arguments"]))
    except BaseException as error:
        reporter.fail(error)
    reporter.end("returned", result)


def _checker(request: Request, reporter: Reporter) -> None:
    names: dict[str, Any] = {}
    reporter.execute(reporter.compile(request["code"], "<checker>", "unjudgeable"), names, "unjudgeable")
    if not callable(names.get("check")):
        reporter.end("unjudgeable", "the checker defines no check(input, expected, actual)")
    try:
        accepted = bool(names["check"](*request["arguments"]))
    except Exception as error:  # as when it parses nonsense
        reporter.fail(error)
    reporter.end("returned", accepted)


_MODES = {
    "program": _program,
    "script": _script,
    "tests": _tests,
    "call": _call,
    "checker": _checker,
    "candidate": strict.serve_candidate,
    "tester": strict.run_tester,
}
