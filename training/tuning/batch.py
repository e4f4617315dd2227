"""What a loss is given: the turns of one step, with the model's values for their reply tokens."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from needle.errors import TrainingError
from needle.training.tuning.packing import CHUNK, round_up
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.source import Step


class Batch:
    """A sequence is a row, one side of a pair, or an episode. A group has those of one row, pair or task.

    Each reply starts at column 0, and every array is 0 beyond its end. The model's values are computed only
    if the loss uses them. They are JAX tracers, and all else is NumPy or plain Python.
    """

    log_probs: jax.Array  # [turns, tokens]
    reference_log_probs: jax.Array  # [turns, tokens]: the starting model's
    decision_log_probs: jax.Array  # [turns, tokens]: of starting a call at this token, or of not doing so
    entropy: jax.Array  # [turns, tokens]: of the distribution that the token comes from

    def __init__(self, step: Step, recipe: Recipe, call_token: int):
        self.recipe = recipe
        groups = filter(None, ([each for each in group if each.turns] for group in step.groups))
        sequences = [(number, each) for number, group in enumerate(groups) for each in group]
        entries = [(g, s, each, turn) for s, (g, each) in enumerate(sequences) for turn in each.turns]
        group_numbers, sequence_numbers, self._owners, self.turns = zip(*entries, strict=True)
        self.groups, self.sequences = np.array(group_numbers), np.array(sequence_numbers)  # [turns], from 0
        self.rows: list[Mapping[str, Any]] = [dict(each.row) for each in self._owners]  # [turns]
        self.is_chosen = np.array([turn in each.chosen for *_, each, turn in entries])  # [turns]

        replies = [turn.ids[turn.start :] for turn in self.turns]
        # Few widths mean few programs to compile for the loss.
        columns = np.arange(round_up(max(map(len, replies)), CHUNK))
        self.mask = columns < np.array([len(reply) for reply in replies])[:, None]  # [turns, tokens]
        self.ids = np.zeros(self.mask.shape, np.int32)  # [turns, tokens]
        self.ids[self.mask] = np.concatenate(replies)
        self.is_call = self.ids[:, 0] == call_token  # [turns]
        self.is_call &= [not turn.decision_only for turn in self.turns]

    @property
    def rewards(self) -> np.ndarray:
        """[turns]: the reward of each turn's episode."""
        return _of_episodes([each.reward for each in self._owners])

    @property
    def advantages(self) -> np.ndarray:
        """[turns]: that reward minus the mean of its task's episodes, over their standard deviation."""
        return _of_episodes([each.advantage for each in self._owners])

    def sum_sequences(self, values: Any) -> jax.Array:
        """[turns, tokens] -> [sequences]"""
        return _sums(values, self.mask, self.sequences)

    def sum_pairs(self, values: Any) -> tuple[jax.Array, jax.Array]:
        """[turns, tokens] -> [pairs] for the chosen sides, and [pairs] for the rejected ones."""
        if self.recipe.objective != "dpo":
            raise TrainingError('only the recipe "dpo" has pairs')
        chosen, rejected = (self.mask & side[:, None] for side in (self.is_chosen, ~self.is_chosen))
        return _sums(values, chosen, self.groups), _sums(values, rejected, self.groups)


def _sums(values: Any, mask: np.ndarray, segments: np.ndarray) -> jax.Array:
    return jax.ops.segment_sum(jnp.sum(values, axis=1, where=mask), segments, int(segments[-1]) + 1)


def _of_episodes(values: list[float | None]) -> np.ndarray:
    if None in values:
        raise TrainingError("only the episodes of an environment have rewards and advantages")
    return np.array(values, np.float32)
