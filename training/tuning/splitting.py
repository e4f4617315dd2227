"""Choose the rows or tasks that are held out. A family of related ones is never divided."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from needle.training.tuning.recipe import Recipe

MAX_HELD_OUT = 200


def held_out_indices(families: Iterable[Sequence[int]], keys: Sequence[Any], recipe: Recipe) -> set[int]:
    """The draw depends on the seed and on each item's key, and not on the order of the items."""

    def draw(family: Sequence[int]) -> bytes:
        return hashlib.blake2b(min(json.dumps([recipe.seed, keys[i]]) for i in family).encode()).digest()

    share = int(recipe.held_out * len(keys))
    held_out: set[int] = set()
    for family in sorted((family for family in families if len(family) <= share), key=draw):
        if held_out and len(held_out) + len(family) > min(share, MAX_HELD_OUT):
            break
        held_out.update(family)
    return held_out
