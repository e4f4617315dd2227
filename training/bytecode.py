"""Reads what a function refers to from its bytecode, since code that was typed at a prompt has no source."""

import dis
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import CodeType

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_CHANGING_METHODS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault"}
_CHANGING_METHODS |= {"appendleft", "popitem", "popleft", "put", "sort", "update"}


@dataclass
class References:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    # What is written to, as in `log.append(x)` or `Desk.made += 1`. An attribute's name begins with a dot.
    changed: set[str] = field(default_factory=set)


def references(code: CodeType) -> References:
    """Those of `code`, and of each function, class and comprehension inside it."""
    found = References()
    for instructions in _instructions(code):
        found.globals |= _names(instructions, _GLOBAL)
        found.attributes |= _names(instructions, _ATTRIBUTE)
        for members, instruction in pairwise(instructions):
            if instruction.opname == "IMPORT_NAME":
                found.imports |= {f"{instruction.argval}.{member}" for member in members.argval or ["*"]}
        expressions: dict[object, list[dis.Instruction]] = {}
        for each in instructions:  # the parts of one expression all start at the same place
            expressions.setdefault(each.positions and each.positions[::2], []).append(each)
        for parts in filter(_is_a_change, expressions.values()):
            found.changed |= _names(parts, _GLOBAL) | {f".{name}" for name in _names(parts, _ATTRIBUTE)}
    return found


def _instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    yield [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _names(instructions: list[dis.Instruction], kinds: tuple[str, ...]) -> set[str]:
    return {each.argval for each in instructions if each.opname in kinds}


def _is_a_change(parts: list[dis.Instruction]) -> bool:
    """`self.size = 3` is not one, because it leaves the class's own `size` as it was."""
    kinds, attributes = {part.opname for part in parts}, _names(parts, _ATTRIBUTE)
    if "STORE_ATTR" in kinds:
        return bool(_names(parts, _GLOBAL)) or len(attributes) > 1 or any(p.argval == "cls" for p in parts)
    return bool(kinds & {"STORE_GLOBAL", "STORE_SUBSCR"} or attributes & _CHANGING_METHODS)
