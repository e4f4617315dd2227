"""A digest of the user's code, so that one run never holds the results of two versions of it.

Code in a module counts as its whole file, with the user's modules that it imports. A notebook or a main
script holds much else, so there only the functions, classes and values that the code refers to count.
"""

import functools
import hashlib
import inspect
import json
import os
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pydantic import BaseModel

from needle.agent.catalogue import Catalogue
from needle.agent.results import jsonable
from needle.training.bytecode import references
from needle.training.user_modules import is_library, module_files

_MAX_DEPTH = 30  # of nested values

# Episodes may change the values that code holds, so each counts as it was first seen. The key has an id, and
# the entry keeps the object, so that the id is not used again.
_first_seen: dict[tuple[int, bool], tuple[Any, str, list[Any]]] = {}
# A module that is edited after its import still runs its old text, until a reload gives it a new spec.
_imported_texts: dict[Path, tuple[Any, str]] = {}


def code_identity(*roots: Any, own_package: str = "") -> str:
    """A SHA-256 in hex of `roots`, which are callables, modules or the paths of Python files.

    It depends on neither the folder nor the process. Installed libraries count only by their names, apart
    from `own_package`.
    """
    walk = _Walk(own_package)
    described = [walk.as_first_seen(root) for root in roots if not isinstance(root, Path)]
    walk.files |= {root: "" for root in roots if isinstance(root, Path)}
    described += walk.definitions()
    files = module_files(walk.files, walk.imported, own_package)
    return _digest([described, sorted(_file_digests(files))])


def tools_identity(tools: Any, catalogue: Catalogue) -> str:
    """Functions from a file count as that file, because running it again makes them anew."""
    entries = tools if isinstance(tools, list | tuple) else [tools]
    paths = [os.fspath(entry) for entry in entries if isinstance(entry, str | os.PathLike)]
    if files := [Path(path) for path in paths if path.lower().endswith(".py")]:
        return code_identity(*files, *filter(callable, entries))
    return code_identity(*catalogue.functions.values())


