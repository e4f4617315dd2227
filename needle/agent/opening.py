"""What an agent's conversation opens with: its tools, its system prompt, its `messages` and today's date."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import Any

from needle.agent.chat.conversation import Conversation
from needle.agent.chat.message_fields import MessageError
from needle.agent.chat.message_reader import read_conversation
from needle.agent.choosing.dates import WEEKDAYS, meant_days
from needle.errors import DataError

_ADDED_DATE = re.compile(r"(\A|\n\n)Today's local date is \w+, \d{4}-\d\d-\d\d\.\Z")


def opening(tools: tuple[dict[str, Any], ...], system: str | None, messages: Any) -> Conversation:
    if isinstance(messages, str | dict) or not isinstance(messages, Iterable | None):
        raise TypeError(f"messages must be a list of chat messages, got {type(messages).__name__}")
    try:
        given = read_conversation(() if messages is None else messages, tools)
    except MessageError as error:
        raise DataError(f"{error.path}: {error}") from None
    if system and given.system and system not in (given.system, _undated(given.system)):
        raise DataError("system differs from the system message in messages; keep one of them")
    return replace(given, system=given.system or system)


def with_today(conversation: Conversation, today: date | None = None) -> Conversation:
    """The system prompt ends with today's date, in place of any that was added before, unless it has one."""
    system, today = _undated(conversation.system or ""), today or date.today()
    if meant_days("today", system):
        return conversation
    sentence = f"Today's local date is {WEEKDAYS[today.weekday()]}, {today}."
    return replace(conversation, system=f"{system}\n\n{sentence}" if system else sentence)


def _undated(system: str) -> str:
    return _ADDED_DATE.sub("", system)
