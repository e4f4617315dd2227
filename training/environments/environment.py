"""Loads an environment: a class with `reset`, tool methods and `get_reward`, by TRL's conventions.

Needle's own optional members start with an underscore, so neither library offers them as tools.
docs/environments.md describes them.
"""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from needle.agent.catalogue import Catalogue, build_catalogue, import_file
from needle.agent.decoding.json_grammar import check_writable
from needle.agent.retrieval import Selector
from needle.agent.schema.callables import name_of
from needle.errors import DataError, ToolError

MAX_INSTANCES = 64
_REQUIRED = ("reset", "get_reward")
_FORMS = 'a class, a function that makes an instance, "file.py:Class", "module:Class" or "example:NAME"'


@dataclass(frozen=True)
class Environment:
    factory: Callable[[], Any]  # makes the instance of one episode
    name: str

    def setting(self, name: str, default: Any) -> Any:
        """The class attribute `_name`, which replaces one of the evaluation's defaults."""
        value = getattr(self.factory, f"_{name}", default)
        if value is not default and (type(value) is not int or value < 1):
            raise DataError(f"{self.name}._{name} must be a whole number above 0, not {value!r:.60}")
        return value

    @property
    def has_reference_policy(self) -> bool:
        """If the factory is not a class, this makes an instance to find out."""
        return hasattr(self.factory if inspect.isclass(self.factory) else self.factory(), "_reference_policy")

    def check_pinned(self, selector: Selector) -> None:
        """Only a class whose tools are its methods can be checked before its tasks are played."""
        if inspect.isclass(self.factory) and not hasattr(self.factory, "_task_tools"):
            schemas = _tool_schemas(self.factory)  # type: ignore[arg-type]
            selector.check_pinned(schema["name"] for schema in schemas.values())

    @property
    def reads_answers(self) -> bool:
        """Whether `get_reward` asks for the model's words, and so may depend on more than its calls."""
        owner: Any = self.factory if inspect.isclass(self.factory) else self.factory()
        return not {"answer", "messages"}.isdisjoint(inspect.signature(owner.get_reward).parameters)


def load_environment(source: Any) -> Environment:
    """The environment that `source` is or names. A class is checked here, before any model loads."""
    if isinstance(source, Environment):
        return source
    factory = _named(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
    if not callable(factory):
        hint = (
            ". Pass its class, since each episode needs a new instance" if hasattr(factory, "reset") else ""
        )
        raise DataError(f"an environment is {_FORMS}; got a {type(factory).__name__} object{hint}")
    if inspect.isclass(factory):
        _tool_schemas(factory)  # type: ignore[arg-type]
    return Environment(factory, name_of(factory))


def method_tools(instance: Any) -> Catalogue:
    """The public methods of `instance` as tools, in alphabetical order as in TRL."""
    cls: Any = type(instance)
    schemas = _tool_schemas(cls)
    functions = {schema["name"]: getattr(instance, method) for method, schema in schemas.items()}
    return Catalogue(tuple(schemas.values()), functions)


@lru_cache(maxsize=64)
def _tool_schemas(cls: type) -> dict[str, dict[str, Any]]:
    """By the name of the method, which `needle.tool(name=...)` can make differ from the tool's."""
    for name in _REQUIRED:
        if not callable(getattr(cls, name, None)):
            raise DataError(f"the environment {cls.__name__} has no {name} method")
    members = inspect.getmembers(cls, inspect.isfunction)
    names = [name for name, _ in members if name not in _REQUIRED and not name.startswith("_")]
    # A schema does not depend on the instance, so any object can stand in for it.
    methods = [inspect.getattr_static(cls, name).__get__(object(), cls) for name in names]
    try:
        schemas = build_catalogue(methods).schemas
        for schema in schemas:
            check_writable(schema)
    except ToolError as error:
        hint = "A method whose name starts with an underscore is not a tool"
        raise ToolError(f"the environment {cls.__name__}: {error}. {hint}") from error
    return dict(zip(names, schemas, strict=True))


def _named(source: str) -> Any:
    place, _, name = source.rpartition(":")
    if not place or not name or source.lower().endswith(".py"):
        raise DataError(f"an environment is {_FORMS}; got {source!r}")
    if place == "example":
        from needle.training.environments.examples import ENVIRONMENTS

        members = dict(ENVIRONMENTS)
    else:
        members = vars(_from_file(place) if place.lower().endswith(".py") else _from_module(place))
    if name not in members:
        known = [key for key, value in members.items() if inspect.isclass(value) and hasattr(value, "reset")]
        raise DataError(f"{source}: there is no {name!r} (environments there: {', '.join(known) or 'none'})")
    return members[name]


def _from_file(path: str) -> Any:
    file = Path(path).expanduser().resolve()
    try:
        file.stat()
        return import_file(file)
    except (OSError, ToolError) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _from_module(name: str) -> Any:
    if os.getcwd() not in sys.path:  # an installed command, unlike `python`, does not look there
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise DataError(f"cannot import {name}: {type(error).__name__}: {error}") from error
