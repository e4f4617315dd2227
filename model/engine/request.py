"""What a caller asks of the engine. This file does not import JAX, so the agent can check settings early."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from needle.model.engine.cache import KVCache
    from needle.model.engine.unmerged import UnmergedAdapter

LogitsProcessor = Callable[[list[int], np.ndarray], np.ndarray]  # (the output so far, logits [V]) -> [V]


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 is greedy
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < inf:
            raise ValueError(f"temperature must be 0 or more, got {self.temperature!r}")
        if self.top_k is not None and self.top_k < 1:
            raise ValueError(f"top_k must be 1 or more, got {self.top_k!r}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, got {self.top_p!r}")


GREEDY = Sampling()


@dataclass(frozen=True)
class Penalties:
    """A logits processor with the penalties and the bias of OpenAI's API. Only the output's tokens count."""

    frequency: float = 0.0  # subtracted from a token's logit for each time that it was written
    presence: float = 0.0  # subtracted once if it was written at all
    bias: tuple[tuple[int, float], ...] = ()  # token ids, and what to add to their logits

    def __call__(self, output: list[int], logits: np.ndarray) -> np.ndarray:
        counts = np.bincount(np.array(output, int), minlength=len(logits))  # [V]
        scores = logits - self.frequency * counts - self.presence * (counts > 0)
        for token, bias in self.bias:
            scores[token] += bias
        return scores


class Constraint(Protocol):
    """The state of one generation under a grammar. The engine knows nothing else about tools."""

    def allowed(self) -> np.ndarray:
        """The tokens that may come next, as uint32 [ceil(V / 32)]. Token t is bit t % 32 of word t // 32."""

    def is_punctuation(self) -> bool:
        """Whether the next token, if only one is allowed, is mere syntax and so needs no probability."""

    def advance(self, token: int) -> None: ...

    def rewind(self, count: int) -> None:
        """Drop the last `count` tokens. Those before them are then final."""


class Guess(NamedTuple):
    token: int
    chance: float  # a rough probability that the model agrees


class Drafter(Protocol):
    """Guesses the next token without the model. A wrong guess costs time, but never changes the output."""

    def guess(self, output: Sequence[int], allowed: np.ndarray | None) -> Guess | None: ...


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    max_new_tokens: int
    seed: int = 0
    sampling: Sampling = GREEDY
    constraint: Constraint | None = None
    drafter: Drafter | None = None
    watch: tuple[int, ...] = ()  # at most two tokens, whose joint probability is recorded at every position
    processor: LogitsProcessor | None = None
    should_stop: Callable[[Sequence[int]], bool] | None = None  # sees the output after each token
    first_output: Sequence[int] = ()  # the output begins with these; the constraint is already past them
    keep_masks: bool = False  # whether the generation keeps the tokens that were allowed at each position
    alternatives: int = 0  # how many of the likeliest tokens to record at each position
    scores_prompt: bool = False  # whether to measure the prompt's tokens too, so that none comes from a cache
    state_layers: tuple[int, ...] = ()  # the layers whose outputs the generation keeps at each position
    adapter: "UnmergedAdapter | None" = None  # applied to this request alone
    store_cache: bool = True  # whether any later prompt may start from its keys and values
    continues: bool = False  # an earlier one that has just ended, so it waits for no other prompt to be read
    hold_cache: bool = False  # whether the finished generation keeps them, for another request's `source`
    source: "KVCache | None" = (
        None  # a cache of the same adapter to start from, which no store need still have
    )


def allows(mask: np.ndarray | None, token: int) -> bool:
    return mask is None or bool(mask[token // 32] >> (token % 32) & 1)


def single_token_mask(token: int, words: int) -> np.ndarray:
    """The mask, uint32 [words], that allows nothing but `token`."""
    mask = np.zeros(words, np.uint32)
    mask[token // 32] = 1 << token % 32
    return mask


def only_token(mask: np.ndarray | None) -> int | None:
    """The token that `mask` allows, if it allows exactly one."""
    if mask is None or np.count_nonzero(mask) != 1:
        return None
    word = int(mask.argmax())
    bits = int(mask[word])
    return 32 * word + bits.bit_length() - 1 if bits.bit_count() == 1 else None
