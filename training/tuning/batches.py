"""The order of rows. It depends only on the seed, so a resumed run sees the batches of an unbroken one."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import count

import numpy as np

from needle.agent.conversation import Conversation


def catalogue_groups(conversations: Sequence[Conversation]) -> list[list[int]]:
    """The rows' indices, grouped by the prefix that they share."""
    groups = defaultdict(list)
    for index, conversation in enumerate(conversations):
        prefix = json.dumps([conversation.system, conversation.tools]).encode()
        groups[blake2b(prefix).digest()].append(index)
    return list(groups.values())


def batches(groups: list[list[int]], size: int, seed: int) -> Iterator[list[int]]:
    """Endless shuffled epochs. Rows of one catalogue stay together, since each catalogue in a batch costs."""
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        whole: list[list[int]] = []
        rest: list[int] = []
        for group in rng.permutation(len(groups)):
            rows = rng.permutation(groups[group]).tolist()
            spare = len(rows) % size
            rest += rows[:spare]
            whole += _cut(rows[spare:], size)
        whole += _cut(rest, size)
        yield from (whole[index] for index in rng.permutation(len(whole)))


def _cut(rows: list[int], size: int) -> list[list[int]]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]
