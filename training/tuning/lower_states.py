"""Keep the output of the frozen layers for turns that come back in every epoch.

The turns are computed in fixed groups, whatever batch first needs them. Their rounding therefore does not
depend on where a run was resumed.

Shapes: T the rows of a pack, D the hidden size.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from needle.training.tuning.packing import Pack
from needle.training.tuning.rows import TokenizedTurn

MOST_KEPT_BYTES = 2**28

Packer = Callable[[Sequence[TokenizedTurn]], list[list[Pack]]]
Computer = Callable[[list[Pack]], np.ndarray]  # one pack for each device -> [devices, T, D]
# How to get the states of a turn's round, then the device and the rows that are the turn's.
_Source = tuple[Callable[[], np.ndarray], int, np.ndarray]


class LowerStates:
    def __init__(self, pack: Packer, compute: Computer, hidden_size: int):
        self._pack, self._compute, self._hidden_size = pack, compute, hidden_size
        self._kept: dict[bytes, _Source] = {}

    def keep(self, turns: Sequence[TokenizedTurn]) -> None:
        """Keep the states of all `turns` once they are computed, or of none if they would not fit."""
        most_rows = MOST_KEPT_BYTES // (4 * self._hidden_size)
        if turns and sum(turn.reply_length for turn in turns) <= most_rows:  # spares packing a large set
            rounds = self._pack(turns)
            if sum(len(packs) * max(map(len, packs)) for packs in rounds) <= most_rows:
                self._kept = self._sources(rounds)

    def has_any(self, packs: Sequence[Pack]) -> bool:
        return any(_key(turn) in self._kept for pack in packs for turn in pack.turns)

    def of(self, packs: Sequence[Pack], rows: int) -> np.ndarray:
        """[devices * rows, D]. The turns that are not kept are computed now."""
        others = [turn for pack in packs for turn in pack.turns if _key(turn) not in self._kept]
        sources = self._kept | (self._sources(self._pack(others)) if others else {})
        states = np.zeros((len(packs), rows, self._hidden_size), np.float32)
        for share, pack in zip(states, packs, strict=True):
            for turn, own_rows in zip(pack.turns, pack.input_rows, strict=True):
                computed, device, source_rows = sources[_key(turn)]
                share[own_rows] = computed()[device, source_rows]
        return states.reshape(-1, self._hidden_size)

    def _sources(self, rounds: Sequence[list[Pack]]) -> dict[bytes, _Source]:
        sources: dict[bytes, _Source] = {}
        for packs in rounds:
            computed = cache(partial(self._compute, packs))
            for device, pack in enumerate(packs):
                for turn, rows in zip(pack.turns, pack.input_rows, strict=True):
                    sources[_key(turn)] = computed, device, rows
        return sources


def _key(turn: TokenizedTurn) -> bytes:
    return turn.ids[:-1].tobytes()
