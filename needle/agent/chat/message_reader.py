"""The one reader of OpenAI's chat messages, so that a row and a request give the model the same tokens."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from needle.agent.cancellation import stop_if_cancelled
from needle.agent.chat.arguments import ArgumentTidier
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.chat.message_fields import (
    Fields,
    MessageError,
    fields_of,
    inside,
    kind_of,
    result_of,
    text_of,
    written_call,
)
from needle.agent.schema.json_schema import Schema

_ROLES = ("system", "developer", "user", "assistant", "tool")


def read_conversation(
    entries: Iterable[Any], tools: Sequence[Schema], may_await_results: bool = True
) -> Conversation:
    """The inverse of `Conversation.to_row`. Calls need not fit `tools`, which order their arguments."""
    reader = MessageReader(tools)
    for index, entry in enumerate(entries):
        stop_if_cancelled()
        reader.add(entry, f"messages[{index}]")
    reader.close_calls(may_await_results)
    return Conversation(tuple(tools), tuple(reader.messages), reader.system or None)


class _OpenCall(NamedTuple):
    """A call whose result has not been read yet."""

    position: int
    id: Any
    name: str
    path: str


class MessageReader:
    """`add` each message, and then `close_calls`. Both raise MessageError.

    Unknown keys are ignored, since clients send back whatever a server's reply held.
    """

    def __init__(self, tools: Sequence[Schema]):
        self.messages: list[Message] = []
        self._parameters = {tool["name"]: tool["parameters"] for tool in tools}
        self._instructions: list[str] = []
        self._open_calls: list[_OpenCall] = []
        self._results: dict[int, Message] = {}

    @property
    def system(self) -> str:
        """The system and developer messages, wherever they stood. Few chat templates take more than one."""
        return "\n\n".join(filter(None, self._instructions))

    def add(self, entry: Any, path: str = "") -> None:
        with inside(path):
            fields = fields_of(entry, "a message")
            role = _checked_role(entry)
        if role in ("user", "assistant"):
            self.close_calls(may_lack_results=role == "user")  # the user may have ignored the calls
        with inside(path):
            if role == "assistant":
                self._add_assistant(fields, path)
            elif role == "user":
                self.messages.append(Message("user", text_of(fields, "content")))
            elif role == "tool":
                self._results[self._answered_call(fields).position] = Message("tool", result_of(fields))
            else:
                self._instructions.append(text_of(fields, "content"))

    def close_calls(self, may_lack_results: bool) -> None:
        """Add the last turn's results, in the order of its calls, which is all that tells them apart.

        Each call must have one. With `may_lack_results`, they may instead all have none.
        """
        if self._open_calls and (self._results or not may_lack_results):
            call = self._open_calls[0]
            raise MessageError(f"the call to {call.name} has no result", call.path)
        self.messages += [self._results[position] for position in sorted(self._results)]
        self._open_calls, self._results = [], {}

    def read_call(self, entry: Any) -> Call:
        name, arguments, verbatim = written_call(entry)
        return Call(name, ArgumentTidier(self._parameters.get(name, {}), verbatim).tidy(arguments))

    def _add_assistant(self, fields: Fields, path: str) -> None:
        entries = fields.get("tool_calls", [])
        if not isinstance(entries, list):
            raise MessageError(f'"tool_calls" must be a list, not {kind_of(entries)}', ".tool_calls")
        calls = []
        for position, entry in enumerate(entries):
            with inside(place := f".tool_calls[{position}]"):
                calls.append(self.read_call(entry))
            self._open_calls.append(_OpenCall(position, entry.get("id"), calls[-1].name, path + place))
        content = text_of(fields, "content") or text_of(fields, "refusal")
        reasoning = text_of(fields, "reasoning") or text_of(fields, "reasoning_content")
        marks = fields.get("weight") == 0, fields.get("decision_only") is True
        self.messages.append(Message("assistant", content, tuple(calls), reasoning, *marks))

    def _answered_call(self, fields: Fields) -> _OpenCall:
        """Takes the call that a result answers: by id, then by name, then by order. Calls may share an id."""
        candidates, call_id, name = self._open_calls, fields.get("tool_call_id"), fields.get("name")
        if not candidates:
            raise MessageError("a tool result has no call to answer", ".tool_call_id")
        if call_id is not None and any(call.id is not None for call in candidates):
            if not (candidates := [call for call in candidates if call.id == call_id]):
                cause = f"tool_call_id {json.dumps(call_id)} matches no unanswered call"
                raise MessageError(cause, ".tool_call_id")
        elif isinstance(name, str) and name in self._parameters and all(c.name != name for c in candidates):
            raise MessageError(f"the result of {name} matches no unanswered call", ".name")
        call = next((call for call in candidates if call.name == name), candidates[0])
        self._open_calls.remove(call)
        return call


def _checked_role(entry: Fields) -> str:
    role = entry.get("role")
    if role not in _ROLES:
        cause = f'"role" must be system, developer, user, assistant or tool, not {json.dumps(role)}'
        raise MessageError(cause, ".role")
    if role != "assistant" and entry.get("tool_calls"):
        raise MessageError(f'a {role} message cannot have "tool_calls"', ".tool_calls")
    # A tool may return null.
    has_content = "content" in entry if role == "tool" else entry.get("content") is not None
    if role != "assistant" and not has_content:
        raise MessageError(f'a {role} message needs "content"', ".content")
    return role
