"""A conversation with its labels, and the fixed division into a development part and a training part."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.declines import Decline
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.english import subject, topics
from needle.training.synthesis.rows import Row, as_row, digest

DEVELOPMENT, TRAINING = "development", "training"

# The stems of words that say nothing about a request's subject.
_EMPTY_WORDS = topics(
    "please can could tell give show get retrieve provide olly alexa hey specific given some"
)


@dataclass(frozen=True)
class Labelled:
    conversation: Conversation
    alike: frozenset[str] = frozenset()  # other tools that might serve the request in place of its own
    requirable: tuple[str, ...] = ()  # optional parameters that the called tool could sensibly require
    decline: Decline | None = None

    @property
    def query(self) -> str:
        return self.conversation.messages[0].content

    @property
    def called_tool(self) -> Schema:
        name = self.conversation.messages[1].calls[0].name
        return next(tool for tool in self.conversation.tools if tool["name"] == name)

    def with_tools(self, tools: Iterable[Schema]) -> "Labelled":
        return replace(self, conversation=replace(self.conversation, tools=tuple(tools)))

    def to_row(self, name: str) -> Row:
        if self.decline is None:
            return as_row(name, "call", self.conversation)
        return as_row(name, self.decline.reason, self.conversation) | {"decline": self.decline._asdict()}


def part_of(key: Any, development_share: float) -> str:
    """It depends on the key alone, so adding or removing rows moves no other row."""
    return DEVELOPMENT if int(digest(key)[:8], 16) < development_share * 16**8 else TRAINING


def gist(text: str) -> frozenset[str]:
    """What a text is about. Requests with the same gist count as near duplicates."""
    return frozenset(word for word in topics(text) - _EMPTY_WORDS if not word.isdigit())


def alike_in(groups: Sequence[str], name: str) -> frozenset[str]:
    """The tools that share a group with this one. A group is names with spaces between them."""
    return frozenset(other for group in groups if name in group.split() for other in group.split())


def unrelated_tools(item: Labelled, pool: Sequence[Schema], count: int, rng: Random) -> list[Schema]:
    """Up to `count` more tools that share no topic with the request or with the tools that it calls."""
    conversation = item.conversation
    called = {call.name for message in conversation.messages for call in message.calls}
    about = gist(item.query).union(
        *(tool_gist(tool) for tool in conversation.tools if tool["name"] in called)
    )
    taken = item.alike | {tool["name"] for tool in conversation.tools}
    found: dict[str, Schema] = {}
    for tool in rng.sample(pool, min(len(pool), 8 * count)):
        if len(found) < count and tool["name"] not in taken and about.isdisjoint(tool_gist(tool)):
            found[tool["name"]] = tool
    return list(found.values())


def tool_gist(tool: Schema) -> frozenset[str]:
    return gist(" ".join([*subject(tool), tool["description"]]))


def distinct_tools(conversations: Iterable[Conversation]) -> list[Schema]:
    """One tool of each name, in the order of their names."""
    tools = {tool["name"]: tool for conversation in conversations for tool in conversation.tools}
    return [tools[name] for name in sorted(tools)]


def is_stated(value: Any, text: str) -> bool:
    """Whether the text spells out every string and number in a JSON value."""
    if isinstance(value, dict | list):
        return all(is_stated(item, text) for item in (value.values() if isinstance(value, dict) else value))
    written = value if isinstance(value, str) else json.dumps(value)
    return written in text or (written.isdigit() and f"{int(written):,}" in text)
