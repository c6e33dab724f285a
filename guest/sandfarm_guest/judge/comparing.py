"""Whether what a program gave is what was expected."""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def same_text(actual: str, expected: str, comparison: str, tolerance: float) -> bool:
    if comparison == "exact":
        return actual == expected
    got, wanted = actual.split(), expected.split()
    return len(got) == len(wanted) and all(
        one == other or (comparison == "float" and _are_close(one, other, tolerance))
        for one, other in zip(got, wanted, strict=True)
    )


def same_value(actual: Any, expected: Any, tolerance: float | None) -> bool:
    """Compare with a value from JSON, which has no tuples and only text as keys."""
    if isinstance(actual, list | tuple):
        is_alike = isinstance(expected, list) and len(actual) == len(expected)
        return is_alike and all(same_value(*pair, tolerance) for pair in zip(actual, expected, strict=True))
    if isinstance(actual, dict):
        items = {str(key): item for key, item in actual.items()}
        is_alike = isinstance(expected, dict) and len(items) == len(actual) and items.keys() == expected.keys()
        return is_alike and all(same_value(item, expected[key], tolerance) for key, item in items.items())
    are_numbers = isinstance(actual, int | float) and isinstance(expected, int | float)
    return actual == expected or (tolerance is not None and are_numbers and _are_close(actual, expected, tolerance))


def _are_close(one: Any, other: Any, tolerance: float) -> bool:
    """Within the tolerance absolutely or relatively, as contests have it."""
    try:
        return math.isclose(float(one), float(other), rel_tol=tolerance, abs_tol=tolerance)
    except (ValueError, OverflowError):
        return False
