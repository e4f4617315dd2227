"""Reads the `tools` and the `tool_choice` of a request. A tool here is only a schema, and is never run."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

from needle.agent.cancellation import stop_if_cancelled
from needle.agent.decoding.json_grammar import check_writable
from needle.agent.schema.json_schema import Schema
from needle.agent.schema.normalise import normalised_tool, read_only_hint
from needle.serve.errors import ApiError, blaming, validated

MAX_TOOLS = 5_000


class ToolChoice(NamedTuple):
    mode: str  # "auto", "none" or "required"
    allowed: tuple[str, ...] | None = None
    one_call: bool = False


class _Name(BaseModel):
    name: str


class _NamedFunction(BaseModel):
    type: Literal["function"]
    function: _Name


class _AllowedTools(BaseModel):
    mode: Literal["auto", "required"]
    tools: list[_NamedFunction] = Field(min_length=1)


_NAMED_FUNCTION, _ALLOWED_TOOLS = TypeAdapter(_NamedFunction), TypeAdapter(_AllowedTools)


def read_tools(entries: list[Any]) -> tuple[Schema, ...]:
    """Normalised schemas, from tools in OpenAI's wrapper or bare."""
    if len(entries) > MAX_TOOLS:
        raise ApiError(400, f"there are {len(entries):,} tools, and the limit is {MAX_TOOLS:,}", "tools")
    return _normalised(json.dumps(entries))


@lru_cache(maxsize=8)  # a client sends the same tools with every turn
def _normalised(tools_json: str) -> tuple[Schema, ...]:
    tools: dict[str, Schema] = {}
    for index, entry in enumerate(json.loads(tools_json)):
        stop_if_cancelled()
        param = f"tools[{index}]"
        if not isinstance(entry, dict):
            raise ApiError(400, 'a tool must look like {"type": "function", "function": {...}}', param)
        if entry.get("type", "function") != "function":
            raise ApiError(400, 'only tools of the type "function" are supported', f"{param}.type")
        with blaming(param):
            tool = normalised_tool(entry)
            check_writable(tool)
        if tools.setdefault(tool["name"], tool) is not tool:
            raise ApiError(400, f"two tools are named {tool['name']!r}", param)
    return tuple(tools.values())


def read_declarations(
    entries: list[Any], tools: Sequence[Schema], own: Mapping[str, bool]
) -> dict[str, bool]:
    """Whether each tool only reads, if its entry says so or else the server's `own` tool of that name."""
    hints = ((tool["name"], read_only_hint(entry)) for tool, entry in zip(tools, entries, strict=True))
    declared = {name: own.get(name) if hint is None else hint for name, hint in hints}
    return {name: value for name, value in declared.items() if value is not None}


def read_tool_choice(choice: Any, tools: Sequence[Schema]) -> ToolChoice:
    if choice == "required" and not tools:
        raise ApiError(400, "a call is required, but there are no tools", "tool_choice")
    if choice in (None, "auto", "none", "required"):
        return ToolChoice(choice or "auto")
    if not isinstance(choice, dict):
        forms = '"auto", "none", "required" or {"type": "function", "function": {"name": "..."}}'
        raise ApiError(400, f"it must be {forms}", "tool_choice")
    declared = {tool["name"] for tool in tools}

    def name_of(named: _NamedFunction, param: str) -> str:
        if named.function.name not in declared:
            raise ApiError(400, f"no tool is named {named.function.name!r:.80}", f"{param}.function.name")
        return named.function.name

    if choice.get("type") != "allowed_tools":
        name = name_of(validated(_NAMED_FUNCTION, choice, "tool_choice"), "tool_choice")
        return ToolChoice("required", (name,), one_call=True)
    param = "tool_choice.allowed_tools"
    allowed = validated(_ALLOWED_TOOLS, choice.get("allowed_tools"), param)
    names = (name_of(named, f"{param}.tools[{index}]") for index, named in enumerate(allowed.tools))
    return ToolChoice(allowed.mode, tuple(dict.fromkeys(names)))
