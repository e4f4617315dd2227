"""Puts a call's arguments in the form that the model is taught to write."""

from typing import Any

from needle.agent.cancellation import stop_if_cancelled
from needle.agent.schema.json_schema import DEFINITION, Schema
from needle.agent.schema.merge import merged
from needle.agent.schema.validation import value_errors
from needle.errors import DataError

EXACT_INTEGERS = 2**53  # a float below this holds every digit of an integer


class ArgumentTidier:
    """At every depth, orders keys as the schema does, writes an integer's 3.0 as 3, and removes stray nulls.

    A null for a required argument always stays. `verbatim` says that the arguments were a JSON string, which
    Arrow cannot have padded, so any other null that the schema accepts stays too. `parameters` must be a
    normalised schema.
    """

    def __init__(self, parameters: Schema, verbatim: bool) -> None:
        self._root = parameters
        self._verbatim = verbatim

    def tidy(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._tidy(arguments, self._root)
        except RecursionError:
            raise DataError("the schema's $ref leads back to itself") from None

    def _tidy(self, value: Any, schema: Any) -> Any:
        stop_if_cancelled()
        schema = self._resolved(schema)
        if keyword := next((keyword for keyword in ("anyOf", "oneOf") if keyword in schema), None):
            shared = {key: item for key, item in schema.items() if key != keyword}
            return self._tidy_union(value, [merged(shared, branch) for branch in schema[keyword]])
        if isinstance(value, dict):
            return self._tidy_object(value, schema)
        if isinstance(value, list):
            leading = schema.get("prefixItems", [])
            schemas = leading + [schema.get("items")] * (len(value) - len(leading))
            return [self._tidy(item, item_schema) for item, item_schema in zip(value, schemas, strict=False)]
        return self._tidy_scalar(value, schema)

    def _tidy_scalar(self, value: Any, schema: Schema) -> Any:
        is_exact = isinstance(value, float) and value.is_integer() and abs(value) < EXACT_INTEGERS
        return int(value) if is_exact and "integer" in declared_types(schema) else value

    def _tidy_object(self, value: dict[str, Any], schema: Schema) -> dict[str, Any]:
        declared = schema.get("properties", {})
        others = schema.get("additionalProperties", "properties" not in schema)
        tidied = {}
        for key in [key for key in declared if key in value] + [key for key in value if key not in declared]:
            item_schema = declared.get(key, others)
            if value[key] is not None:
                tidied[key] = self._tidy(value[key], item_schema)
            elif key in schema.get("required", ()) or (self._verbatim and self._accepts(item_schema, None)):
                tidied[key] = None
        return tidied

    def _tidy_union(self, value: Any, branches: list[Any]) -> Any:
        if isinstance(value, dict):
            # An object may have undeclared keys, so first try the branch that declares the most of its keys.
            keys = {key for key, item in value.items() if item is not None}
            branches = sorted(
                branches, key=lambda b: len(keys - self._resolved(b).get("properties", {}).keys())
            )
        refusal = None
        for branch in branches:
            try:
                tidied = self._tidy(value, branch)
            except DataError as error:
                refusal = refusal or error
                continue
            if self._accepts(branch, tidied):
                return tidied
        if refusal:
            raise refusal
        return value

    def _accepts(self, schema: Any, value: Any) -> bool:
        return not value_errors({"allOf": [schema], "$defs": self._root.get("$defs", {})}, value)

    def _resolved(self, schema: Any) -> Schema:
        """The schema with its `$ref` followed. Normalising leaves those that it cannot write out in place."""
        if not isinstance(schema, dict):
            return {}
        if "$ref" not in schema:
            return schema
        target = self._resolved(self._root["$defs"][schema["$ref"].removeprefix(DEFINITION)])
        return self._resolved(merged(target, {key: item for key, item in schema.items() if key != "$ref"}))


def declared_types(schema: Schema) -> list[Any]:
    declared = schema.get("type")
    return declared if isinstance(declared, list) else [declared]
