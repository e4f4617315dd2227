"""What each step trains on: a batch of the user's rows, and the guard's turns."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from needle.errors import DataError
from needle.training.data import Example
from needle.training.recipe import Recipe
from needle.training.synthesis.values import swap_values
from needle.training.tuning.batches import batches, catalogue_groups, epoch
from needle.training.tuning.guard import Guard
from needle.training.tuning.packing import Turn
from needle.training.tuning.rows import Renderer, read_rows


class Course:
    def __init__(self, examples: list[Example], renderer: Renderer, recipe: Recipe):
        self._renderer, self._recipe = renderer, recipe
        rows = [example.conversation for example in examples]
        if recipe.variants:
            # A row with few variants, such as a refusal, is repeated, which keeps the data's balance.
            pairs = zip(rows, swap_values(rows, recipe.variants, recipe.seed), strict=True)
            rows = rows + [each for row, new in pairs for each in islice(cycle([*new, row]), recipe.variants)]
        rendered = [renderer.turns(row) for row in rows]
        too_long = [example.where for example, turns in zip(examples, rendered, strict=False) if not turns]
        limit = f"longer than {renderer.max_length:,} tokens (max_length, or the model's context)"
        if len(too_long) == len(examples):
            raise DataError(f"every row is {limit}, so nothing can be trained")
        if too_long:
            message = (
                f"skipping {len(too_long):,} of {len(examples):,} rows {limit}, the first at {too_long[0]}"
            )
            warnings.warn(message, stacklevel=1)
        self._rows = [row for row, turns in zip(rows, rendered, strict=True) if turns]
        self._turns = [turns for turns in rendered if turns]
        self._replay = [row.conversation for row in read_rows(recipe.replay)] if recipe.kl_weight else []
        self.rows, self.skipped = len(self._rows), len(too_long)
        self._groups = catalogue_groups(self._rows)
        self.steps = recipe.steps or math.ceil(
            recipe.epochs * len(epoch(self._groups, recipe.batch_size, recipe.seed, 0))
        )
        self.longest_reply = max(turn.targets for turns in self._turns for turn in turns)

    def lessons(self, references: Callable[[Sequence[Turn]], dict[Turn, np.ndarray]]) -> Iterator[list[Turn]]:
        """Each step's turns, without end. `references` gives the starting model's states for the guard."""
        size, seed = self._recipe.batch_size, self._recipe.seed
        guard = None
        if self._replay:
            options = {"steps": self.steps, "batch_size": size, "seed": seed}
            guard = Guard(self._rows, self._replay, self._renderer, references, **options)
        return (
            [turn for row in batch for turn in self._turns[row]] + (guard.turns(step, batch) if guard else [])
            for step, batch in enumerate(batches(self._groups, size, seed))
        )
