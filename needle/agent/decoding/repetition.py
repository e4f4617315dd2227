"""Notices that a turn has fallen into a loop, so that it can be stopped before the token limit."""

import re
from collections.abc import Sequence

from needle.model.tokenizer import Tokenizer

MAX_DIGITS = 100  # a 256-bit integer has 78
_LEAST_LOOP_TOKENS, _MOST_LOOP_TOKENS = 64, 512
_LEAST_REPEATS = 8
_LONGEST_PERIOD = 32
_TOO_MANY_DIGITS = re.compile(rb"\d{%d}$" % MAX_DIGITS)


class RepetitionCheck:
    """A loop is an endless number, or a few tokens repeated for half of the turn's limit, or 512 tokens.

    Text that is copied from the prompt is never a loop.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], max_new_tokens: int):
        self._tokenizer, self._prompt = tokenizer, prompt
        self._window = min(max(_LEAST_LOOP_TOKENS, max_new_tokens // 2), _MOST_LOOP_TOKENS)

    def __call__(self, output: Sequence[int]) -> bool:
        to_bytes = self._tokenizer.to_bytes
        if to_bytes(output[-1:]).isdigit():
            digits = _TOO_MANY_DIGITS.search(to_bytes(output[-MAX_DIGITS:])[-MAX_DIGITS:])
            if digits and digits[0] not in to_bytes(self._prompt):
                return True
        if len(output) < self._window:
            return False
        tail = output[-self._window :]
        periods = range(1, min(self._window // _LEAST_REPEATS, _LONGEST_PERIOD) + 1)
        is_periodic = any(tail[period:] == tail[:-period] for period in periods)
        return is_periodic and to_bytes(tail) not in to_bytes(self._prompt)
