"""Drafting by prompt lookup: guess that the output repeats something that is already in the text."""

from collections.abc import Sequence

import numpy as np

from needle.model.engine.request import Guess, allows
from needle.model.tokenizer import Tokenizer


class LookupDrafter:
    """Continue as the text went on when its last few bytes appeared before.

    It matches bytes, not tokens, since a word copied into quotes loses its space and is tokenized anew.
    """

    _CHANCE_BY_MATCH = ((24, 0.9), (12, 0.75), (7, 0.55), (4, 0.35))
    _PRIOR_WEIGHT = 3  # how many guesses those chances count for, beside the outcomes in this output

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]):
        self._tokenizer = tokenizer
        self._prompt = tokenizer.to_bytes(prompt)
        self._guesses: dict[int, tuple[int, int]] = {}  # the match's length and the token, by position

    def guess(self, output: Sequence[int], allowed: np.ndarray | None) -> Guess | None:
        self._guesses.pop(len(output), None)
        text = self._prompt + self._tokenizer.to_bytes(output)
        for length, chance in self._CHANCE_BY_MATCH:
            start = text.rfind(text[-length:], 0, -1)
            if start >= 0:
                following = text[start + length : start + length + 32].decode(errors="ignore")
                token = first_token(self._tokenizer, following, allowed)
                if token is not None:
                    self._guesses[len(output)] = length, token
                    return Guess(token, self._chance(length, chance, output))
        return None

    def _chance(self, length: int, prior: float, output: Sequence[int]) -> float:
        """An answer that quotes a result repeats far more than a story does, so the outcomes so far count."""
        earlier = [(at, token) for at, (other, token) in self._guesses.items() if other == length]
        hits = [output[at] == token for at, token in earlier if at < len(output)]
        return (self._PRIOR_WEIGHT * prior + sum(hits)) / (self._PRIOR_WEIGHT + len(hits))


def first_token(tokenizer: Tokenizer, text: str, allowed: np.ndarray | None) -> int | None:
    """The token that `text` begins with, if it is allowed."""
    tokens = tokenizer.encode(text, continuation=True)
    return tokens[0] if tokens and allows(allowed, tokens[0]) else None
