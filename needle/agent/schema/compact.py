"""Rewriting pydantic's JSON Schema into the short, flat form that a small model reads best."""

import copy
import json
from typing import Any

from needle.agent.schema.json_schema import DEFINITION, is_recursive, referred_to, walk
from needle.errors import ToolError

_MAX_INLINED = 5_000
_NULL = {"type": "null"}
_KEY_ORDER = ("type", "description", "enum", "items", "properties", "required")
# pydantic leaves these under their Python names where the type is not one plain number.
_BOUNDS = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}


def compact(schema: dict[str, Any]) -> dict[str, Any]:
    """Edit `schema` so that it has no titles, no `$ref` but recursive ones, and no null for "omitted"."""
    definitions = schema.pop("$defs", {})
    targets = {name: referred_to(body) for name, body in definitions.items()}
    recursive = {name: body for name, body in definitions.items() if is_recursive(name, targets)}
    if "$ref" in schema:
        _inline(schema, definitions)
    if recursive:
        schema["$defs"] = copy.deepcopy(recursive)
    inlined = 0
    for node in walk(schema):
        _drop_null_default(node)
        while "$ref" in node and _target(node) in definitions.keys() - recursive.keys():
            _inline(node, definitions)
            inlined += 1
        if inlined > _MAX_INLINED:
            raise ToolError(f"its types nest more than {_MAX_INLINED:,} other types")
        _tidy(node)
    return schema


def _target(node: dict[str, Any]) -> str:
    return node["$ref"].removeprefix(DEFINITION)


def _inline(node: dict[str, Any], definitions: dict[str, Any]) -> None:
    body = copy.deepcopy(definitions[_target(node)])
    del node["$ref"]
    node.update(body | node)


def _drop_null_default(node: dict[str, Any]) -> None:
    """Omitting the argument already means None, so the model does not need null as well."""
    if node.get("default", ...) is not None:
        return
    del node["default"]
    if _NULL in node.get("anyOf", ()):
        node["anyOf"].remove(_NULL)
        if len(node["anyOf"]) == 1:
            node.update(node.pop("anyOf")[0] | node)


def _tidy(node: dict[str, Any]) -> None:
    node.pop("title", None)
    if node.pop("discriminator", None) and "oneOf" in node:  # its mapping names the inlined definitions
        node["anyOf"] = node.pop("oneOf")
    for name in filter(node.__contains__, _BOUNDS):
        bound = node.pop(name)
        if isinstance(bound, int | float):
            if node.get("type", "number") not in ("integer", "number"):
                raise ToolError(f"{name}= bounds a number, not a value of type {node['type']}")
            node[_BOUNDS[name]] = bound
    try:
        json.dumps(node.get("default"), allow_nan=False)
    except ValueError:
        del node["default"]
    for keyword in [*filter(node.__contains__, _KEY_ORDER), *(key for key in node if key not in _KEY_ORDER)]:
        node[keyword] = node.pop(keyword)
