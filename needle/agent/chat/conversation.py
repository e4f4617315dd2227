"""The one conversation type, shared by the agent, evaluation and training."""

import json
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import Any, Literal

from needle.agent.chat.call_like import could_be_misread, has_tagged_call


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.arguments}


@dataclass(frozen=True)
class Message:
    """One turn. A "tool" message holds one call's result; results follow their calls in order."""

    role: Literal["user", "assistant", "tool"]
    content: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    context_only: bool = False  # true for an assistant turn that is neither trained on nor scored
    decision_only: bool = False  # true for words of which training learns only that they are not a call
    # What the endpoint that wrote this turn must get back with it. It is never stored.
    echo: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_target(self) -> bool:
        """Whether training learns this message and evaluation scores it."""
        return self.role == "assistant" and not self.context_only


@dataclass(frozen=True)
class Conversation:
    tools: tuple[dict[str, Any], ...] = ()  # {"name", "description", "parameters"} each
    messages: tuple[Message, ...] = ()
    system: str | None = None

    def extended(self, *messages: Message) -> "Conversation":
        return replace(self, messages=(*self.messages, *messages))

    def before(self, index: int) -> "Conversation":
        """The conversation as it stood when message `index` was about to be written."""
        return replace(self, messages=self.messages[:index])

    def exchanges(self) -> list[tuple[Message, ...]]:
        """Each of the user's messages, with all that follows it before the next."""
        starts = [place for place, message in enumerate(self.messages) if message.role == "user"]
        return [self.messages[start:end] for start, end in pairwise([*starts, len(self.messages)])]

    def to_row(self) -> dict[str, Any]:
        """The conversation as a data row in OpenAI chat form, which `read_examples` reads back unchanged."""
        messages: list[dict[str, Any]] = []
        if self.system:
            messages.append({"role": "system", "content": self.system})
        numbers = count(1)
        unanswered: list[str] = []
        has_calls, names = any(m.calls for m in self.messages), [tool["name"] for tool in self.tools]
        for message in self.messages:
            entry: dict[str, Any] = {"role": message.role, "content": message.content}
            if message.reasoning:
                entry["reasoning"] = message.reasoning
            if message.context_only:
                entry["weight"] = 0
            if message.decision_only:
                entry["decision_only"] = True
            # In a row that has "tool_calls", the reader looks at the text only for tags.
            if message.role == "assistant" and (
                has_tagged_call(message.content) if has_calls else could_be_misread(message.content, names)
            ):
                entry["literal"] = True
            if message.calls:
                entry["tool_calls"] = [_openai_call(call, f"call_{next(numbers)}") for call in message.calls]
                unanswered = [call["id"] for call in entry["tool_calls"]]
            if message.role == "tool" and unanswered:
                entry["tool_call_id"] = unanswered.pop(0)
            messages.append(entry)
        return {"tools": json.loads(json.dumps(self.tools)), "messages": messages}


def _openai_call(call: Call, call_id: str) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": function}
