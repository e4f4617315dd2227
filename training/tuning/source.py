"""A source supplies the data of each step. The loss, and all that follows from it, is the trainer's work."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from needle.model.params import Params
from needle.training.tuning.kl_penalty import PenaltyTurn
from needle.training.tuning.rows import TokenizedTurn


@dataclass(frozen=True)
class TurnSequence:
    """The assistant's turns in one row, one side of a preference pair, or one episode."""

    turns: Sequence[TokenizedTurn]  # a turn that several sequences share is computed once
    chosen: Collection[TokenizedTurn]  # those that are worth imitating
    row: Mapping[str, Any] = field(default_factory=dict)  # the row, pair or task, as the user gave it
    reward: float | None = None
    advantage: float | None = None


@dataclass(frozen=True)
class Step:
    groups: Sequence[Sequence[TurnSequence]]  # the sequences of each row, pair or task
    penalty_turns: Sequence[PenaltyTurn] = ()
    metrics: dict[str, float] = field(default_factory=dict)  # such as the mean reward of the episodes

    @property
    def turns(self) -> list[TokenizedTurn]:
        """The distinct turns of the groups. If there are none, the weights stay as they are."""
        return list(dict.fromkeys(turn for group in self.groups for each in group for turn in each.turns))


class Source(Protocol):
    steps: int
    rows: int  # the number of rows or tasks that are trained on
    skipped: int  # the number of rows that were left out for being too long

    def step(self, step: int, tuned: Params) -> Step:
        """The data of `step`, which counts from 0. `tuned` holds the current weights, for sampling.

        The result must depend only on the arguments and the seed, so that a resumed run repeats it.
        """
