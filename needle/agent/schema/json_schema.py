"""Walking a JSON Schema, and checking that a dict is one.

The metaschema check of the jsonschema package takes milliseconds for each tool, which is too slow for data
files that declare tools on every row.
"""

from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

DEFINITION = "#/$defs/"
MAX_SCHEMA_DEPTH = 32
MAX_SCHEMA_CHARS = 1_000_000

TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
NOTES = ("description", "title", "default", "examples")
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_LISTED_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE_SCHEMAS = {
    *("items", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
}
_KEYWORD_VALUES: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys((*_NAMED_SCHEMAS, "dependentRequired"), ("an object", (dict,))),
    **dict.fromkeys((*_LISTED_SCHEMAS, "enum", "required"), ("a list", (list,))),
    **dict.fromkeys(("$ref", "pattern", "format"), ("a string", (str,))),
    **dict.fromkeys(("uniqueItems", "nullable"), ("true or false", (bool,))),
    **dict.fromkeys(BOUNDS, ("a number", (int, float))),
    **dict.fromkeys(COUNTS, ("a whole number", (int,))),
}


def with_children(schema: Schema, change: Callable[[Any, str], Any]) -> Schema:
    """A copy in which each schema directly inside is replaced by `change(child, its path)`."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS:
            copy[keyword] = {name: change(child, f"{keyword}.{name}") for name, child in value.items()}
        elif keyword in _LISTED_SCHEMAS:
            copy[keyword] = [change(child, f"{keyword}.{index}") for index, child in enumerate(value)]
        elif keyword in _SINGLE_SCHEMAS:
            copy[keyword] = change(value, keyword)
    return copy


def children(schema: Schema) -> Iterator[Any]:
    """The schemas directly inside one. Data, such as a `default` or an `enum`, is not entered."""
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS:
            yield from value.values()
        elif keyword in _LISTED_SCHEMAS:
            yield from value
        elif keyword in _SINGLE_SCHEMAS:
            yield value


def walk(schema: Any) -> Iterator[Schema]:
    """A schema and all those inside it, parents first. The caller may edit each as it is yielded."""
    if isinstance(schema, dict):
        yield schema
        for child in children(schema):
            yield from walk(child)


def referred_to(schema: Any) -> set[str]:
    """The names of the definitions that a schema's references point to."""
    return {inner["$ref"].removeprefix(DEFINITION) for inner in walk(schema) if "$ref" in inner}


def is_recursive(name: str, targets: dict[str, set[str]]) -> bool:
    """`targets` has what each definition refers to."""
    reached: set[str] = set()
    waiting = [name]
    while waiting and name not in reached:
        new = targets.get(waiting.pop(), set()) - reached
        waiting += new
        reached |= new
    return name in reached


def types_of(schema: Schema) -> list[str]:
    """The JSON types that the `type` keyword allows, which is all of them if it is absent."""
    declared = schema.get("type", list(TYPES))
    return declared if isinstance(declared, list) else [declared]


def faults(schema: Schema) -> Iterator[str]:
    """What is wrong with one schema's own keywords. Take only the first, since later checks assume it."""
    for keyword in filter(_KEYWORD_VALUES.__contains__, schema):
        expected, kinds = _KEYWORD_VALUES[keyword]
        if type(schema[keyword]) not in kinds:
            yield f"{keyword} must be {expected}, got {schema[keyword]!r:.60}"
    if not types_of(schema):
        yield "type is an empty list, so no value could satisfy it"
    for name in types_of(schema):
        if name not in TYPES:
            yield f"unknown type {name!r:.60}; use one of {', '.join(TYPES)}"
    for names in (schema.get("required", []), *schema.get("dependentRequired", {}).values()):
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            yield f"required must list property names, got {names!r:.60}"
    for keyword in ("enum", "anyOf", "oneOf"):
        if schema.get(keyword) == []:
            yield f"{keyword} is empty, so no value could satisfy it"
    if schema.get("multipleOf", 1) <= 0:
        yield "multipleOf must be above 0"
    for pattern in filter(None, (schema.get("pattern"), *schema.get("patternProperties", ()))):
        import regex  # unlike `re`, it has JSON Schema's Unicode classes, such as \p{L}

        try:
            regex.compile(pattern)
        except (regex.error, OverflowError, RecursionError) as error:
            yield f"pattern {pattern!r:.60} is not a regular expression: {error}"
