"""Decides whether to show only some of a conversation's tools, and how many. It imports nothing heavy."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from needle.agent.chat.conversation import Conversation
from needle.errors import ToolError, checked_count

# This is about 3,000 tokens. It is counted in bytes, so that every model is shown the same tools.
BUDGET_BYTES = 12_000


@dataclass(frozen=True)
class Narrowed(Conversation):
    """A conversation whose tools have been chosen. It is never narrowed again."""


class Selector:
    """Chooses tools from the conversation and these settings alone, so training and serving agree."""

    def __init__(
        self,
        max_tools: int | None = None,
        pinned_tools: Iterable[str] | None = None,
        tool_index_path: str | os.PathLike[str] | None = None,
    ):
        self.max_tools = None if max_tools is None else checked_count("max_tools", max_tools, 1, ToolError)
        self.pinned_tools = _names(pinned_tools)
        if self.max_tools is not None and len(self.pinned_tools) > self.max_tools:
            raise ToolError(f"{len(self.pinned_tools)} tools are pinned, but max_tools is {self.max_tools}")
        self.tool_index_path = None if tool_index_path is None else Path(tool_index_path).expanduser()

    def narrow(self, conversation: Conversation, keep: Iterable[str] = ()) -> Conversation:
        """The conversation with only the tools to show. It is returned unchanged if all are shown.

        The tools named in `keep` are always shown, in place of the least relevant ones if necessary.
        """
        if isinstance(conversation, Narrowed) or self._shows_all(conversation.tools):
            return conversation
        from needle.agent.retrieval.index import shared_index
        from needle.agent.retrieval.relevance import candidates, usual_count

        tools, messages = conversation.tools, conversation.messages
        index = shared_index(tools, self.tool_index_path)
        pinned = index.places(self.pinned_tools)
        chosen = dict.fromkeys([*pinned, *index.places(_names(keep))])
        count = self.max_tools or len(pinned) + usual_count(messages)
        spent = sum(_size(tools[place]) for place in chosen if place not in pinned)
        for place in candidates(index, messages, count):
            if len(chosen) >= count:
                break
            if place in chosen:
                continue
            size = _size(tools[place])
            if self.max_tools or not spent or spent + size <= BUDGET_BYTES:
                chosen[place] = None
                spent += size
        # Pinned tools come first, so that they stay in the prefix cache. The rest keep the catalogue's order.
        places = [*pinned, *sorted(chosen.keys() - pinned)]
        return Narrowed(tuple(tools[place] for place in places), messages, conversation.system)

    def check_pinned(self, names: Iterable[str]) -> None:
        if unknown := sorted(set(self.pinned_tools).difference(names)):
            raise ToolError(f"pinned_tools has {unknown[0]!r}, but no tool has that name")

    def _shows_all(self, tools: Sequence[dict[str, Any]]) -> bool:
        if self.max_tools is not None:
            return len(tools) <= self.max_tools
        return len(tools) < 2 or all(total <= BUDGET_BYTES for total in accumulate(map(_size, tools)))


def _size(tool: dict[str, Any]) -> int:
    return len(json.dumps(tool, ensure_ascii=False).encode(errors="replace"))


def _names(given: Iterable[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    for name in names:
        if not isinstance(name, str):
            raise ToolError(f"tools are pinned by name, got {name!r:.60}")
    return tuple(dict.fromkeys(names))
