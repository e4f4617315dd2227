import collections
import dataclasses
import datetime
import decimal
import enum
import json
from typing import Any

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent import results
from needle.agent.results import MAX_RESULT_CHARS, excerpt, jsonable


@dataclasses.dataclass
class Reading:
    value: float


class Account(pydantic.BaseModel):
    owner: Any = None
    token: str = pydantic.Field("hidden", exclude=True)


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def strict_json(value):
    return json.dumps(jsonable(value), allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"city": "Zürich", "ok": False, "n": None}, {"city": "Zürich", "ok": False, "n": None}),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        ({10, 9, "a"}, [9, 10, "a"]),
        (b"caf\xc3\xa9\xff", "café\\xff"),
        ("a\ud800", "a\\ud800"),
        (np.array([[1.5, np.nan]], np.float32), [[1.5, "NaN"]]),
        ([np.int64(1), np.bool_(True), np.float64(0.5)], [1, True, 0.5]),
        (np.array(["2024-01-01"], "datetime64[ns]"), ["2024-01-01T00:00:00.000000000"]),
        (Reading(1.0), {"value": 1.0}),
        (Account(owner={1}), {"owner": [1]}),
        (collections.namedtuple("Pair", "a b")(1, 2), {"a": 1, "b": 2}),
        ({datetime.date(2024, 1, 2): 1, (1, "é"): 2}, {"2024-01-02": 1, '[1, "é"]': 2}),
        ({1: "a", "1": "b"}, {"1": "a", "1 (2)": "b"}),
        ([enum.Enum("E", {"A": "a"}).A, decimal.Decimal("1.10")], ["a", "1.10"]),
        ([-(10**5000) * 2], ["about -2.000000e+5000"]),
        ([Unprintable(), object(), KeyError("k")], ["<Unprintable>", "<object>", "KeyError: 'k'"]),
    ],
)
def test_values(value, expected):
    assert strict_json(value) == json.dumps(expected, ensure_ascii=False).encode()


def test_cycles_are_marked_and_repeats_are_not():
    shared = [1]
    cycle = [shared, shared]
    cycle.append(cycle)
    assert jsonable(cycle) == [[1], [1], "<circular reference>"]
    account = Account()
    account.owner = account
    assert b"circular" in strict_json(account) and b"hidden" not in strict_json(account)


def test_depth_and_size_are_bounded(monkeypatch):
    monkeypatch.setattr(results, "MAX_RESULT_VALUES", 500)
    doubling = []
    for _ in range(5000):
        doubling = [doubling, doubling]
    assert b"nested too deeply" in strict_json(doubling)
    assert jsonable(range(10**12))[-1] == "[... 999999999501 more left out, 1000000000000 in total ...]"
    assert jsonable(np.arange(10_000))[-1].endswith("10000 in total ...]")


def test_generators_are_not_consumed():
    numbers = (n for n in range(3))
    assert jsonable({"numbers": numbers}) == {"numbers": "<generator>"}
    assert list(numbers) == [0, 1, 2]


LEAVES = st.none() | st.floats() | st.integers() | st.binary() | st.dates() | st.complex_numbers()


@settings(derandomize=True, deadline=None)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(LEAVES, inner), max_leaves=10))
def test_any_value_becomes_strict_json(value):
    assert json.loads(strict_json(value)) == jsonable(value)


def test_an_excerpt_keeps_both_ends_and_counts_the_rest():
    assert excerpt("x" * MAX_RESULT_CHARS) == "x" * MAX_RESULT_CHARS
    short = excerpt("A" + "x" * 5_000_000 + "Z")
    assert len(short) <= MAX_RESULT_CHARS and short[0] + short[-1] == "AZ"
    assert f"{5_000_000 - short.count('x'):,} characters left out" in short
