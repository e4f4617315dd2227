"""The order of rows. It depends only on the seed, so resuming a run does not change its batches."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import count

import numpy as np

from needle.agent.chat.conversation import Conversation
from needle.training.tuning.recipe import Recipe


class BatchOrder:
    """The number of steps in a run, and the rows of each. `groups` are those of `catalogue_groups`."""

    def __init__(self, groups: list[list[int]], recipe: Recipe):
        self._epoch = lru_cache(1)(partial(epoch, groups, recipe.batch_size, recipe.seed))
        self._epoch_steps = len(self._epoch(0))  # every epoch has the same number of batches
        self.steps = recipe.steps or math.ceil(recipe.epochs * self._epoch_steps)
        self.repeats = self.steps >= 2 * self._epoch_steps  # whether every row comes back

    def batch(self, step: int) -> list[int]:
        number, index = divmod(step, self._epoch_steps)
        return self._epoch(number)[index]


def prefix_digests(conversations: Sequence[Conversation]) -> Iterator[bytes]:
    """For each row, a hash of its tools and system prompt."""
    catalogues: dict[int, bytes] = {}  # keyed by identity, since rows can share a catalogue of megabytes
    for conversation in conversations:
        if id(conversation.tools) not in catalogues:
            catalogues[id(conversation.tools)] = blake2b(json.dumps(conversation.tools).encode()).digest()
        yield blake2b(catalogues[id(conversation.tools)] + json.dumps(conversation.system).encode()).digest()


def catalogue_groups(conversations: Sequence[Conversation]) -> list[list[int]]:
    """The rows' indices, grouped by the prefix that they share."""
    groups = defaultdict(list)
    for index, prefix in enumerate(prefix_digests(conversations)):
        groups[prefix].append(index)
    return list(groups.values())


def batches(groups: list[list[int]], size: int, seed: int) -> Iterator[list[int]]:
    return (batch for number in count() for batch in epoch(groups, size, seed, number))


def epoch(groups: list[list[int]], size: int, seed: int, number: int) -> list[list[int]]:
    """Shuffled batches of at most `size` rows. Splitting a group repeats its prefix, so it is rare."""
    rng = np.random.default_rng([seed, number])
    pieces = [
        piece.tolist()
        for group in rng.permutation(len(groups))
        for piece in np.array_split(rng.permutation(groups[group]), -(-len(groups[group]) // size))
    ]
    cut: list[list[int]] = []
    for piece in sorted(pieces, key=len):
        if not cut or len(cut[-1]) + len(piece) > size:
            cut.append([])
        cut[-1] += piece
    return [cut[index] for index in rng.permutation(len(cut))]
