"""Finds the methods of an environment that are its tools."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import MethodType
from typing import Any, Self

from needle.agent.catalogue import Catalogue, build_catalogue
from needle.agent.decoding.json_grammar import check_writable
from needle.agent.tools import declared_schema
from needle.errors import DataError, ToolError

REQUIRED = ("reset", "get_reward")  # of an environment that plays tasks
_CALLED_BY_NEEDLE = (*REQUIRED, "close")

_Method = tuple[str, Callable[..., Any], bool]  # its attribute's name, its function, and whether it is bound


def method_tools(instance: Any, factory: Any = None, required: Sequence[str] = REQUIRED) -> Catalogue:
    """The public methods of `instance` as tools, in alphabetical order as in TRL. `factory` is not one."""
    _check_required(instance, type(instance), required)
    members = getattr(instance, "__dict__", {}).items()
    bound = {name: (value.__func__, True) for name, value in members if inspect.ismethod(value)}
    methods = _public(_class_methods(type(instance)) | bound, factory)
    schemas = _schemas(type(instance).__name__, methods)
    pairs = zip(schemas, methods, strict=True)
    return Catalogue(schemas, {schema["name"]: getattr(instance, name) for schema, (name, *_) in pairs})


def check_class(cls: type, required: Sequence[str] = REQUIRED) -> None:
    """Raises an error for what `method_tools` would refuse, as far as that is known without an instance."""
    _check_required(cls, cls, required)
    _schemas(cls.__name__, _public(_class_methods(cls)))


def _check_required(owner: Any, cls: type, required: Sequence[str]) -> None:
    for name in required:
        if not callable(getattr(owner, name, None)):
            raise DataError(f"the environment {cls.__name__} has no {name} method")


def _class_methods(cls: type) -> dict[str, tuple[Any, bool]]:
    methods: dict[str, tuple[Any, bool]] = {}
    for name, value in inspect.getmembers(cls, inspect.isroutine):
        if inspect.isfunction(inspect.unwrap(value)) and not inspect.ismethod(value):
            methods[name] = value, not isinstance(inspect.getattr_static(cls, name), staticmethod)
        elif inspect.ismethod(value) and not _is_constructor(value, cls):
            methods[name] = value.__func__, True
    return methods


def _is_constructor(method: Any, cls: type) -> bool:
    returned = getattr(method, "__annotations__", {}).get("return")
    names = {"Self", "typing.Self", *(each.__name__ for each in cls.__mro__[:-1])}
    return returned is Self or (isinstance(returned, str) and returned.strip("'\"") in names)


def _public(methods: dict[str, tuple[Any, bool]], factory: Any = None) -> tuple[_Method, ...]:
    return tuple(
        (name, function, is_bound)
        for name, (function, is_bound) in sorted(methods.items())
        if not name.startswith("_")
        and name not in _CALLED_BY_NEEDLE
        and function is not getattr(factory, "__func__", factory)
    )


@lru_cache(maxsize=64)
def _schemas(environment: str, methods: tuple[_Method, ...]) -> tuple[dict[str, Any], ...]:
    schemas: list[dict[str, Any]] = []
    try:
        for name, function, is_bound in methods:
            # A schema does not depend on the instance, so any object can stand in for it.
            method = MethodType(function, object()) if is_bound else function
            schemas += build_catalogue([method] if declared_schema(method) else {name: method}).schemas
            check_writable(schemas[-1])
        build_catalogue(schemas)  # `needle.tool(name=...)` can give two of them one name
    except ToolError as error:
        hint = "A method whose name starts with an underscore is not a tool"
        raise ToolError(f"the environment {environment}: {error}. {hint}") from error
    return tuple(schemas)
