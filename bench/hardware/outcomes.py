"""Reads pytest's JUnit file."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}


@dataclass(frozen=True)
class Case:
    name: str
    outcome: str
    seconds: float
    details: str


def read_cases(file: Path) -> list[Case]:
    cases = []
    for element in ElementTree.parse(file).iter("testcase") if file.exists() else ():
        if "name" in element.attrib:  # One that was interrupted has none.
            notes = [child for child in element if child.tag in _OUTCOMES]
            name = f"{element.get('classname', '').removeprefix('tests.')}::{element.get('name')}"
            outcome = min((_OUTCOMES[note.tag] for note in notes), default="passed")
            cases.append(Case(name, outcome, float(element.get("time", 0)), "\n".join(n.text or "" for n in notes)))
    return cases


def tally(cases: list[Case]) -> str:
    counts = Counter(case.outcome for case in cases)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))
