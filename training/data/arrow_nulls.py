"""Remove the nulls that Arrow adds to tool schemas.

Arrow gives every object in a column the same keys, and fills in null where an object had no value.
"""

from typing import Any

Schema = dict[str, Any]

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LITERALS = ("default", "const", "enum", "examples")


def unpadded_tools(tools: list[Any]) -> list[Any]:
    """The tools without null keys. A null `default` may be meant, so it stays if no other keyword is null."""
    tools = list(map(_without_null_fields, tools))
    if _without_nulls(tools, keep_defaults=True) == tools:
        return tools
    return _without_nulls(tools, keep_defaults=False)


def _without_null_fields(tool: Any) -> Any:
    """Clients write nulls such as `"strict": null` beside a schema, so those are no sign of Arrow."""
    if not isinstance(tool, dict):
        return tool
    fields = {key: value for key, value in tool.items() if value is not None}
    return fields | ({"function": _without_null_fields(fields["function"])} if "function" in fields else {})


def _without_nulls(node: Any, keep_defaults: bool) -> Any:
    if isinstance(node, list):
        return [_without_nulls(item, keep_defaults) for item in node]
    if not isinstance(node, dict):
        return node
    kept: Schema = {}
    for key, value in node.items():
        if value is None:
            if (key == "default" and keep_defaults) or (key == "const" and _means_only_null(node)):
                kept[key] = None
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            named = {name: schema for name, schema in value.items() if schema is not None}
            kept[key] = {name: _without_nulls(schema, keep_defaults) for name, schema in named.items()}
        else:
            kept[key] = value if key in _LITERALS else _without_nulls(value, keep_defaults)
    if kept.get("type") == "integer" and not keep_defaults:
        return {key: _as_integers(value) for key, value in kept.items()}
    return kept


def _as_integers(value: Any) -> Any:
    """Arrow turns an integer's bounds and default into floats if another tool has floats in their place."""
    if isinstance(value, list):
        return list(map(_as_integers, value))
    is_exact = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_exact else value


def _means_only_null(schema: Schema) -> bool:
    return schema.get("type") == "null" or schema.keys() <= {"const", "description", "title"}
