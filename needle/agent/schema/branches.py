"""Splits a normalised schema into the plain alternatives that it allows.

The grammar and validation both read a tool through this, so they agree on which arguments belong together.
"""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from itertools import combinations, islice
from typing import Any

from needle.agent.schema.json_schema import DEFINITION, NOTES, TYPES, Schema, types_of
from needle.agent.schema.merge import merged, same_value
from needle.errors import ToolError

MAX_STEPS = 100_000  # subschemas visited for one tool; unions of unions can multiply without bound
_MOST_COMBINATIONS = 32
_PYTHON_TYPES = dict(zip(TYPES, (str, int, float, bool, list, dict, type(None)), strict=True))


class Branches:
    """The alternatives within one tool's `parameters`."""

    def __init__(self, parameters: Schema):
        self.definitions = parameters.get("$defs", {})
        self._parameters = {key: value for key, value in parameters.items() if key != "$defs"}
        self._possible: set[str] = set()  # schemas with references that are known to allow some value
        self._steps = 0

    def of_arguments(self) -> list[Schema]:
        """The object schemas that a call's arguments may fit.

        JSON Schema allows undeclared names unless it is told otherwise. A function does not, so each of
        these forbids them unless the schema says what they may be.
        """
        root = self._parameters
        if "anyOf" in root:
            root = root | {"anyOf": [*root["anyOf"], *_combinations(root["anyOf"])]}
        return [_closed(branch) for branch in self.of(root) if branch["type"] == "object"]

    def of(self, schema: Any) -> list[Schema]:
        """Schemas with one `type` each, and no `$ref`, `anyOf`, `oneOf` or `const` at their top."""
        return [
            branch
            for alternative in self._alternatives(schema, ())
            for branch in _by_type(_with_conditional_properties(alternative))
        ]

    def allows_a_value(self, schema: Any, ancestors: tuple[str, ...] = ()) -> bool:
        """False if the types, choices, bounds or required parts of `schema` rule out every value."""
        key = json.dumps(schema) if self.definitions else ""
        if key and (key in self._possible or key in ancestors):  # a value cannot contain itself
            return key in self._possible
        if len(ancestors) > 100:
            raise ToolError("its required parts are nested more than 100 levels deep")
        for branch in self.of(schema):
            if all(self.allows_a_value(part, (*ancestors, key)) for part in _required_parts(branch)):
                self._possible.add(key)
                return True
        return False

    def _alternatives(self, schema: Any, followed: tuple[str, ...]) -> Iterator[Schema]:
        self._steps += 1
        if self._steps > MAX_STEPS or len(followed) > 100:
            raise ToolError("its unions and references expand to too many alternatives")
        if isinstance(schema, bool):
            yield from [{}] if schema else []
            return
        if schema.get("not") in ({}, True):  # no value fits; zod writes `undefined` this way
            return
        keyword = next((keyword for keyword in ("$ref", "anyOf", "oneOf") if keyword in schema), None)
        if keyword is None:
            yield schema
            return
        rest, value = {key: item for key, item in schema.items() if key != keyword}, schema[keyword]
        if keyword != "$ref":
            for branch in value:
                branch = _exclusive(branch, value) if keyword == "oneOf" else branch
                yield from self._alternatives(merged(rest, branch), followed)
        elif value not in followed:
            body = self.definitions[value.removeprefix(DEFINITION)]
            yield from self._alternatives(merged(body, rest), (*followed, value))


def property_schemas(branch: Schema) -> dict[str, Any]:
    """The schema of each name that an object declares or requires."""
    declared = branch.get("properties", {})
    unlisted = True if "patternProperties" in branch else branch.get("additionalProperties", True)
    return declared | {name: unlisted for name in branch.get("required", ()) if name not in declared}


def item_schema(branch: Schema, index: int) -> Any:
    leading = branch.get("prefixItems", ())
    return leading[index] if index < len(leading) else branch.get("items", True)


def number_range(branch: Schema) -> tuple[tuple[float, bool], tuple[float, bool]]:
    """The lower and the upper bound, each with whether the bound itself is excluded."""
    low = max((branch.get("minimum", -math.inf), False), (branch.get("exclusiveMinimum", -math.inf), True))
    high, includes = min(
        (branch.get("maximum", math.inf), True), (branch.get("exclusiveMaximum", math.inf), False)
    )
    return low, (high, not includes)


def _closed(branch: Schema) -> Schema:
    if branch.keys() & {"additionalProperties", "unevaluatedProperties"}:
        return branch
    return branch | {"properties": property_schemas(branch), "additionalProperties": False}


def _combinations(branches: list[Any]) -> Iterator[Any]:
    """`anyOf` lets a call fit several branches at once, and so use the names of them all."""
    adding = [
        branch
        for branch in branches
        if isinstance(branch, dict) and "properties" in branch and "additionalProperties" not in branch
    ]
    groups = (group for size in range(2, len(adding) + 1) for group in combinations(adding, size))
    return (reduce(merged, group) for group in islice(groups, _MOST_COMBINATIONS))


