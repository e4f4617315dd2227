"""How a grammar reaches the engine, which knows nothing of tools."""

from typing import Protocol

import numpy as np


class Constraint(Protocol):
    """The state of one generation under a grammar."""

    def allowed(self) -> np.ndarray:
        """What may come next: uint32 [ceil(V / 32)], bit `t % 32` of word `t // 32` for token t."""

    def is_scaffold(self) -> bool:
        """Whether the next token, if only one is allowed, says nothing of the model and needs no logits."""

    def advance(self, token: int) -> None: ...

    def rewind(self, count: int) -> None:
        """Drop the last `count` tokens. Those before them are then final."""


def allows(mask: np.ndarray | None, token: int) -> bool:
    return mask is None or bool(mask[token // 32] >> (token % 32) & 1)


def only_token(mask: np.ndarray | None) -> int | None:
    """The one token that `mask` allows, if it is just one."""
    if mask is None or np.count_nonzero(mask) != 1:
        return None
    word = int(mask.argmax())
    bits = int(mask[word])
    return 32 * word + bits.bit_length() - 1 if bits.bit_count() == 1 else None
