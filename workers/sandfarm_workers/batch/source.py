"""The program that a sample stands for."""

import re
from typing import Any

from sandfarm_core.judging import Problem

_FENCE = re.compile(r"^[ \t]*(`{3,})[ \t]*([\w+#-]*)[^\n`]*\n(.*?)(?:^[ \t]*\1|\Z)", re.MULTILINE | re.DOTALL)
_TAGS = {
    "python": {"python", "python3", "py"},
    "javascript": {"javascript", "js", "node"},
    "cpp": {"cpp", "c++", "cc"},
    "bash": {"bash", "sh", "shell"},
}


def program_of(row: dict[str, Any], problem: Problem, extract_code: bool) -> str:
    """A `solution` is the whole program; a `completion` continues the prompt."""
    is_whole = isinstance(row.get("solution"), str)
    text: str = row["solution" if is_whole else "completion"]
    fenced = _fenced_code(text, problem) if extract_code else None
    if fenced is None:
        return text if is_whole else problem.prompt + text
    if is_whole:
        return fenced
    # A chat model usually repeats the function's head. What the prompt has before that head is still needed.
    last_line = problem.prompt.rstrip().rpartition("\n")[2]
    head = f"def {problem.entry_point}" if problem.entry_point else last_line.partition("(")[0].strip()
    repeats_head = head and head in problem.prompt and re.search(rf"^{re.escape(head)}\s*\(", fenced, re.MULTILINE)
    return (problem.prompt.rpartition(head)[0] if repeats_head else problem.prompt) + fenced


def _fenced_code(text: str, problem: Problem) -> str | None:
    """The last block that defines the entry point, or else the last block, in the problem's language."""
    blocks = [(tag.lower(), code) for _, tag, code in _FENCE.findall(text)]
    tagged = [code for tag, code in blocks if tag in _TAGS[problem.language or "python"]]
    candidates = tagged or [code for tag, code in blocks if not tag]
    defining = [code for code in candidates if f"def {problem.entry_point}" in code]
    return str((defining or candidates)[-1]) if candidates else None
