"""Strict judging: the tests and the candidate are two processes, and only plain values pass between them.

They have different users and namespaces. The tester sees the candidate's functions as proxies.
"""

from __future__ import annotations

import ast
import builtins
import json
import sys
from contextlib import suppress

from sandfarm_guest.judge import values
from sandfarm_guest.judge.reporting import PEER_FD, Reporter, compile_source, describe, flush, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_REPLY_BYTES = 64 << 20


class _Peer:
    def __init__(self) -> None:
        self._reading, self._writing = open(PEER_FD, "rb"), open(PEER_FD, "wb", closefd=False)  # noqa: SIM115

    def send(self, *message: Any) -> None:
        self._writing.write(json.dumps(message).encode() + b"\n")
        self._writing.flush()

    def receive(self) -> Any:
        return json.loads(self._reading.readline(_MAX_REPLY_BYTES))


def look_up(names: dict[str, Any], name: str) -> Any:
    if name not in names:
        raise NameError(f"name {name!r} is not defined")
    return names[name]


def serve_candidate(request: dict[str, Any], reporter: Reporter) -> None:
    peer, names = _Peer(), {}  # type: ignore[var-annotated]
    reporter.load_solution(request["code"], names)
    flush()
    peer.send("loaded")
    while True:
        try:
            name, arguments = peer.receive()
        except ValueError:  # The tester has ended.
            reporter.end("done")
        positional, keywords = values.decode(arguments)
        try:
            reply = ["returned", values.encode(look_up(names, name)(*positional, **keywords))]
        except values.NotPlain as error:
            reply = ["not_plain", str(error)]
        except MemoryError as error:
            reporter.fail(error)
        except Exception as error:
            show(error)
            reply = ["raised", [[kind.__name__ for kind in type(error).__mro__], str(error)]]
        flush()
        peer.send(*reply)


def run_tester(request: dict[str, Any], reporter: Reporter) -> None:
    peer, names = _Peer(), _helpers(request["prompt"])
    sources = [request["setup"], *request["tests"]]
    setup, *tests = [reporter.compile(text, f"<test {n}>", "unjudgeable") for n, text in enumerate(sources)]

    def receive() -> Any:
        try:
            return peer.receive()
        except (OSError, ValueError, RecursionError):
            reporter.end("error", "the solution ended before its tests did")

    def proxy(name: str) -> Callable[..., Any]:
        def call(*positional: Any, **keywords: Any) -> Any:
            try:
                arguments = values.encode((positional, keywords))
            except values.NotPlain as error:
                reporter.end("refused", f"its tests pass a {error} to {name}")
            with suppress(OSError):  # Receiving will fail too.
                peer.send(name, arguments)
            return _outcome(receive(), reporter)

        return call

    if request["entry_point"]:
        names[request["entry_point"]] = proxy(request["entry_point"])
    for name, is_called in _free_names(sources, request["defined_by_reference"], names).items():
        if is_called and not request["entry_point"]:
            names[name] = proxy(name)
        elif name in getattr(sys, "stdlib_module_names", sys.modules):
            names[name] = __import__(name)
        else:
            reporter.end("refused", f"its tests use `{name}`, which only a solution could define")
    receive()
    reporter.execute(setup, names)
    reporter.run_tests(tests, names, request["stop_at_first_failure"])


def _outcome(reply: Any, reporter: Reporter) -> Any:
    """Return or raise what the candidate did. Anything else ends the run, so that no test can catch it."""
    try:
        kind, value = reply
        if kind == "returned":
            return values.decode(value)
        if kind == "not_plain":
            reporter.end("not_plain", str(value)[:100])
        error = _exception(*value)
    except (TypeError, ValueError, RecursionError) as fault:
        reporter.end("error", f"the solution sent nonsense ({describe(fault)})")
    raise error


def _exception(class_names: list[str], text: str) -> Exception:
    kinds = (getattr(builtins, name, None) for name in class_names)
    kind = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Exception)), Exception)
    if issubclass(kind, (StopIteration, StopAsyncIteration)):  # which would end a loop in the tests quietly
        kind = RuntimeError
    return (ValueError if issubclass(kind, UnicodeError) else kind)(str(text)[:500])


def _helpers(prompt: str) -> dict[str, Any]:
    """What the problem's own prompt defines. Its last function may still lack a body."""
    names: dict[str, Any] = {}
    for ending in ("", "\n    pass", "\n        pass"):
        with suppress(SyntaxError):
            exec(compile_source(prompt + ending, "<prompt>"), names)
            break
    return names


def _free_names(sources: list[str], shadowed_builtins: list[str], known: dict[str, Any]) -> dict[str, bool]:
    """The names that tests use and do not define, and whether each is only ever called."""
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    bound = set(known) | set(vars(builtins)) - set(shadowed_builtins)
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.alias):
            bound.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            with suppress(ImportError):
                bound.update(vars(__import__(node.module or "", fromlist=["*"])))
        elif isinstance(getattr(node, "name", None), str):  # a function, a class or a caught exception
            bound.add(node.name)  # type: ignore[attr-defined]
    free: dict[str, bool] = {}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in bound:
            free[node.id] = free.get(node.id, True) and id(node) in called
    return free
