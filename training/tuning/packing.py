"""Pack turns into a prefix tree, so that the tokens that they share are computed once.

The turns are sorted, and each adds only the tokens that it does not share with the previous turn. Each token
gets one row. Its descendants are the rows that follow it up to `ends`, so row i may attend to row j when
j <= i < ends[j].

Shapes: T rows, which are cut into tiles of TILE rows; R the reply tokens of a chunk.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from needle.training.tuning.rows import TokenizedTurn

TILE = 128
CHUNK = 128  # the number of reply tokens whose logits a device holds at once


class ReplyChunk(NamedTuple):
    rows: np.ndarray  # [R]: the rows that predict reply tokens
    real: np.ndarray  # [R]: false on padding
    inputs: Any  # a tree of arrays [R, ...], which the objective supplied


class PackLayout(NamedTuple):
    ids: np.ndarray  # [T]
    positions: np.ndarray  # [T]
    ends: np.ndarray  # [T]
    parents: np.ndarray  # [T]: the row of the token before, or 0 at position 0


class Pack:
    """One device's share of a forward pass."""

    def __init__(self, turns: Sequence[TokenizedTurn]):
        self.turns = sorted(turns, key=_order)
        self.input_rows: list[np.ndarray] = []  # for each turn, the rows of all its tokens but the last
        self.reply_rows: list[np.ndarray] = []  # for each turn, the rows that predict its reply
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._ends, self._parents = np.zeros((2, sum(len(turn.ids) for turn in turns)), np.int32)
        path = np.zeros(0, np.int32)
        for turn, shared in zip(self.turns, _shared_lengths(self.turns), strict=True):
            new = turn.ids[shared:-1]
            path = np.concatenate([path[:shared], len(self) + np.arange(len(new), dtype=np.int32)])
            self._ids += new.tolist()
            self._positions += range(shared, shared + len(new))
            self._ends[path] = len(self)
            self._parents[path[1:]] = path[:-1]
            self.input_rows.append(path)
            self.reply_rows.append(path[turn.reply_positions - 1])

    def __len__(self) -> int:
        return len(self._ids)

    def layout(self, rows: int) -> PackLayout:
        spare = (0, rows - len(self))
        ends = np.concatenate([self._ends[: len(self)], np.arange(len(self), rows, dtype=np.int32) + 1])
        ids, positions = (np.pad(np.array(each, np.int32), spare) for each in (self._ids, self._positions))
        return PackLayout(ids, positions, ends, np.pad(self._parents[: len(self)], spare))


def pack_rounds(turns: Sequence[TokenizedTurn], pack_tokens: int, devices: int) -> list[list[Pack]]:
    """Split the turns into rounds of one pack per device. Only a long prompt exceeds `pack_tokens`."""
    turns = sorted(turns, key=_order)
    shared, start = _shared_lengths(turns), 0
    groups: list[list[TokenizedTurn]] = []
    while start < len(turns):
        end = _end_of_pack(turns, shared, start, pack_tokens)
        groups.append(turns[start:end])
        start = end
    while len(groups) % devices:
        largest = max(groups, key=len)
        groups.append(largest[len(largest) // 2 :])
        del largest[len(largest) // 2 :]
    packs = sorted(map(Pack, groups), key=len)  # a round is padded to its longest pack
    return [packs[first : first + devices] for first in range(0, len(packs), devices)]


def _end_of_pack(turns: Sequence[TokenizedTurn], shared: Sequence[int], start: int, pack_tokens: int) -> int:
    """The next pack repeats what its first turn shares, so a pack ends early if that saves a catalogue."""
    size = len(turns[start].ids)
    most, repeated = max(pack_tokens, size + size // 4), {}
    for end in range(start + 1, len(turns)):
        repeated[end] = shared[end] // TILE / size
        if (size := size + len(turns[end].ids) - 1 - shared[end]) > most:
            return min(reversed(repeated), key=repeated.__getitem__)
    return len(turns)


def joint_layout(packs: Sequence[Pack]) -> PackLayout:
    """The packs padded to one shape, and joined along the first axis."""
    rows = round_up(max(map(len, packs)), TILE)
    layouts = [pack.layout(rows) for pack in packs]
    return PackLayout(*map(np.concatenate, zip(*layouts, strict=True)))


def reply_chunks(packs: Sequence[Pack], inputs: Mapping[TokenizedTurn, Any]) -> Iterator[ReplyChunk]:
    """The reply tokens of the turns in `inputs`, in chunks that have CHUNK tokens for each pack."""
    shares = [
        [
            ReplyChunk(rows, np.ones(len(rows), bool), inputs[turn])
            for turn, rows in zip(pack.turns, pack.reply_rows, strict=True)
            if turn in inputs
        ]
        for pack in packs
    ]
    if not any(shares):
        return
    size = round_up(max(sum(len(each.rows) for each in share) for share in shares), CHUNK)
    # Padding repeats a real token's inputs. Zeros could make a loss NaN, as an all-false token mask would.
    repeated = jax.tree.map(lambda array: array[:1].repeat(size, 0), next(filter(None, shares))[0].inputs)
    padding = ReplyChunk(np.zeros(size, np.int32), np.zeros(size, bool), repeated)
    padded = [_joined([*share, padding]) for share in shares]
    for first in range(0, size, CHUNK):
        yield _joined([jax.tree.map(itemgetter(slice(first, first + CHUNK)), share) for share in padded])


def round_up(count: int, step: int) -> int:
    return max(1, -(-count // step)) * step


def _joined(chunks: list[ReplyChunk]) -> ReplyChunk:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)


def _order(turn: TokenizedTurn) -> bytes:
    return turn.ids[:-1].tobytes()


def _shared_lengths(turns: Sequence[TokenizedTurn]) -> list[int]:
    """How many input tokens each turn has in common with the one before it."""
    lengths = []
    previous = np.zeros(0, np.int32)
    for turn in turns:
        inputs = turn.ids[:-1]
        common = min(len(previous), len(inputs))
        lengths.append(int(np.argmax(np.append(previous[:common] != inputs[:common], True))))
        previous = inputs
    return lengths
