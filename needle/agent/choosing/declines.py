"""The reasons to decline a request, and the sentence for each.

The sentence is built from the reason and the schema, so it cannot disagree with either.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

TURN_REASONS = ("no_tool", "negated")
ARGUMENT_REASONS = ("missing_value", "out_of_range")
REASONS = (*TURN_REASONS, *ARGUMENT_REASONS)

_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_MOST_CHOICES = 12  # that a sentence lists


class Decline(NamedTuple):
    reason: str
    tool: str | None = None
    parameter: str | None = None


def decline_text(decline: Decline, tools: Sequence[dict[str, Any]]) -> str:
    if decline.reason == "no_tool":
        return "I have no tool that can do that."
    if decline.reason == "negated":
        return "All right, I won't do that."
    parameters = next(tool["parameters"] for tool in tools if tool["name"] == decline.tool)
    name = str(decline.parameter).replace("_", " ")
    limits = limits_of(parameters.get("properties", {}).get(decline.parameter))
    if decline.reason == "out_of_range":
        return f"I can't do that, because the value for {name} must be {limits}."
    return f"I need a value for {name}. " + (f"It must be {limits}." if limits else "What should it be?")


def limits_of(schema: Any) -> str:
    """The choices or the bounds of a parameter in words, or "" if it has none."""
    if not isinstance(schema, dict):
        return ""
    if choices := schema.get("enum"):
        shown = [c if isinstance(c, str) else json.dumps(c) for c in choices[:_MOST_CHOICES]]
        others = len(choices) - len(shown)
        return "one of " + ", ".join(shown) + (f" and {others:,} others" if others else "")
    if bounds := [f"{words} {schema[key]}" for key, words in _BOUNDS.items() if key in schema]:
        return " and ".join(bounds)
    # An optional parameter is often a choice between its own schema and null.
    branches = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    return limits_of(branches[0] if len(branches) == 1 else schema.get("items"))
