"""What the models are asked about a candidate: how likely it is, and how likely it makes the request."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from needle.agent.chat.chat_format import ChatFormat
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.candidates import Likelihood
from needle.agent.choosing.results import record_text
from needle.agent.choosing.situation import Situation
from needle.model.request import single_token_mask

if TYPE_CHECKING:
    from needle.model.generation import Token

_LEAST_PROBABILITY = 1e-6
_MOST_REQUEST_TOKENS, _MOST_CALL_CHARS, _MOST_DESCRIPTION_CHARS, _MOST_RECORD_CHARS = 48, 400, 120, 120
_REVERSE_START = Conversation(
    system="You are shown a function call. Write the request that led to it.",
    messages=(
        Message("user", 'Order food to the door.\norder_meal(dish="pad thai", portions=2)'),
        Message("assistant", "get me two pad thais"),
        Message("user", 'Look up a word\'s meaning.\ndefine(word="ephemeral")'),
        Message("assistant", "What does ephemeral mean?"),
    ),
)


class Dictation:
    """A constraint that forces a text, so that the engine reports the probability of each of its tokens."""

    def __init__(self, tokens: Sequence[int], vocab_size: int):
        self.tokens, self._words, self._place = tokens, -(-vocab_size // 32), 0

    def allowed(self) -> np.ndarray:
        return single_token_mask(self.tokens[min(self._place, len(self.tokens) - 1)], self._words)

    def is_punctuation(self) -> bool:
        return False

    def advance(self, token: int) -> None:
        self._place += 1

    def rewind(self, count: int) -> None:
        self._place -= count


def log(probability: float) -> float:
    return math.log(max(probability, _LEAST_PROBABILITY))


def total(output: Sequence["Token"]) -> float:
    return sum(log(token.probability) for token in output)


def likelihood(output: Sequence["Token"], chat_format: ChatFormat) -> Likelihood:
    """`output` begins with the first call's opening."""
    named = name_length([token.id for token in output], chat_format)
    return Likelihood(total(output[:1]), total(output[1:named]), total(output[named:]))


def call_tokens(calls: Sequence[Call], chat_format: ChatFormat) -> list[int]:
    """The tokens of a turn that holds only `calls`, with its end."""
    question = Conversation(messages=(Message("user", "?"), Message("assistant", "", tuple(calls))))
    ids = chat_format.turn(question, 1)[1]
    return ids[len(chat_format.tokens_before_call(ids)) :]


def name_length(ids: Sequence[int], chat_format: ChatFormat) -> int:
    """How many of a call's tokens it takes to settle its tool."""
    reader = chat_format.read()
    for count, token in enumerate(ids, 1):
        if reader.feed(chat_format.reader_bytes([token])).name is not None:
            return count
    return len(ids)


def reverse_turn(
    calls: Sequence[Call], situation: Situation, chat_format: ChatFormat
) -> tuple[list[int], list[int]]:
    """A short prompt that shows only `calls`, and the request as its reply.

    A call's own likelihood suffers from an invented value, and this one from a value that was dropped.
    """
    lines = [
        situation.tools[name]["description"][:_MOST_DESCRIPTION_CHARS]
        for name in dict.fromkeys(c.name for c in calls)
    ]
    lines += [_with_records(call, situation) for call in calls]
    shown = "\n".join(lines)[:_MOST_CALL_CHARS] or "do_something()"
    exchange = _REVERSE_START.extended(Message("user", shown), Message("assistant", situation.request))
    prompt, reply = chat_format.turn(exchange, len(exchange.messages) - 1)
    return prompt, reply[:_MOST_REQUEST_TOKENS]


def _with_records(call: Call, situation: Situation) -> str:
    """An id that only a result has stated says nothing about the request, so its record takes its place."""
    arguments = dict(call.arguments)
    for key in situation.identifiers(call):
        if reference := situation.reference(arguments[key]):
            arguments[key] = record_text(reference.record)[:_MOST_RECORD_CHARS]
    written = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{call.name}({', '.join(written)})"