class _Walk:
    def __init__(self, own_package: str):
        self.files: dict[Path, str] = {}
        self.imported: list[str] = []
        self._own_package = own_package
        self._reached: list[Any] = []  # the functions, classes and modules that values have referred to
        self._variables: list[tuple[str, str, Any]] = []  # a notebook's globals and class attributes
        self._changed: set[str] = set()  # the names of those that its code changes as it runs

    def definitions(self) -> list[str]:
        """A digest of each definition that the values so far lead to."""
        seen: dict[int, Any] = {}
        described: list[str] = []
        while self._reached or self._variables:
            if not self._reached:  # code goes first, to show which variables it changes as it runs
                self._variables.sort(key=lambda variable: _is_code(variable[2]))
                owner, name, value = self._variables.pop()
                if name not in self._changed or not isinstance(value, int | float | str | tuple | None):
                    shown = self.as_first_seen(value) if name in self._changed else self.value(value)
                    described.append(_digest([owner, name, shown]))
            elif id(item := self._reached.pop()) not in seen:
                seen[id(item)] = item
                if isinstance(item, ModuleType):
                    self._is_in_file(vars(item))
                elif isinstance(item, type):
                    described += self._class(item)
                else:
                    described += self._function(item)
        return sorted(set(described))

    def value(self, value: Any, within: tuple[int, ...] = ()) -> Any:
        """`value` as JSON, with a name in the place of each definition, which is noted for later."""
        if type(value) in (type(None), bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) in within or len(within) > _MAX_DEPTH:
            return "..."
        inner = functools.partial(self.value, within=(*within, id(value)))
        if isinstance(value, FunctionType | type | ModuleType):
            self._reached.append(value)
            return getattr(value, "__qualname__", "module")
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, value.co_varnames, inner(value.co_consts)]
        if inspect.ismethod(value):
            owner = value.__self__
            return inner(
                (value.__func__, owner if isinstance(owner, type) else (type(owner), _functions_held(owner)))
            )
        if isinstance(value, functools.partial | functools.partialmethod):
            return [inner(value.func), self.as_first_seen(value.keywords, (value.args, value.keywords))]
        if isinstance(value, property | functools.cached_property):
            return inner([getattr(value, name, None) for name in ("fget", "fset", "func")])
        if isinstance(value, dict):
            return sorted(json.dumps(inner(item)) for item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(inner(item)) for item in value)
        if isinstance(value, list | tuple):
            return [inner(item) for item in value]
        if _is_code(value) and (wrapped := getattr(value, "__wrapped__", None)):
            return inner((type(value), wrapped))
        if not self._is_library_class(type(value)):
            slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
            return inner((type(value), slots, getattr(value, "__dict__", None)))
        if callable(value):
            return [getattr(value, "__name__", type(value).__name__), inner(_functions_held(value))]
        # A date or an array is a value. A lock or a client, which equals only itself, is not.
        is_value = isinstance(value, Enum) or type(value).__eq__ is not object.__eq__
        return jsonable(value) if is_value else type(value).__name__

    def as_first_seen(self, holder: Any, held: Any = None) -> str:
        if (key := (id(holder), held is None)) not in _first_seen:
            _first_seen[key] = holder, "", []  # in case it holds itself
            walk = _Walk(self._own_package)
            digest = _digest(walk.value(holder if held is None else held))
            _first_seen[key] = holder, digest, walk._reached
        _, digest, reached = _first_seen[key]
        self._reached += reached
        return digest

    def _class(self, cls: type) -> Iterator[str]:
        if self._is_library_class(cls):
            return
        members = {name: value for name, value in vars(cls).items() if _is_code(value)}
        data = {name: value for name, value in vars(cls).items() if not (name in members or name[:2] == "__")}
        if issubclass(cls, BaseModel):  # which takes the defaults out of the class
            data |= {name: field.default for name, field in cls.model_fields.items()}
        described = [cls.__qualname__, self.value((cls.__bases__, members))]
        if not self._is_in_file(getattr(sys.modules.get(cls.__module__), "__dict__", {})):
            self._variables += [(cls.__qualname__, f".{name}", value) for name, value in data.items()]
        elif "<locals>" in cls.__qualname__:  # its attributes may come from a function's arguments
            described.append(self.as_first_seen(cls, data))
        yield _digest(described)

    def _function(self, function: FunctionType) -> Iterator[str]:
        code, namespace = function.__code__, function.__globals__
        held = [*_closure(function), getattr(function, "__wrapped__", None)]
        if self._is_library(namespace):
            # A decorator or an adapter holds the user's function.
            self.value(
                [each for value in held for each in ([value] if _is_code(value) else _functions_held(value))]
            )
            return
        held += [function.__defaults__, function.__kwdefaults__]
        described: list[Any] = [function.__qualname__]
        is_in_file = self._is_in_file(namespace)
        if is_in_file and "<" not in function.__qualname__:
            self.value([value for value in held if _is_code(value)])
            return
        described.append(self.as_first_seen(function, held))
        # Bytecode differs between versions of Python, so it is used only where a name is not enough.
        described.append(
            code.co_firstlineno if is_in_file and code.co_name != "<lambda>" else self.value(code)
        )
        if not is_in_file:
            described.append(self.value(function.__annotations__))
            used = references(code)
            self._changed |= used.changed
            self.imported += used.imports
            for name in sorted(used.globals & namespace.keys()):
                self._variables.append(("", name, namespace[name]))
                self._reached += _submodules(namespace[name], used.attributes)
        yield _digest(described)

    def _is_in_file(self, namespace: Mapping[str, Any]) -> bool:
        """Whether these are the globals of one of the user's modules, whose file is then noted."""
        file = namespace.get("__file__")
        if not file or namespace.get("__name__") == "__main__" or self._is_library(namespace):
            return False
        if Path(file) not in self.files and Path(file).is_file():
            self.files[Path(file)] = namespace.get("__package__") or ""
            # This finds the modules that were imported by a path or a computed name.
            # A package also holds each of its modules that anyone has imported, and those do not count.
            self._reached += [
                value
                for name, value in namespace.items()
                if isinstance(value, ModuleType) and value.__name__ != f"{namespace['__name__']}.{name}"
            ]
        return Path(file) in self.files

    def _is_library(self, namespace: Mapping[str, Any]) -> bool:
        name, file = namespace.get("__name__") or "", namespace.get("__file__")
        if name == "__main__" or (file and name.partition(".")[0] == self._own_package):
            return False
        return is_library(name, file) if file else name in sys.builtin_module_names

    def _is_library_class(self, cls: type) -> bool:
        # A class that `exec` or `type` made may claim a library's module, but its methods show whose it is.
        namespaces = [value.__globals__ for value in vars(cls).values() if inspect.isfunction(value)]
        if cls.__module__ in ("builtins", "abc", "types") and namespaces:
            return all(map(self._is_library, namespaces))
        return self._is_library(getattr(sys.modules.get(cls.__module__), "__dict__", {}))


def _is_code(value: Any) -> bool:
    descriptors = classmethod | property | functools.cached_property | functools.partialmethod
    return callable(value) or isinstance(value, descriptors | ModuleType)


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable has no value yet
            yield None


def _functions_held(value: Any) -> list[Any]:
    """Another library's tool object holds the user's function, for example."""
    return [each for each in getattr(value, "__dict__", {}).values() if inspect.isfunction(each)]


def _submodules(value: Any, attributes: set[str]) -> Iterator[ModuleType]:
    """If `value` is a package, its modules that `attributes` can reach, as in `shop.rules.mark`."""
    for name in sorted(attributes) if isinstance(value, ModuleType) else ():
        if module := sys.modules.get(f"{value.__name__}.{name}"):
            yield from (module, *_submodules(module, attributes))


def _file_digests(files: set[Path]) -> Iterator[str]:
    namespaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    names = {file.name for file in files}
    specs = {
        Path(file).resolve(): namespace.get("__spec__")
        for namespace in namespaces
        if isinstance(file := namespace.get("__file__"), str) and Path(file).name in names
    }
    for file in files:
        digest = hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        yield digest
        if spec := specs.get(file):
            if _imported_texts.get(file, (None,))[0] is not spec:
                _imported_texts[file] = spec, digest
            if (running := _imported_texts[file][1]) != digest:
                yield running


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
