"""BigCodeBench, in its complete and its instruct form."""

import sys

from sandfarm_api.evaluations.formats.base import Reading
from sandfarm_api.evaluations.formats.python_code import (
    FEW_PACKAGES,
    MANY_PACKAGES,
    FormatWithPackages,
    needs_many_packages,
)
from sandfarm_api.evaluations.harness_files import HarnessFile, Members, json_file, status
from sandfarm_api.evaluations.judged import Judged, JudgedTask, Outcome
from sandfarm_api.evaluations.reading.rows import Row, text, texts
from sandfarm_core.evaluations.problems import Problem, Python, Suite
from sandfarm_core.templates.built_in import JUDGE_PYTHON_MODULES

_PYTHON = Python(prelude="import os, sys\nfrom os import environ", recursion_limit=1000)
_NEEDING_DOWNLOADS = frozenset(  # Their references fetch from the internet, or read NLTK's data.
    f"BigCodeBench/{number}"
    for numbers in (
        (101, 177, 290, 332, 334, 376, 383, 590, 633, 635, 655),
        (658, 726, 734, 806, 808, 849, 940, 1005, 1006, 1012, 1109),
    )
    for number in numbers
)


class BigCodeBench(FormatWithPackages):
    name = "bigcodebench"
    needs = ({"test", "complete_prompt"}, {"test", "code_prompt"})
    test_fields = frozenset({"test"})

    def read(self, row: Row) -> Reading:
        test, head, solution = (text(row, name) for name in ("test", "code_prompt", "canonical_solution"))
        prompt = text(row, "complete_prompt") or head
        problem = Problem(
            tests=Suite(tests=[test], runner="unittest"),
            language="python",
            prompt=prompt,
            entry_point=text(row, "entry_point"),
            before=head and f"{head}\n    pass\n",  # It supplies the imports that a sample leaves out.
            python=_PYTHON,
            reference=solution and prompt + solution,
            timeout=241,
            has_known_fault=str(row.get("task_id")) in _NEEDING_DOWNLOADS,
        )
        libraries = {name.partition(".")[0] for name in texts(row, "libs")} - sys.stdlib_module_names
        needs_many = libraries - JUDGE_PYTHON_MODULES or needs_many_packages(test, prompt, solution)
        template, memory_mib = MANY_PACKAGES if needs_many else FEW_PACKAGES
        return Reading(problem, template=template, memory_mib=memory_mib)

    def results_file(self, judged: Judged) -> HarnessFile:
        entries = Members((task.id, task.each(_entry)) for task in judged.tasks())
        return json_file({"date": judged.date, "eval": entries})


def _entry(task: JudgedTask, outcome: Outcome) -> Row:
    judgement = outcome.judgement
    details = {} if outcome.passed else {"ALL": judgement.output or judgement.detail}
    solution = task.program(outcome)
    return {"task_id": task.id, "solution": solution, "status": status(judgement.verdict), "details": details}
