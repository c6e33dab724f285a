"""What formats need to know of Python source, found without parsing it and in linear time."""

import re

from sandfarm_api.evaluations.formats.base import Format
from sandfarm_core.evaluations.judging import Listing
from sandfarm_core.evaluations.problems import Python
from sandfarm_core.records import BASE_TEMPLATE
from sandfarm_core.templates.built_in import (
    BIGCODEBENCH_MODULES,
    JUDGE_BIGCODEBENCH,
    JUDGE_PYTHON,
    JUDGE_PYTHON_MODULES,
)

_IMPORT = re.compile(r"(?:^|;)[ \t]*+(?:from[ \t]++(\w+)|import[ \t]++([\w., \t]+))", re.MULTILINE)
_FUNCTION = re.compile(r"^def (\w+)", re.MULTILINE)
# For these, pandas itself imports matplotlib, openpyxl, lxml or jinja2.
_PANDAS_EXTRAS = re.compile(r"\.(?:plot|hist|boxplot|style|(?:to|read)_(?:excel|html|xml)|Excel(?:File|Writer))\b")
_CONTEST_MODULES = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics"),
    *("itertools", "functools", "operator", "io", "sys", "json"),
)

# Templates, each with its memory. The second takes minutes to build, so it is used only where it is needed.
FEW_PACKAGES, MANY_PACKAGES = (JUDGE_PYTHON, 1024), (JUDGE_BIGCODEBENCH, 2048)
PLAIN_PYTHON = Python(recursion_limit=1000)
# What LeetCode provides, in the order in which LiveCodeBench imports it: later names hide earlier ones.
LEETCODE_PYTHON = Python(
    prelude="".join(f"from {name} import *\n" for name in (*_CONTEST_MODULES, "builtins", "typing"))
    + f"import {', '.join(_CONTEST_MODULES)}\n",
    may_be_function_body=True,
)


def imported_modules(*sources: str) -> set[str]:
    return {
        clause.split()[0].partition(".")[0]
        for source in sources
        if "import" in source
        for statement in _IMPORT.finditer(source)
        for clause in (statement[1] or statement[2]).split(",")
        if clause.strip()
    }


def template_for(*sources: str) -> str:
    return JUDGE_PYTHON if imported_modules(*sources) & JUDGE_PYTHON_MODULES else BASE_TEMPLATE


def needs_many_packages(*sources: str) -> bool:
    modules = imported_modules(*sources)
    uses_pandas_extras = "pandas" in modules and any(map(_PANDAS_EXTRAS.search, sources))
    return uses_pandas_extras or bool(modules & (BIGCODEBENCH_MODULES - JUDGE_PYTHON_MODULES))


def last_function(source: str) -> str:
    names: list[str] = _FUNCTION.findall(source)
    return names[-1] if names else ""


class FormatWithPackages(Format):
    """A sample may import more packages than its problem does."""

    def setting_for(self, listing: Listing, code: str) -> tuple[str, int]:
        return MANY_PACKAGES if needs_many_packages(code) else super().setting_for(listing, code)
