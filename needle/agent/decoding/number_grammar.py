"""What the grammar needs to write a bounded number, in plain decimals and in scientific notation.

llguidance writes a bounded number only in plain decimals, but Python, and so every training target, writes
0.00001 as 1e-05.
"""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import groupby

from needle.agent.schema.branches import number_range
from needle.agent.schema.json_schema import Schema

_LARGEST_BOUND = 10**15  # llguidance holds bounds as floats, so it would round larger ones
_LARGEST_STEP = 100_000  # the time to compile `multipleOf` grows with its value
_LARGEST_BOUNDED_STEP = 250  # beside a bound, a larger one exhausts llguidance's lexer while it decodes
_MOST_MULTIPLES = 2_000  # a range with no more is written out as a choice
_LEAST_EXPONENT, _MOST_EXPONENT = -323, 307  # every mantissa gives a finite float other than 0

Bound = tuple[float, bool]  # the number, and whether it is itself excluded


def plain_number_schema(branch: Schema) -> Schema:
    """The keywords of a numeric schema that llguidance can follow exactly."""
    low, high = number_range(branch)
    schema = _bounded(branch["type"], low, high)
    step = _whole_step(branch)
    if 1 < step <= (_LARGEST_BOUNDED_STEP if len(schema) > 1 else _LARGEST_STEP):
        schema["multipleOf"] = step
    return schema


def listed_multiples(branch: Schema) -> list[int]:
    """Every valid integer, if they are few and their step is too large for `plain_number_schema`."""
    (low, excludes_low), (high, excludes_high) = number_range(branch)
    step = _whole_step(branch)
    if step <= _LARGEST_BOUNDED_STEP or low == -math.inf or high == math.inf:
        return []
    first = math.floor(low) + 1 if excludes_low else math.ceil(low)
    last = math.ceil(high) - 1 if excludes_high else math.floor(high)
    return [*range(first + -first % step, last + 1, step)] if last - first < _MOST_MULTIPLES * step else []


def _whole_step(branch: Schema) -> int:
    """The distance between valid integers. It is 1 for other numbers, whose step the grammar leaves alone."""
    return Fraction(str(branch.get("multipleOf", 1))).numerator if branch["type"] == "integer" else 1


def scientific_forms(branch: Schema) -> Iterator[tuple[Schema, str]]:
    """Pairs of a mantissa's schema and a pattern for its exponent, which give the numbers in range."""
    if branch["type"] != "number" or len(plain_number_schema(branch)) == 1:
        return  # llguidance allows an exponent where there is no bound
    low, high = number_range(branch)
    for sign, (least, most) in (1, (low, high)), (-1, (_negated(high), _negated(low))):
        for mantissas, exponents in _decades(least, most):
            start, end = mantissas if sign > 0 else map(_negated, reversed(mantissas))
            yield _bounded("number", start, end), _exponent_pattern(exponents)


def _decades(least: Bound, most: Bound) -> Iterator[tuple[tuple[Bound, Bound], range]]:
    """The positive numbers between two bounds, as ranges of mantissas with their ranges of exponents."""
    if most[0] <= 0:
        return
    one, ten = (1.0, False), (10.0, True)
    start, first = _split(least) if least[0] > 0 else (one, _LEAST_EXPONENT)
    end, last = _split(most) if most[0] < math.inf else (ten, _MOST_EXPONENT)
    if first == last:
        parts = [((start, end), range(first, last + 1))]
    else:
        parts = [
            ((start, ten), range(first, first + 1)),
            ((one, ten), range(first + 1, last)),
            ((one, end), range(last, last + 1)),
        ]
    for (low, high), exponents in parts:
        exponents = range(max(exponents.start, _LEAST_EXPONENT), min(exponents.stop, _MOST_EXPONENT + 2))
        if exponents and (low[0] < high[0] or not (low[1] or high[1])):
            yield (low, high), exponents


def _split(bound: Bound) -> tuple[Bound, int]:
    number = Decimal(str(bound[0]))
    return (float(number.scaleb(-number.adjusted())), bound[1]), number.adjusted()


def _negated(bound: Bound) -> Bound:
    return -bound[0], bound[1]


def _bounded(kind: str, low: Bound, high: Bound) -> Schema:
    schema: Schema = {"type": kind}
    keywords = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")
    for (number, is_excluded), (inclusive, exclusive) in zip((low, high), keywords, strict=True):
        if abs(number) <= _LARGEST_BOUND:
            schema[exclusive if is_excluded else inclusive] = number
    return schema


def _exponent_pattern(exponents: range) -> str:
    options = []
    for (is_negative, tens), group in groupby(
        exponents, lambda exponent: (exponent < 0, abs(exponent) // 10)
    ):
        units = "".join(str(abs(exponent) % 10) for exponent in group)
        options.append(f"{'-' if is_negative else '[+]?'}{tens or '0?'}[{units}]")
    return f"[eE]({'|'.join(options)})"
