"""Anything with named fields keeps its names and its values."""

import sqlite3
import time
import types
import uuid
from collections import UserDict

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from needle.agent import results
from needle.agent.execution import Executor
from needle.agent.results import jsonable

COLUMNS = {"orchard": ["East", "West", "East", "Hill"], "crates": [4, 7, 5, 1]}
RECORDS = [{"orchard": name, "crates": crates} for name, crates in zip(*COLUMNS.values(), strict=True)]
FRAME = pd.DataFrame(COLUMNS)
WIDE = {f"column_{number}": "x" * 80 for number in range(12)}


class Plain:
    def __init__(self, **fields):
        vars(self).update(fields)


class Terse(Plain):
    def __repr__(self):
        return "<Terse>"


class Masked(Plain):
    def __repr__(self):
        return "Masked(***)"


class Worded(Plain):
    def __str__(self):
        return "in words"


class Slotted:
    __slots__ = ("_cache", "crates", "unset")

    def __init__(self):
        self.crates, self._cache = 4, 0


class Guarded:
    @property
    def crates(self):
        return 4


@attrs.define
class Picked:
    crates: int
    note: str = attrs.field(default="private", repr=False)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (FRAME.groupby("orchard")["crates"].sum(), {"East": 9, "Hill": 1, "West": 7}),
        (
            FRAME.groupby("orchard").sum(),
            [{"orchard": name, "crates": n} for name, n in (("East", 9), ("Hill", 1), ("West", 7))],
        ),
        (FRAME.groupby(["orchard", "crates"]).size()[:1], {'["East", 4]': 1}),
        (FRAME.set_index(["orchard", "crates"]).assign(ripe=True)[:1], [RECORDS[0] | {"ripe": True}]),
        (pd.Series([5, 6], pd.Index([0, 1], name="hour")), {"0": 5, "1": 6}),
        (pd.Series([5, 6], ["a", "a"]), {"a": 5, "a (2)": 6}),
        (pd.Series([5], pd.to_datetime(["2025-01-02"])), {"2025-01-02T00:00:00": 5}),
        (FRAME["crates"], [4, 7, 5, 1]),
        (FRAME.columns, ["orchard", "crates"]),
        (FRAME, RECORDS),
        (FRAME.loc[1], RECORDS[1]),
        (FRAME[FRAME.crates > 5], [{"index": 1, **RECORDS[1]}]),
        (FRAME[FRAME.crates > 50], []),
        (pd.DataFrame([WIDE]), [WIDE]),
        (pd.DataFrame({"keys": [1], "dtype": [2.5]}), [{"keys": 1, "dtype": 2.5}]),
        (pa.table(COLUMNS), RECORDS),
        (pa.table(COLUMNS)["crates"], [4, 7, 5, 1]),
        ([pa.scalar(3), pa.scalar(RECORDS[0])], [3, RECORDS[0]]),
        (FRAME.to_records(index=False), RECORDS),
        (np.array([(1, 2.5)], [("id", "i4"), ("kg", "f8")])[0], {"id": 1, "kg": 2.5}),
        ([Picked(4), Slotted(), Guarded(), Plain(crates=4, _cache=0), Terse(crates=4)], [{"crates": 4}] * 5),
        (types.SimpleNamespace(tree=types.SimpleNamespace(id=1)), {"tree": {"id": 1}}),
        ([Worded(crates=4), uuid.UUID(int=0)], ["in words", str(uuid.UUID(int=0))]),
        (1j, "1j"),
        ({"b": 1, "a": 2}.keys(), ["b", "a"]),
    ],
)
def test_names_and_values_are_kept(value, expected):
    assert jsonable(value) == expected


def test_an_object_does_not_give_its_secrets_away():
    user = Plain(name="Ada", password_hash="x1", headers={"Authorization": "Bearer x2"})
    assert jsonable(user) == {"name": "Ada", "password_hash": "***", "headers": {"Authorization": "***"}}
    assert jsonable(Terse(url="/?appid=x3", headers=UserDict(), raw=np.zeros(1))) == "<Terse>"
    assert jsonable(Masked(value="x4")) == "Masked(***)"
    assert jsonable({"token": "chosen"}) == {"token": "chosen"}


def test_pythons_own_named_tuples_keep_their_names():
    assert jsonable(time.gmtime(0))["tm_year"] == 1970


def test_database_rows_keep_their_columns():
    database = sqlite3.connect(":memory:")
    executor = Executor({"read": lambda: database.execute("select 1 as id, 'East' as orchard")})
    assert executor.execute({"name": "read"}).result == [{"id": 1, "orchard": "East"}]
    database.row_factory = sqlite3.Row
    assert jsonable(database.execute("select 1 as id, 2 as id").fetchall()) == [{"id": 1, "id (2)": 2}]
    database.close()


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_a_huge_table_is_read_only_in_part_and_says_its_total(table, monkeypatch):
    monkeypatch.setattr(results, "MAX_RESULT_VALUES", 30)
    *rows, note = jsonable(table({"id": range(5000)}))
    assert rows == [{"id": number} for number in range(10)]
    assert note == "[... 4990 more left out, 5000 in total ...]"
