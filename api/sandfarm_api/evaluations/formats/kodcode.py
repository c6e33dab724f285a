"""KodCode, whose tests pytest runs against `solution.py`."""

from sandfarm_api.evaluations.formats.base import Reading, faulty
from sandfarm_api.evaluations.formats.cases import count_mismatch, text_cases
from sandfarm_api.evaluations.formats.python_code import (
    FEW_PACKAGES,
    MANY_PACKAGES,
    PLAIN_PYTHON,
    FormatWithPackages,
    needs_many_packages,
)
from sandfarm_api.evaluations.reading.rows import Row, nested, text
from sandfarm_core.evaluations.problems import Problem, Stdio, Suite

_TIMEOUT_S = 30


class KodCode(FormatWithPackages):
    name = "kodcode"
    needs = ({"test_code"}, {"test"})
    signs = ({"test_code"}, {"question_id", "question"}, {"question_id", "solution"})
    test_fields = frozenset({"test_code", "test"})
    id_fields = ("task_id", "question_id")

    def marks(self, row: Row, present: set[str]) -> set[str]:
        is_like_humaneval = "test_code" not in present and "entry_point" in present
        return set() if is_like_humaneval else super().marks(row, present)

    def read(self, row: Row) -> Reading:
        tests = [test for test in dict.fromkeys([text(row, "test_code"), text(row, "test")]) if test.strip()]
        if len(tests) == 1 and tests[0].startswith(("{'stdin'", '{"stdin"')):
            return _read_online_judge(nested({"test": tests[0]}, "test", dict))
        problem = Problem(
            tests=Suite(tests=tests, runner="pytest"),
            language="python",
            python=PLAIN_PYTHON,
            reference=text(row, "solution"),
            timeout=_TIMEOUT_S,
        )
        template, memory_mib = MANY_PACKAGES if needs_many_packages(problem.reference, *tests) else FEW_PACKAGES
        return Reading(problem, template=template, memory_mib=memory_mib)


def _read_online_judge(tests: Row) -> Reading:
    """Rows of that style hold lists of `stdin` and `stdout` in place of code."""
    inputs, outputs = nested(tests, "stdin", list), nested(tests, "stdout", list)
    if mismatch := count_mismatch(inputs, outputs):
        return faulty(mismatch)
    return Reading(Problem(tests=Stdio(), timeout=_TIMEOUT_S), text_cases(inputs, outputs), *FEW_PACKAGES)
