"""The processes that judge by Python tests: a tester and a candidate, or one that is both."""

from __future__ import annotations

import array
import json
import os
import socket
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from sandfarm_guest.judge.confined import guards, handles
from sandfarm_guest.judge.confined.link import Link, Lost
from sandfarm_guest.judge.confined.reading import MARK_TESTED
from sandfarm_guest.judge.confined.reporting import (
    CONTROL_FD,
    PEER_FD,
    SOLUTION,
    Reporter,
    Request,
    flush,
    new_module,
    set_limits,
)
from sandfarm_guest.judge.confined.suite import Suite


def run_together(request: Request, reporter: Reporter) -> None:
    set_limits(request["python"])
    suite = Suite(request, reporter, request["is_guarded"])
    guard = guards.Guard("ANY" in suite.needs.words)
    module = reporter.load_solution(request)
    reporter.require_own(suite.needs.from_solution)
    if suite.runner == "pytest":
        module = new_module(f"test_{SOLUTION}")
        reporter.execute(f"from {SOLUTION} import *", module)
    vars(module)[guards.GUARD] = guard
    suite.run(module, request["wanted"], request["stops"], lambda: guard.loss)
    reporter.end("done")


def serve_candidate(request: Request, reporter: Reporter) -> None:
    def look_up(wanted: list[str], required: list[str]) -> dict[str, Any]:
        reporter.require_own(required)
        found = {name: names[name] for name in wanted if name in names}
        link.named += [value for value in found.values() if isinstance(value, type) and value.__module__ == SOLUTION]
        return found

    link = Link(PEER_FD, {**handles.OF_CANDIDATE, "look_up": look_up, "binds": lambda name: name in names})
    link.shows_errors = True
    names = vars(reporter.load_solution(request))
    for name, statement in request["imports"]:
        if name == "*" or (name not in names and name in request["code"]):
            with suppress(Exception):  # If it matters, the tests will fail on it too.
                imported: dict[str, Any] = {}
                exec(statement, imported)
                names.update({**imported, **names})
    try:
        link.serve()
    except Lost:
        reporter.end("done")
    except BaseException as error:
        reporter.fail(error)


def serve_tester(request: Request, reporter: Reporter) -> None:
    """Test one candidate after another. The runner sends the link to each, and which tests to run."""
    os.dup2(0, PEER_FD)  # Nothing else may take its place.
    set_limits(request["python"])
    suite = Suite(request, reporter)
    reporter.send("read", [suite.fault(), suite.needs.reason_to_share(), suite.imports])
    control = socket.socket(fileno=CONTROL_FD)
    while True:
        order, ancillary, _, _ = control.recvmsg(4096, socket.CMSG_SPACE(4))
        os.dup2(received := array.array("i", ancillary[0][2])[0], PEER_FD)  # which closes the last one
        os.close(received)
        first, end, stops = json.loads(order)
        link = Link(PEER_FD, handles.OF_TESTS)
        link.passes_stop_iteration = "StopIteration" in suite.needs.words
        try:
            module = _stand_in(suite, link, request["python"]["prelude"], reporter)
        except (Lost, Exception):
            reporter.send("test", link.loss or "the solution sent nonsense")
        else:
            suite.run(module, list(range(first, end)), stops, lambda: link.loss)  # noqa: B023
        flush()
        reporter.send("done")


def _stand_in(suite: Suite, link: Link, prelude: str, reporter: Reporter) -> ModuleType:
    """A namespace for the tests, like the one that the solution would have left."""

    def look_up(wanted: list[str], required: list[str]) -> dict[str, Any]:
        found = link.ask("look_up", wanted, required)
        return {
            name: handles.as_class(found[name]) if name[0].isupper() else found[name]
            for name in wanted
            if name in found
        }

    def attribute(name: str) -> Any:
        if name.startswith("__") or name not in (found := look_up([name], [])):
            raise AttributeError(f"module {SOLUTION!r} has no attribute {name!r}")
        return found[name]

    module = new_module(f"test_{SOLUTION}")
    names = vars(module)
    names[MARK_TESTED] = int
    with suppress(Exception):  # Then the solution, which begins with the same lines, fails too.
        exec(prelude, names)
        exec(suite.prompt, names)
    for name in suite.needs.names:
        names.pop(name, None)
    names.update({name: __import__(name) for name in suite.needs.modules if link.ask("binds", name) is True})
    names.update(look_up(sorted(suite.needs.names), suite.needs.from_solution))
    vars(new_module(SOLUTION)).update(__getattr__=attribute, __all__=[])
    sys.argv[:] = [str(module.__file__)]
    return module
