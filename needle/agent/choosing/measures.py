"""Measures how likely a writer finds a turn with calls, whether or not it wrote that turn."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from needle.agent.chat.chat_format import ChatFormat
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.candidates import Likelihood
from needle.model.engine.request import single_token_mask

if TYPE_CHECKING:
    from needle.model.engine.generation import Token

_LEAST_PROBABILITY = 1e-6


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


def likelihood(output: Sequence["Token"], start: int, chat_format: ChatFormat) -> Likelihood:
    """The first call opens at `start`. After words, the line break before it has already decided to call."""
    named = start + name_length([token.id for token in output[start:]], chat_format)
    parts = output[max(start - 1, 0) : start + 1], output[start + 1 : named], output[named:]
    return Likelihood(*map(total, parts))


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
