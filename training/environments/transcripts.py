"""Reads back the messages that an episode wrote, including calls that broke their schema."""

import json
from collections.abc import Iterable
from typing import Any

from needle.agent.chat.conversation import Call, Conversation, Message


def conversation_of(messages: list[dict[str, Any]], tools: Iterable[dict[str, Any]]) -> Conversation:
    """`messages` are in the form of `Conversation.to_row`."""

    def calls(message: dict[str, Any]) -> tuple[Call, ...]:
        functions = (call["function"] for call in message.get("tool_calls", ()))
        return tuple(Call(each["name"], json.loads(each["arguments"])) for each in functions)

    said = tuple(
        Message(m["role"], m["content"], calls(m), context_only=m.get("weight") == 0)
        for m in messages
        if m["role"] != "system"
    )
    system = next((message["content"] for message in messages if message["role"] == "system"), None)
    return Conversation(tuple(tools), said, system)
