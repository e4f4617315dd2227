"""Lay turns out as a prefix tree, so that what they share is computed once.

Turns are sorted, and each adds only the tokens after those that it shares with the one before. A token's
descendants are then the run of rows up to `ends`, and row i may attend to row j when j <= i < ends[j].

Shapes: T rows, cut into tiles of TILE; P the most ancestors of a tile.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

TILE = 128


@dataclass(frozen=True, eq=False)
class Turn:
    """A prompt and its reply. The model learns the reply's tokens or, given `reference`, a distribution."""

    ids: np.ndarray  # [length]
    start: int  # of the reply
    reference: np.ndarray | None = None  # [reply, D]: the starting model's last hidden states

    @property
    def targets(self) -> int:
        return len(self.ids) - self.start


class Layout(NamedTuple):
    ids: np.ndarray  # [T]
    positions: np.ndarray  # [T]
    ends: np.ndarray  # [T]
    ancestors: np.ndarray  # [T / TILE, P]: the rows before a tile that it may see, padded with -1


class Pack:
    """One device's share of a forward pass."""

    def __init__(self, turns: Sequence[Turn]):
        self.turns = sorted(turns, key=_order)
        self.target_rows: list[np.ndarray] = []  # for each turn, the rows that predict its reply
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._ends = np.zeros(sum(len(turn.ids) for turn in turns), np.int32)
        path = np.zeros(0, np.int32)
        for turn, shared in zip(self.turns, _shared_lengths(self.turns), strict=True):
            new = turn.ids[shared:-1]
            path = np.concatenate([path[:shared], len(self) + np.arange(len(new), dtype=np.int32)])
            self._ids += new.tolist()
            self._positions += range(shared, shared + len(new))
            self._ends[path] = len(self)
            self.target_rows.append(path[turn.start - 1 :])

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def depth(self) -> int:
        return max(self._positions[::TILE], default=0)

    def layout(self, rows: int, depth: int) -> Layout:
        spare = (0, rows - len(self))
        ends = np.concatenate([self._ends[: len(self)], np.arange(len(self), rows, dtype=np.int32) + 1])
        ancestors = np.full((rows // TILE, depth), -1, np.int32)
        for tile, first in enumerate(range(0, len(self), TILE)):
            above = np.flatnonzero(ends[:first] > first)
            ancestors[tile, : len(above)] = above
        ids, positions = (np.pad(np.array(each, np.int32), spare) for each in (self._ids, self._positions))
        return Layout(ids, positions, ends, ancestors)


def pack_rounds(turns: Sequence[Turn], pack_tokens: int, devices: int) -> list[list[Pack]]:
    """The turns as rounds of one pack a device. A pack outgrows `pack_tokens` only for a long prompt."""
    turns = sorted(turns, key=_order)
    groups: list[list[Turn]] = []
    room = 0
    for turn, shared in zip(turns, _shared_lengths(turns), strict=True):
        room -= len(turn.ids) - 1 - shared
        if room < 0 or not groups:
            groups.append([])
            room = max(pack_tokens - len(turn.ids), len(turn.ids) // 4)
        groups[-1].append(turn)
    while len(groups) % devices:
        largest = max(groups, key=len)
        groups.append(largest[len(largest) // 2 :])
        del largest[len(largest) // 2 :]
    packs = sorted(map(Pack, groups), key=len)  # a round is padded to its longest pack
    return [packs[first : first + devices] for first in range(0, len(packs), devices)]


def joint_layout(packs: Sequence[Pack]) -> Layout:
    """The packs padded to one shape, and joined along the first axis."""
    rows, depth = round_up(max(map(len, packs)), TILE), round_up(max(pack.depth for pack in packs), TILE)
    layouts = [pack.layout(rows, depth) for pack in packs]
    return Layout(*map(np.concatenate, zip(*layouts, strict=True)))


def round_up(count: int, step: int) -> int:
    return max(1, -(-count // step)) * step


def _order(turn: Turn) -> bytes:
    return turn.ids[:-1].tobytes()


def _shared_lengths(turns: Sequence[Turn]) -> list[int]:
    """How many input tokens each turn has in common with the one before it."""
    lengths = []
    previous = np.zeros(0, np.int32)
    for turn in turns:
        inputs = turn.ids[:-1]
        common = min(len(previous), len(inputs))
        lengths.append(int(np.argmax(np.append(previous[:common] != inputs[:common], True))))
        previous = inputs
    return lengths
