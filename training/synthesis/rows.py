"""The form of an output row, and the detection of duplicate rows."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from needle.agent.chat.conversation import Conversation

Row = dict[str, Any]
Skipped = Counter[tuple[str, str]]  # The number of skipped rows for each (kind, reason).


def as_row(name: str, category: str | None, conversation: Conversation) -> Row:
    return {"id": name, "category": category, **conversation.to_row()}


def digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=16).hexdigest()


class Seen:
    """The requests seen so far, with their tools. Case, spacing and the order of tools are ignored."""

    def __init__(self, conversations: Iterable[Conversation]) -> None:
        self._keys = set(map(_key, conversations))

    def add(self, conversation: Conversation) -> bool:
        """Adds a conversation, and returns whether it was new."""
        count = len(self._keys)
        self._keys.add(_key(conversation))
        return len(self._keys) > count


def _key(conversation: Conversation) -> str:
    queries = [" ".join(m.content.casefold().split()) for m in conversation.messages if m.role == "user"]
    return digest([sorted(conversation.tools, key=lambda tool: tool["name"]), conversation.system, queries])