def _exclusive(branch: Any, branches: list[Any]) -> Any:
    """`"oneOf": [{"required": ["a"]}, {"required": ["b"]}]` is how schemas say "a or b, but not both"."""
    rivals = [
        other["required"][0]
        for other in branches
        if other is not branch and isinstance(other, dict) and len(other) == 1
        if len(other.get("required", ())) == 1
    ]
    return merged(branch, {"properties": dict.fromkeys(rivals, False)}) if rivals else branch


def _with_conditional_properties(schema: Schema) -> Schema:
    """`schema`, also declaring the names that only its conditions declare. Validation checks their values."""
    found: dict[str, list[Any]] = {}
    waiting = list(_conditional_parts(schema))
    while waiting:
        part = waiting.pop(0)
        waiting += _conditional_parts(part)
        for name, inner in part.get("properties", {}).items():
            found.setdefault(name, []).append(inner)
    declared = schema.get("properties", {})
    new = {name: {"anyOf": options} for name, options in found.items() if name not in declared}
    return schema | {"properties": declared | new} if new and "additionalProperties" not in schema else schema


def _conditional_parts(schema: Schema) -> Iterator[Schema]:
    listed = [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    parts = [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values(), *listed]
    return (part for part in parts if isinstance(part, dict))


def _by_type(schema: Schema) -> Iterator[Schema]:
    kinds, members = types_of(schema), schema.get("enum")
    if "const" in schema:
        fixed = schema["const"]
        members = [fixed] if members is None or any(same_value(fixed, each) for each in members) else []
        schema = {key: value for key, value in schema.items() if key != "const"}
    for kind in kinds:
        if kind == "integer" and "number" in kinds:
            continue
        branch = schema | {"type": kind}
        if members is not None:
            branch["enum"] = [member for member in members if _has_type(member, kind)]
        if branch.get("enum") != [] and _has_room(branch):
            yield branch


def _has_type(value: Any, kind: str) -> bool:
    if type(value) in (int, float) and kind in ("integer", "number"):
        return kind == "number" or value == int(value)
    return type(value) is _PYTHON_TYPES[kind]


def _has_room(branch: Schema) -> bool:
    """Whether the lower limits of a branch stay below its upper limits."""
    kind = branch["type"]
    if kind not in ("integer", "number"):
        what = {"string": "Length", "array": "Items", "object": "Properties"}.get(kind)
        return not what or branch.get(f"min{what}", 0) <= branch.get(f"max{what}", math.inf)
    (low, excludes_low), (high, excludes_high) = number_range(branch)
    if low == -math.inf or high == math.inf:
        return True
    step = Fraction(str(branch.get("multipleOf", 0)))
    if kind == "integer":
        step = Fraction(step.numerator or 1)
    if not step:
        return low < high or (low == high and not (excludes_low or excludes_high))
    low_steps, high_steps = Fraction(str(low)) / step, Fraction(str(high)) / step
    first = math.floor(low_steps) + 1 if excludes_low else math.ceil(low_steps)
    return first < high_steps or (first == high_steps and not excludes_high)


def _required_parts(branch: Schema) -> list[Any]:
    if branch["type"] == "object":
        schemas = property_schemas(branch)
        return [schemas[name] for name in branch.get("required", ())]
    count = min(branch.get("minItems", 0), len(branch.get("prefixItems", ())) + 1)
    return [item_schema(branch, index) for index in range(count)] if branch["type"] == "array" else []


def _is_plainly_callable(parameters: Schema) -> bool:
    """A quick test that most tools pass, which matters when a catalogue has thousands."""
    required = (parameters.get("properties", {}).get(name) for name in parameters.get("required", ()))
    return parameters.keys() <= {"type", "properties", "required", *NOTES} and all(
        isinstance(schema, dict) and schema.keys() <= {"type", "items", "format", *NOTES}
        for schema in required
    )


def check_callable(tool: Schema) -> None:
    """Raises ToolError if no arguments could fit the tool, since no grammar can then write a call to it."""
    if _is_plainly_callable(tool["parameters"]):
        return
    branches = Branches(tool["parameters"])
    try:
        forms = branches.of_arguments()
        if any(map(branches.allows_a_value, forms)):
            return
        schemas = property_schemas(forms[0]) if forms else {}
        blocked = [name for name in schemas if name in forms[0].get("required", ())]
        blocked = [name for name in blocked if not branches.allows_a_value(schemas[name])]
    except ToolError as error:
        raise ToolError(f"tool {tool['name']!r} cannot be used: {error}") from None
    what = f"its required parameter {blocked[0]!r}" if blocked else "its parameters"
    raise ToolError(f"tool {tool['name']!r} can never be called, because no value fits the schema of {what}")
