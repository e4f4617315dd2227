"""Reads the `messages` of a request, with the reader that rows of data also go through."""

from collections.abc import Sequence
from typing import Any

from needle.agent.chat.conversation import Conversation
from needle.agent.chat.message_fields import MessageError
from needle.agent.chat.message_reader import read_conversation
from needle.agent.schema.json_schema import Schema
from needle.serve.errors import ApiError


def read_messages(entries: list[Any], tools: Sequence[Schema] = ()) -> Conversation:
    try:
        conversation = read_conversation(entries, tools, may_await_results=False)
    except MessageError as error:
        raise ApiError(400, str(error), error.path) from None
    if not conversation.messages:
        raise ApiError(400, "there must be a user message", "messages")
    return conversation
