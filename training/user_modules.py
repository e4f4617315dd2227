"""Finds the user's own modules that a module imports, by reading them. Nothing is imported or run."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def is_library(name: str, file: str | Path) -> bool:
    """Whether the module `name` is Needle's, Python's or an installed package's."""
    path = Path(file).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(_STANDARD_LIBRARY) or name.partition(".")[0] == "needle"


def module_files(files: dict[Path, str], imported: Iterable[str] = (), own_package: str = "") -> set[Path]:
    """`files`, the modules named `imported`, and all that these import, also inside functions.

    Each of `files` comes with its package's name. Libraries are left out, apart from `own_package`.
    """
    found: set[Path] = set()
    pending = [*files.items(), *(each for name in imported for each in _files_of(name, None, own_package))]
    while pending:
        file, package = pending.pop()
        if (file := file.resolve()) not in found:
            found.add(file)
            for name in _imports(file, package):
                pending += _files_of(name, file.parent, own_package)
    return found


def _imports(file: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # a compiled extension, or a module that will fail when it is imported
        return
    for node in ast.walk(tree):
        with suppress(ImportError):  # a relative import outside a package
            match node:
                case ast.Import(names=aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    parent = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{parent}.{alias.name}" for alias in aliases)
                case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                    if ast.unparse(function).endswith(("import_module", "__import__")):
                        yield importlib.util.resolve_name(name, package)


def _files_of(name: str, beside: Path | None, own_package: str) -> Iterator[tuple[Path, str]]:
    """The file of each package on the way to `name`, and its own if it is a module, each with its package."""
    top, *rest = name.split(".")
    spec = _top_spec(top, beside)
    while spec:
        if spec.origin and spec.has_location:
            if not Path(spec.origin).is_file() or (top != own_package and is_library(top, spec.origin)):
                return
            yield Path(spec.origin), spec.parent or ""
        if not rest or not spec.submodule_search_locations:
            return
        # Asked for by its last name, since the finder looks for a namespace package's parent in sys.modules.
        parent, folders = spec.name, list(spec.submodule_search_locations)
        if spec := _spec_in(rest.pop(0), folders):
            spec.name = f"{parent}.{spec.name}"


def _top_spec(name: str, beside: Path | None) -> ModuleSpec | None:
    if name == "__main__" or not name:
        return None
    with suppress(ImportError, ValueError):  # a module that was made by hand has no spec
        if spec := importlib.util.find_spec(name):
            return spec
    # The importing code may add its own folder to the path when it runs.
    return _spec_in(name, [str(beside)] if beside else sys.path)


def _spec_in(name: str, folders: list[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.submodule_search_locations is not None:
        spec.submodule_search_locations = [str(Path(folder, name)) for folder in folders]
    return spec
