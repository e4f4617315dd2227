"""Reads the `messages` of a request, with the reader that rows of data also go through."""

from collections.abc import Sequence
from typing import Any

from needle.agent.cancellation import stop_if_cancelled
from needle.agent.chat.conversation import Message
from needle.agent.chat.message_fields import MessageError
from needle.agent.chat.message_reader import MessageReader
from needle.agent.schema.json_schema import Schema
from needle.serve.errors import ApiError


def read_messages(entries: list[Any], tools: Sequence[Schema] = ()) -> tuple[str | None, tuple[Message, ...]]:
    """The system prompt and the messages. Earlier calls need not fit `tools`, which order their arguments."""
    reader = MessageReader(tools)
    try:
        for index, entry in enumerate(entries):
            stop_if_cancelled()
            reader.add(entry, f"messages[{index}]")
        reader.close_calls(may_lack_results=False)
    except MessageError as error:
        raise ApiError(400, str(error), error.path) from None
    if not reader.messages:
        raise ApiError(400, "there must be a user message", "messages")
    return reader.system or None, tuple(reader.messages)
