"""Finds the separate tools in what `tools=` was given: lists, JSON text, and other programs' listings."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from needle.agent.foreign_tools import as_function, library_of
from needle.errors import ToolError

_LISTING_KEYS = ("tools", "functionDeclarations", "function_declarations")  # MCP, Bedrock and Gemini
_ENVELOPE_KEYS = ("result", "toolConfig")  # JSON-RPC and Bedrock


def tool_entries(tools: Any) -> Iterator[tuple[str | None, Any]]:
    """Pairs of the name that the caller gave a tool, which may be None, and the tool."""
    if isinstance(tools, str):
        tools = _parsed(tools)
    if tools is None:
        return
    if isinstance(tools, Mapping) and all(callable(each) or library_of(each) for each in tools.values()):
        yield from ((name, as_function(tool)) for name, tool in tools.items())
        return
    if (
        callable(tools)
        or isinstance(tools, Mapping | BaseModel | str | bytes)
        or not isinstance(tools, Iterable)
    ):
        tools = [tools]
    is_partial = False
    for entry in tools:
        listed, is_partial = listed_tools(_as_json(entry))
        yield from ((None, tool) for tool in map(_as_json, listed) if not _is_cache_point(tool))
    if is_partial:  # only the last page of several decides
        warnings.warn(
            "the list of tools is partial: it has a nextCursor, so the server has more pages of tools. "
            "Pass all the pages as a list to use them all",
            stacklevel=1,
        )


def _as_json(entry: Any) -> Any:
    """JSON text or an SDK's schema as plain JSON values, and another library's tool as a function."""
    entry = as_function(entry)
    if isinstance(entry, BaseModel) and not callable(entry):
        try:
            return entry.model_dump(mode="json", by_alias=True, exclude_none=True)
        except ValueError as error:
            raise ToolError(f"a {type(entry).__name__} object is not a tool schema: {error}") from error
    return _parsed(entry) if isinstance(entry, str) else entry


def _is_cache_point(entry: Any) -> bool:
    """Bedrock puts these markers for its prompt cache among the tools."""
    return isinstance(entry, Mapping) and entry.keys() == {"cachePoint"}


def listed_tools(entry: Any) -> tuple[list[Any], bool]:
    """The tools of a listing, such as a reply to MCP's `tools/list`, and whether more pages follow it."""
    if not isinstance(entry, Mapping) or "name" in entry:
        return [entry], False
    if "jsonrpc" in entry and entry.get("error"):
        raise ToolError(f"this is a server's error reply, not its tools: {entry['error']!r:.200}")
    listing = next((entry[key] for key in _ENVELOPE_KEYS if isinstance(entry.get(key), Mapping)), entry)
    for key in _LISTING_KEYS:
        if isinstance(listing.get(key), list):
            return listing[key], bool(listing.get("nextCursor") or listing.get("next_cursor"))
    return [entry], False


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ToolError("the tools' JSON is nested too deeply") from None
    except ValueError as error:
        raise ToolError(f"tools given as text must be JSON, got {text[:40]!r}: {error}") from error
