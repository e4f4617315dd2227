"""Chooses how much of a draft to verify. More rows make a step slower, and fewer may take an extra step."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from operator import mul

import numpy as np

from needle.model.engine import processor
from needle.model.engine.buckets import MAX_ROWS, bucket

# The time of a step with this many rows, relative to one row. `python benchmarks/speed --only steps`
# measures them. They only steer drafting, so rough figures serve other machines too.
_ROWS = (1, 2, 4, 8, 16, 32, 64, 256)
_COSTS = {
    "int8": (1, 1.15, 1.65, 3.0, 3.7, 5.0, 7.5, 23),
    "bfloat16": (1, 1.15, 1.6, 2.8, 3.0, 4.2, 7.5, 23),
    "emulated": (1, 1.2, 1.8, 3.1, 5, 8, 13, 42),
}


class DraftPolicy:
    def __init__(self, precision: str, requests: int):
        self._is_alone = requests == 1
        # Drafting stops when the chance that all of the draft is right falls below this. In a batch the
        # step happens anyway, so a draft saves little, and each wasted row costs its full share.
        self.least_chance = 0.08 if self._is_alone else min(0.7, 0.15 + 0.05 * requests)
        self._kind = (
            "emulated" if processor.emulates_bfloat16() else "int8" if precision == "int8" else "bfloat16"
        )

    def length(self, rows: int, chances: Sequence[float]) -> int:
        """How many drafted tokens to verify after `rows` known ones, given each token's chance."""
        return _cheapest_length(_step_costs(self._kind), rows, chances) if self._is_alone else len(chances)


@cache
def _step_costs(kind: str) -> list[float]:
    """The cost of a step, indexed by its number of rows before padding."""
    return np.interp([bucket(rows) for rows in range(MAX_ROWS + 1)], _ROWS, _COSTS[kind]).tolist()


def _cheapest_length(costs: list[float], rows: int, chances: Sequence[float]) -> int:
    """The length with the least expected time to reach the draft's first wrong token, by dynamic programming.

    A step also gives the token after its draft. If that is the one we left out, another step has to follow.
    """
    size = len(chances)
    reached = [*accumulate(chances, mul), 0.0]  # the chance that all tokens up to each index are right
    later = [0.0] * (size + 2)  # the expected time of the steps that start at each index
    length = 0
    for start in reversed(range(size + 1)):
        fed, chance = (1, reached[start - 1]) if start else (rows, 1.0)
        times = [chance * costs[fed + end - start] + later[end + 1] for end in range(start, size + 1)]
        later[start] = min(times)
        length = times.index(later[start])
    return length
