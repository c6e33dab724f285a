"""Recognises the formats of public problem sets, and turns a row of any into a Problem."""

import json
import re
from typing import Any

import msgspec

from sandfarm_core.judging import LANGUAGES, Problem

Row = dict[str, Any]

_ALIASES = {"py": "python", "python3": "python", "js": "javascript", "nodejs": "javascript", "c++": "cpp", "sh": "bash"}
_OTHER_HUMANEVAL_X = {"go", "java", "rust"}
_RUN_TEST_CASES = """
import unittest as _unittest
_result = _unittest.TestResult()
for _case in [c for c in list(globals().values()) if isinstance(c, type) and issubclass(c, _unittest.TestCase)]:
    _unittest.defaultTestLoader.loadTestsFromTestCase(_case).run(_result)
assert _result.testsRun and _result.wasSuccessful(), (_result.failures + _result.errors + [(0, "no test ran")])[0][1]
"""


class BadRow(Exception):
    pass


def id_text(value: Any) -> str:
    """Ids compare as text, however a tool has saved them."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadRow("its task_id must be a string or a number")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def problem_id(row: Row, position: int) -> str:
    return id_text(next((row[name] for name in ("task_id", "problem_id", "id") if row.get(name) is not None), position))


def to_problem(row: Row) -> Problem:
    if row.get("test_list") is not None:
        fields = _mbpp(row)
    elif row.get("input_output") is not None or row.get("inputs") is not None:
        fields = _many_tests(row)
    elif row.get("test") is not None:
        fields = _humaneval(row)
    elif "completion" in row:
        raise BadRow("it has a `completion` and no tests, as a sample does: are problems and samples swapped?")
    else:
        raise BadRow("it has no `test` (HumanEval), `test_list` (MBPP), or `input_output` or `inputs` (APPS, TACO)")
    try:
        problem = msgspec.convert(fields, Problem)
    except msgspec.ValidationError as error:
        raise BadRow(str(error).replace("$.", "")) from None
    if not (problem.cases or any(test.strip() for test in problem.tests)):
        raise BadRow("it has no tests, so anything would pass")
    return problem


def _language(row: Row) -> str | None:
    """From a `language` field, or from an id such as HumanEval-X's `CPP/0`."""
    prefix = str(row.get("task_id")).partition("/")[0].lower()
    name = str(row.get("language") or (prefix if prefix in (*LANGUAGES, *_OTHER_HUMANEVAL_X) else "")).lower()
    name = _ALIASES.get(name, name)
    if name and name not in LANGUAGES:
        raise BadRow(f"its language {name[:30]!r} is not one of {', '.join(LANGUAGES)}")
    return name or None


def _text(row: Row, name: str) -> str:
    value = row.get(name)
    if not isinstance(value, str | None):
        raise BadRow(f"its `{name}` must be a string")
    return value or ""


def _nested(row: Row, name: str, kind: type) -> Any:
    """A list or an object, which data sets often keep as JSON within a string."""
    value = row.get(name) or kind()
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadRow(f"its `{name}` does not hold JSON: {error}") from None
    if not isinstance(value, kind):
        raise BadRow(f"its `{name}` must be {'a list' if kind is list else 'an object'}")
    return value


def _humaneval(row: Row) -> Row:
    if row.get("plus_input"):
        raise BadRow("its `plus_input` has no expected outputs; use the release of EvalPlus whose `test` holds them")
    prompt, test, entry_point = (_text(row, name) for name in ("prompt", "test", "entry_point"))
    language = _language(row)
    if language in (None, "python"):
        defined = re.findall(r"^def (\w+)", prompt, re.MULTILINE)
        entry_point = entry_point or (defined[-1] if defined else "")
        language = "python" if entry_point else language
        test += _missing_calls(test, entry_point)
    fields = {"language": language, "prompt": prompt, "entry_point": entry_point, "tests": [test]}
    return fields | {"reference": _text(row, "canonical_solution") and prompt + _text(row, "canonical_solution")}


def _missing_calls(test: str, entry_point: str) -> str:
    """Tests that are only defined would let anything pass."""
    calls = ""
    if re.search(r"^def check\s*\(", test, re.MULTILINE) and not re.search(r"^check\s*\(", test, re.MULTILINE):
        if not entry_point.isidentifier():
            raise BadRow("its test defines `check`, but it has no `entry_point` to check")
        calls += f"\ncheck({entry_point})"
    for name, parameters in re.findall(r"^def (test\w*)\s*\((.*?)\)", test, re.MULTILINE):
        if name != entry_point and not re.search(rf"^{name}\s*\(", test, re.MULTILINE) and not parameters.strip():
            calls += f"\n{name}()"
    return calls + (_RUN_TEST_CASES if re.search(r"^class \w+\(.*TestCase\)", test, re.MULTILINE) else "")


def _mbpp(row: Row) -> Row:
    """Its `prompt` or `text` is prose, so a completion is the whole program."""
    setup = "\n".join([*map(str, _nested(row, "test_imports", list)), _text(row, "test_setup_code")])
    tests = _nested(row, "test_list", list)
    return {"language": "python", "setup": setup, "tests": tests, "reference": _text(row, "code")}


def _many_tests(row: Row) -> Row:
    tests = _nested(row, "input_output", dict) if row.get("input_output") is not None else row
    inputs, outputs, function = _nested(tests, "inputs", list), _nested(tests, "outputs", list), _text(tests, "fn_name")
    if len(inputs) != len(outputs):
        raise BadRow(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
    language = _language(row)
    if function and (language not in (None, "python") or not all(isinstance(given, list) for given in inputs)):
        raise BadRow("with `fn_name`, its language must be Python and each input a list of arguments")
    cases = [
        (one, other) if function else (_lines(one), _lines(other)) for one, other in zip(inputs, outputs, strict=True)
    ]
    judged_by = {name: row.get(name) for name in ("comparison", "tolerance", "checker")}
    if isinstance(judged_by["tolerance"], int | float) and not 0 <= judged_by["tolerance"] <= 1:
        raise BadRow("its `tolerance` must be between 0 and 1")
    return {"language": "python" if function else language, "entry_point": function, "cases": cases, **judged_by}


def _lines(value: Any) -> str:
    return "".join(f"{line}\n" for line in value) if isinstance(value, list) else str(value)
