"""Lists the strings and numbers in a conversation's calls, each with the schema that it must fit."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from needle.agent.chat.conversation import Conversation
from needle.agent.schema.json_schema import walk
from needle.training.data.arrow_nulls import Schema

Value = str | int | float

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+")
_COMBINATORS = {"oneOf", "anyOf", "allOf", "$ref", "if"}
_IDENTIFYING = {"id", "ids", "number", "no", "code", "ref", "reference"}


@dataclass(frozen=True)
class ArgumentValue:
    """One string or number in a call's arguments, with its position and its own schema."""

    turn: int  # The index of the message that holds the call.
    position: int  # The index of the call in that message.
    tool: Schema
    path: tuple[str, ...]  # The keys that lead to the value. List indices are left out.
    schema: Schema
    value: Value

    @property
    def parameter(self) -> str:
        """A key that identifies this parameter of this tool across rows."""
        return json.dumps([self.tool["name"], self.path, self.schema], sort_keys=True)

    @property
    def words(self) -> list[str]:
        return name_words(self.path[-1])

    @property
    def is_identifier(self) -> bool:
        """Whether the parameter is named like an id, such as an order number, and not like a quantity."""
        return bool(_IDENTIFYING.intersection(self.words[-1:])) and len(str(self.value)) > 2


def name_words(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name)]


def argument_values(conversation: Conversation) -> list[ArgumentValue]:
    tools = {tool["name"]: tool for tool in conversation.tools}
    return [
        ArgumentValue(turn, position, tool, *leaf)
        for turn, message in enumerate(conversation.messages)
        for position, call in enumerate(message.calls)
        if (tool := tools.get(call.name))
        for leaf in _leaves(call.arguments, tool["parameters"], tool["parameters"], ())
    ]


def parameter_schemas(tool: Schema) -> dict[str, Schema]:
    """Each parameter's own schema, also where it is optional or a reference."""
    root = tool["parameters"]
    return {name: _resolved(schema, root) for name, schema in root.get("properties", {}).items()}


def calls_simple_tools(conversation: Conversation) -> bool:
    """Whether every call is to a declared tool in which each argument has one schema that we can find.

    With alternatives at the root, an argument's limits depend on the other arguments.
    """
    tools = {tool["name"]: tool["parameters"] for tool in conversation.tools}
    called = {call.name for message in conversation.messages for call in message.calls}
    return all(
        name in tools and _COMBINATORS.isdisjoint(tools[name]) and not _is_recursive(tools[name])
        for name in called
    )


def _is_recursive(parameters: Schema) -> bool:
    """Whether a reference leads back to itself. One that points outside `$defs` is assumed to."""
    definitions = {f"#/$defs/{name}": schema for name, schema in parameters.get("$defs", {}).items()}

    def references(schema: Any) -> set[str]:
        return {inner["$ref"] for inner in walk(schema) if "$ref" in inner}

    try:
        TopologicalSorter({name: references(schema) for name, schema in definitions.items()}).prepare()
    except CycleError:
        return True
    return not references(parameters) <= definitions.keys()


def _leaves(
    value: Any, schema: Any, root: Schema, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Schema, Value]]:
    schema = _resolved(schema, root)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, schema.get("properties", {}).get(key), root, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, schema.get("items"), root, path)
    elif isinstance(value, str) or is_number(value):
        yield path, schema, value


def _resolved(schema: Any, root: Schema) -> Schema:
    """Looks through the `anyOf` of an optional value and through a `$ref`, to the value's own schema."""
    if not isinstance(schema, dict):
        return {}
    branches = [branch for branch in schema.get("anyOf", ()) if branch != {"type": "null"}]
    if len(branches) == 1 and isinstance(branches[0], dict):
        schema = {**schema, **branches[0]}
    target = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
    return {**target, **schema} if isinstance(target, dict) else schema


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a JSON value with `change` applied to each scalar. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return [mapped(item, change) for item in value] if isinstance(value, list) else change(value)
