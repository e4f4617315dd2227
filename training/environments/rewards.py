"""Reads and compares rewards. They are sums of floats, so 0.7 + 0.2 + 0.1 must count as 1."""

import math
from typing import Any

_RELATIVE = 2.5e-7  # two roundings of a float32, which is what a reward from NumPy or torch may have been
_ABSOLUTE = 1e-12  # for parts that should cancel


def finite_number(value: Any) -> float | None:
    """A number or a bool of any library as a float, or else None."""
    try:
        is_number = hasattr(value, "__float__") and not isinstance(value, str) and math.isfinite(value)
    except (TypeError, ValueError, OverflowError):  # an array, or an integer beyond the floats
        return None
    return float(value) if is_number else None


def same_reward(a: float, b: float) -> bool:
    """Whether the two differ by no more than rounding."""
    # A whole number was not rounded, however large it is.
    return a == b if a % 1 == b % 1 == 0 else math.isclose(a, b, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE)


def reaches(reward: float, least: float) -> bool:
    """Whether `reward` is at least `least`, apart from rounding."""
    return bool(reward >= least or same_reward(reward, least))
