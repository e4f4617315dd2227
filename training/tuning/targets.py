"""The positions of a round that have a loss, in chunks of one size, so that logits take bounded memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from needle.training.tuning.packing import Pack, Turn, round_up

CHUNK = 128


class Targets(NamedTuple):
    rows: np.ndarray  # [R]
    weights: np.ndarray  # [R, terms], 0 on padding
    wanted: np.ndarray  # token ids [R], or reference states [R, D]


def target_chunks(packs: Sequence[Pack], weights: dict[Turn, np.ndarray]) -> Iterator[Targets]:
    """The targets of the turns in `weights`, which are of one kind. A chunk has CHUNK for each device."""
    shares = [
        [
            Targets(rows, weights[turn], turn.ids[turn.start :] if turn.reference is None else turn.reference)
            for turn, rows in zip(pack.turns, pack.target_rows, strict=True)
            if turn in weights
        ]
        for pack in packs
    ]
    if not any(shares):
        return
    size = round_up(max(sum(len(each.rows) for each in share) for share in shares), CHUNK)
    sample = next(filter(None, shares))[0]
    padding = Targets(*(np.zeros((size, *array.shape[1:]), array.dtype) for array in sample))
    padded = [_joined([*share, padding]) for share in shares]
    for first in range(0, size, CHUNK):
        yield _joined([Targets(*(array[first : first + CHUNK] for array in share)) for share in padded])


def _joined(parts: list[Targets]) -> Targets:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
