"""Decides whether two calls would give their function the same values.

The function's own signature decides where there is one, and otherwise the tool's schema does.
"""

import dataclasses
import json
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from datetime import datetime, time, timedelta
from enum import Enum
from inspect import Parameter
from typing import Any
from uuid import UUID

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from needle.agent.catalogue import Catalogue
from needle.agent.schema.branches import Branches, item_schema
from needle.agent.schema.json_schema import Schema
from needle.agent.schema.signature import is_record, signature_of
from needle.agent.schema.validation import argument_errors, value_errors
from needle.errors import ToolError

Arguments = dict[str, Any]

_FORMATS: dict[str, TypeAdapter[Any]] = {
    name: TypeAdapter(kind)
    for name, kind in {"date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}.items()
}


class Matcher:
    """Compares calls to one row's `tools`. With no tools, it compares them as they are written."""

    def __init__(self, tools: Iterable[Schema] = (), catalogue: Catalogue | None = None):
        self._tools, self._catalogue = tools, catalogue or Catalogue()

    def agreeing(self, name: str, a: Arguments, b: Arguments) -> set[str]:
        """The arguments of either call for which the tool `name` would receive the same value from both."""
        written = a.keys() | b.keys()
        agreed = _agreeing(written, a, b)
        tool = None if agreed == written else next((t for t in self._tools if t["name"] == name), None)
        # A call that breaks its schema is never executed, so nothing would be received.
        if tool is None or argument_errors(tool, a) or argument_errors(tool, b):
            return agreed
        first, second = (_by_schema(tool["parameters"], each) for each in (a, b))
        # A row's own tool may only share its name with a function.
        if (function := self._catalogue.functions.get(name)) and tool in self._catalogue.schemas:
            with suppress(Exception):  # the types' own validators may raise anything
                first, second = first | _by_signature(function, a), second | _by_signature(function, b)
        return agreed | _agreeing(written, first, second)

    def same_arguments(self, name: str, a: Arguments, b: Arguments) -> bool:
        return self.agreeing(name, a, b) == a.keys() | b.keys()


def same_value(a: Any, b: Any) -> bool:
    """Equality as JSON means it, in which 1 is 1.0 and true is not 1. Records compare by their fields."""
    if type(a) is not type(b) and _is_instance_of_record(a) and _is_instance_of_record(b):
        return False
    a, b = _plain(a), _plain(b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_value(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_value, a, b))
    if isinstance(a, _Unordered) and isinstance(b, _Unordered):
        return len(a.items) == len(b.items) and all(any(same_value(x, y) for y in b.items) for x in a.items)
    return isinstance(a, bool) == isinstance(b, bool) and (a == b) is True  # an array gives an array


@dataclasses.dataclass(frozen=True, eq=False)
class _Unordered:
    items: list[Any]  # no two of which are the same


def _agreeing(names: Iterable[str], a: Arguments, b: Arguments) -> set[str]:
    return {name for name in names if name in a and name in b and same_value(a[name], b[name])}


def _is_instance_of_record(value: Any) -> bool:
    return not isinstance(value, _Unordered) and is_record(type(value))


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, BaseModel):
        return dict(value)  # a model's own equality may depend on which of its fields were given
    if _is_instance_of_record(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Set):
        return _Unordered(list(value))
    if isinstance(value, tuple | deque):
        return list(value)
    return dict(value) if isinstance(value, Mapping) else value


def _by_signature(function: Callable[..., Any], arguments: Arguments) -> Arguments:
    """The value of each named parameter. What goes into `**kwargs`, as for an MCP tool, is left out."""
    signature = signature_of(function)
    values = signature.convert(arguments)
    if is_record(function):
        return _plain(values)
    named = [parameter for parameter in signature.parameters if parameter.kind is not Parameter.VAR_KEYWORD]
    return {parameter.name: values.get(parameter.name, _default(parameter)) for parameter in named}


def _default(parameter: Parameter) -> Any:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return []
    has_none = parameter.default is Parameter.empty or isinstance(parameter.default, FieldInfo)
    return None if has_none else parameter.default


def _by_schema(parameters: Schema, arguments: Arguments) -> Arguments:
    """`arguments` with defaults filled in, sets unordered and formatted strings read, at every depth."""
    branches = Branches(parameters)

    def read(value: Any, options: list[Schema]) -> Any:
        if len(options) > 1:
            options = [each for each in options if not value_errors(each, value, branches.definitions)]
        branch = options[0] if options else {}
        if isinstance(value, dict):
            declared, other = branch.get("properties", {}), branch.get("additionalProperties", True)
            defaults = {
                name: schema["default"]
                for name, schema in declared.items()
                if isinstance(schema, dict) and "default" in schema
            }
            members = (defaults | value).items()
            return {name: read(item, branches.of(declared.get(name, other))) for name, item in members}
        if isinstance(value, list):
            items = [read(item, branches.of(item_schema(branch, at))) for at, item in enumerate(value)]
            return _Unordered(items) if branch.get("uniqueItems") and "prefixItems" not in branch else items
        if isinstance(value, str) and branch.get("format") in _FORMATS:
            with suppress(ValueError):
                return _FORMATS[branch["format"]].validate_json(json.dumps(value))
        return value

    try:
        return read(arguments, branches.of_arguments())
    except (RecursionError, ToolError):  # a recursive type's default may never end
        return arguments
