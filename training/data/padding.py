"""Undo what Arrow does to rows: it gives every object the keys of all its siblings, as nulls."""

from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

Schema = dict[str, Any]

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LITERALS = ("default", "const", "enum", "examples")


def unpadded_tools(tools: list[Any]) -> list[Any]:
    """Tool schemas without null keys. A `"default": null` goes only if other keys show padding too."""
    if _without_nulls(tools, keep_defaults=True) == tools:
        return tools
    return _without_nulls(tools, keep_defaults=False)


def _without_nulls(node: Any, keep_defaults: bool) -> Any:
    if isinstance(node, list):
        return [_without_nulls(item, keep_defaults) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {}
    for key, value in node.items():
        if value is None:
            if (key == "default" and keep_defaults) or (key in _LITERALS[:2] and _is_meant_null(node, key)):
                kept[key] = None
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            named = {name: schema for name, schema in value.items() if schema is not None}
            kept[key] = {name: _without_nulls(schema, keep_defaults) for name, schema in named.items()}
        else:
            kept[key] = value if key in _LITERALS else _without_nulls(value, keep_defaults)
    return kept


def _is_meant_null(schema: Schema, keyword: str) -> bool:
    if keyword == "const":
        return schema.get("type") == "null" or schema.keys() <= {"const", "description", "title"}
    branches = schema.get("anyOf") if isinstance(schema.get("anyOf"), list) else [schema]
    return any(isinstance(branch, dict) and "null" in _types(branch) for branch in branches or ())


def _types(schema: Schema) -> list[Any]:
    declared = schema.get("type")
    return declared if isinstance(declared, list) else [declared]


class ArgumentTidier:
    """Writes a call's arguments as the decoder would: in schema order, without padding, at every depth.

    A required null always stays. With `verbatim`, for arguments stored as a string that Arrow cannot have
    padded, so does an optional null that the schema accepts.
    """

    def __init__(self, parameters: Schema, verbatim: bool) -> None:
        self._root = parameters
        self._verbatim = verbatim

    def tidy(self, value: Any, schema: Any) -> Any:
        schema = self._flattened(schema)
        branches = schema.get("anyOf") or schema.get("oneOf")
        if branches and "properties" not in schema:
            return self._tidy_union(value, branches)
        if isinstance(value, dict):
            return self._tidy_object(value, schema)
        if isinstance(value, list):
            leading = schema.get("prefixItems", [])
            schemas = leading + [schema.get("items")] * (len(value) - len(leading))
            return [self.tidy(item, item_schema) for item, item_schema in zip(value, schemas, strict=False)]
        if isinstance(value, float) and value.is_integer() and "integer" in _types(schema):
            return int(value)  # Arrow widens a column that also holds another tool's floats
        return value

    def _tidy_object(self, value: dict[str, Any], schema: Schema) -> dict[str, Any]:
        declared = schema.get("properties", {})
        others = schema.get("additionalProperties", "properties" not in schema)
        tidied = {}
        for key in [key for key in declared if key in value] + [key for key in value if key not in declared]:
            item_schema = declared.get(key, others)
            if value[key] is not None:
                tidied[key] = self.tidy(value[key], item_schema)
            elif key in schema.get("required", ()) or (self._verbatim and self._accepts(item_schema, None)):
                tidied[key] = None
        return tidied

    def _tidy_union(self, value: Any, branches: list[Any]) -> Any:
        if isinstance(value, dict):  # objects are open, so the branch that names the most keys is tried first
            keys = {key for key, item in value.items() if item is not None}
            branches = sorted(branches, key=lambda b: len(keys - self._flattened(b).get("properties", {}).keys()))
        for branch in branches:
            if self._accepts(branch, tidied := self.tidy(value, branch)):
                return tidied
        return value

    def _accepts(self, schema: Any, value: Any) -> bool:
        # An empty registry resolves references inside the schema and fetches nothing.
        return Draft202012Validator(self._root, registry=Registry()).evolve(schema=schema).is_valid(value)

    def _flattened(self, schema: Any) -> Schema:
        """The schema with its `$ref` and `allOf` parts merged in, as far as key order needs."""
        if not isinstance(schema, dict):
            return {}
        parts = list(schema.get("allOf", ()))
        if "$ref" in schema:
            parts.append(self._referenced(schema["$ref"]))
        if not parts:
            return schema
        merged: Schema = {}
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        for part in [own, *map(self._flattened, parts)]:
            properties = {**merged.get("properties", {}), **part.get("properties", {})}
            required = [*merged.get("required", ()), *part.get("required", ())]
            merged = {**part, **merged, "required": required, **({"properties": properties} if properties else {})}
        return merged

    def _referenced(self, reference: str) -> Any:
        resource = DRAFT202012.create_resource(self._root)
        return Registry().resolver_with_root(resource).lookup(reference).contents
