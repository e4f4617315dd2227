"""Imports the code that an option names, as in "file.py:name" or "package.module:name"."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from needle.agent.catalogue import import_file
from needle.errors import DataError, ToolError


def load_function(source: Any, kind: str) -> Callable[..., Any]:
    """The function that `source` is or names. `kind` says what it is for, such as "metric"."""
    if callable(source):
        return source
    place, _, name = os.fspath(source).rpartition(":") if isinstance(source, str | os.PathLike) else 3 * [""]
    if not place or not name.isidentifier():
        raise DataError(f'a {kind} is a function, "file.py:name" or "module:name"; got {source!r:.80}')
    if not callable(function := getattr(import_place(place), name, None)):
        raise DataError(f"{place} has no function {name!r}")
    return function


def import_place(place: str) -> ModuleType:
    """Runs the Python file `place`, or imports the module of that name."""
    if place.lower().endswith(".py"):
        file = Path(place).expanduser().resolve()
        try:
            file.stat()
            return import_file(file)
        except (OSError, ToolError) as error:
            raise DataError(f"{place}: {getattr(error, 'strerror', None) or error}") from error
    if os.getcwd() not in sys.path:  # an installed command, unlike `python`, does not look there
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise DataError(f"cannot import {place}: {type(error).__name__}: {error}") from error
