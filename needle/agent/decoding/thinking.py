"""The budget of a thought. Once it is spent, the thought is closed for the model, which then answers."""

import numpy as np

from needle.agent.chat.chat_format import ChatFormat
from needle.errors import WeightsError, checked_count
from needle.model.engine.request import Constraint, allows, single_token_mask

DEFAULT_BUDGET = 512


def checked_budget(thinking: bool, thinking_budget: int | None) -> int:
    """The budget that the two public options ask for, which is 0 if thinking is off."""
    if not isinstance(thinking, bool):
        raise ValueError(f"thinking must be True or False, got {thinking!r}")
    if thinking_budget is None:
        return DEFAULT_BUDGET if thinking else 0
    if not thinking:
        raise ValueError("thinking_budget needs thinking=True")
    return checked_count("thinking_budget", thinking_budget, 1)


class CannotThink(WeightsError):
    """Thinking was asked of a model that has none."""


def check_thinks(chat_format: ChatFormat) -> None:
    if not chat_format.thinks:
        raise CannotThink("this model's chat template has no thinking, so turn thinking off")


class ThinkingBudget:
    """A `Constraint` around the turn's grammar, or around none when decoding is unconstrained."""

    def __init__(self, grammar: Constraint | None, chat_format: ChatFormat, vocab_size: int, budget: int):
        self._grammar, self._tokenizer, self._budget = grammar, chat_format.tokenizer, budget
        self._opening, self._closing = map(
            self._tokenizer.control_tokens.get, chat_format.syntax.thinking_tags
        )
        self._line_break = self._tokenizer.encode("\n", continuation=True)[0]
        self._mask_words = -(-vocab_size // 32)
        self._tokens: list[int] = []

    @property
    def error(self) -> str | None:
        return getattr(self._grammar, "error", None)

    def allowed(self) -> np.ndarray:
        bits = self._grammar.allowed() if self._grammar else np.full(self._mask_words, 2**32 - 1, np.uint32)
        token = self._due_token()
        # In the middle of a character, the grammar allows neither token, and the character is finished first.
        return single_token_mask(token, len(bits)) if token is not None and allows(bits, token) else bits

    def is_punctuation(self) -> bool:
        return self._grammar is None or self._grammar.is_punctuation()

    def advance(self, token: int) -> None:
        self._tokens.append(token)
        if self._grammar:
            self._grammar.advance(token)

    def rewind(self, count: int) -> None:
        del self._tokens[len(self._tokens) - count :]
        if self._grammar:
            self._grammar.rewind(count)

    def _due_token(self) -> int | None:
        """A thought that has spent its budget ends as one does in training: a line break, then the tag."""
        tokens = self._tokens
        if len(tokens) < self._budget or self._opening not in tokens or self._closing in tokens:
            return None
        return self._closing if self._tokenizer.to_bytes(tokens[-1:]).endswith(b"\n") else self._line_break
