"""Finds the named fields of a row and the rows of a table, without importing the library that made them.

Methods are looked up on the type, because a table or a proxy may answer to any attribute's name.
"""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

from pydantic import BaseModel

_Fields = Iterable[tuple[Any, Any]]
_VALUE_MODULES = ("builtins", "collections", "datetime", "decimal", "uuid")
_BATCH_ROWS = 1_000


@dataclasses.dataclass(frozen=True)
class Row:
    """Unlike a dict, it keeps two columns that have one name, as a join may give."""

    names: Sequence[Any]
    values: Iterable[Any]


def declared_fields(value: Any) -> _Fields | None:
    """The names and values of something whose type says that it has named fields."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, Row):
        return zip(value.names, value.values, strict=True)
    if isinstance(value, BaseModel):
        return _model_fields(value)
    if dataclasses.is_dataclass(kind):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(kind))
    if hasattr(kind, "_asdict") and hasattr(kind, "_fields"):  # a named tuple, or SQLAlchemy's Row
        return zip(value._fields, value, strict=True)
    if hasattr(kind, "n_sequence_fields"):  # Python's own named tuples, such as that of os.stat
        return _public(value, _slots(kind)).items()
    if hasattr(kind, "dtype") and getattr(value.dtype, "names", None) and not value.ndim:
        return ((name, value[name]) for name in value.dtype.names)
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and not hasattr(kind, "itertuples"):
        if hasattr(kind, "items"):  # such as a pandas Series
            return None if hasattr(kind, "iloc") and _only_counts(value.index) else value.items()
        keys = value.keys()
        is_positional = isinstance(value, Sequence)  # such as sqlite3.Row
        return zip(keys, value, strict=True) if is_positional else ((key, value[key]) for key in keys)
    return None


def table_rows(value: Any) -> Iterator[Any] | None:
    """The rows of a pandas, polars or Arrow table. They are converted only as they are read."""
    kind = type(value)
    if hasattr(kind, "itertuples"):
        return _pandas_rows(value)
    if hasattr(kind, "iter_rows") and hasattr(kind, "to_dicts"):
        return value.iter_rows(named=True)
    if hasattr(kind, "to_pylist"):
        starts = range(0, len(value), _BATCH_ROWS)
        return (row for start in starts for row in value.slice(start, _BATCH_ROWS).to_pylist())
    return None


def with_column_names(items: Iterator[Any]) -> Iterator[Any]:
    """A database's cursor has the names that its plain tuples lack."""
    if not (hasattr(type(items), "fetchone") and (columns := getattr(items, "description", None))):
        return items
    names = [column[0] for column in columns]
    is_distinct = len(set(names)) == len(names)
    return (
        dict(zip(names, row, strict=True)) if type(row) is tuple and is_distinct else row for row in items
    )


def attributes(value: Any) -> dict[str, Any]:
    """The public attributes of any other object. There are none if its own text describes it better."""
    kind = type(value)
    if hasattr(kind, "__attrs_attrs__"):
        return _public(value, (field.name for field in kind.__attrs_attrs__ if field.repr))
    names = [*getattr(value, "__dict__", ()), *(_slots(kind) if hasattr(kind, "__slots__") else ())]
    if hasattr(kind, "__mapper__"):  # after a commit, SQLAlchemy loads each column when it is next read
        return _public(value, [*kind.__mapper__.column_attrs.keys(), *names])
    if hasattr(kind, "_meta") and "_state" in names:  # a Django model, which always has a __str__
        return _public(value, names)
    if kind.__str__ is not object.__str__ or callable(value):
        return {}
    found = _public(value, names)
    if kind.__repr__ is object.__repr__:
        properties = inspect.getmembers_static(kind, lambda member: isinstance(member, property))
        return found or _public(value, (name for name, _ in properties))
    # A row holds values. An object such as an HTTP response holds machinery, with the request's secrets.
    is_row = all(isinstance(v, (Enum, kind)) or type(v).__module__ in _VALUE_MODULES for v in found.values())
    return found if is_row and "***" not in repr(value) else {}


def _slots(kind: type) -> list[str]:
    return [name for name, _ in inspect.getmembers_static(kind, inspect.ismemberdescriptor)]


def _public(value: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names if name[:1] != "_" and hasattr(value, name)}


def _model_fields(model: BaseModel) -> _Fields:
    declared = type(model).model_fields
    return ((name, value) for name, value in model if name not in declared or not declared[name].exclude)


def _pandas_rows(frame: Any) -> Iterator[Row]:
    if _only_counts(frame.index):
        return (Row(frame.columns, row) for row in frame.itertuples(index=False, name=None))
    labels = ["index" if name is None else name for name in frame.index.names]
    names = [*labels, *frame.columns]
    rows = frame.itertuples(name=None)
    return (Row(names, (*row[0], *row[1:]) if len(labels) > 1 else row) for row in rows)


def _only_counts(index: Any) -> bool:
    """Whether a pandas index is the unnamed 0, 1, 2 and so on, which a list's positions also give."""
    is_numbered = index.names == [None] and index.dtype.kind == "i"
    return is_numbered and all(label == place for place, label in enumerate(index))
