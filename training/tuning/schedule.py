"""What each step of supervised training sees: a batch of the user's rows, and turns for the KL penalty."""

import warnings
from collections.abc import Sequence
from itertools import cycle, islice

from needle.errors import DataError
from needle.model.params import Params
from needle.training.data import Example
from needle.training.data.families import user_words
from needle.training.synthesis.values import swap_values
from needle.training.tuning.batches import BatchOrder, catalogue_groups
from needle.training.tuning.kl_penalty import PenaltySchedule, StartingStates
from needle.training.tuning.objective import Step
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import TokenizedTurn, TurnTokenizer


class SupervisedSchedule:
    def __init__(
        self,
        examples: list[Example],
        tokenizer: TurnTokenizer,
        recipe: Recipe,
        starting_states: StartingStates,
        held_out: Sequence[Example] = (),
    ):
        rows = [example.conversation for example in examples]
        if recipe.variants:
            # With another value, a row may become the very request of a held-out one.
            scored = {repr(user_words(example.conversation)) for example in held_out}
            variants = [
                [each for each in new if repr(user_words(each)) not in scored]
                for new in swap_values(rows, recipe.variants, recipe.seed)
            ]
            # A row with too few variants, such as a refusal, is repeated, so the data keeps its balance.
            pairs = zip(rows, variants, strict=True)
            rows = rows + [each for row, new in pairs for each in islice(cycle([*new, row]), recipe.variants)]
        tokenized = [tokenizer.turns(row) for row in rows]
        self.skipped = report_too_long(examples, list(map(bool, tokenized)), tokenizer)
        self._rows = [row for row, turns in zip(rows, tokenized, strict=True) if turns]
        self._turns = [turns for turns in tokenized if turns]
        self._order = BatchOrder(catalogue_groups(self._rows), recipe)
        self.rows, self.steps = len(self._rows), self._order.steps
        self._penalty = PenaltySchedule(self._rows, tokenizer, starting_states, recipe)
        self.longest_reply = max(turn.reply_length for turns in self._turns for turn in turns)

    def repeated_turns(self) -> list[TokenizedTurn]:
        if not self._order.repeats:
            return []
        return [*(turn for turns in self._turns for turn in turns), *self._penalty.continued_turns()]

    def step(self, step: int, tuned: Params) -> Step:
        batch = self._order.batch(step)
        turns = [turn for row in batch for turn in self._turns[row]]
        return Step([*turns, *self._penalty.turns(step, batch)], {})


def report_too_long(examples: Sequence[Example], fits: Sequence[bool], tokenizer: TurnTokenizer) -> int:
    """Warn about the examples that do not fit, and return their number."""
    too_long = [example.where for example, fit in zip(examples, fits, strict=False) if not fit]
    limit = f"longer than {tokenizer.max_length:,} tokens (max_length, or the model's context)"
    if len(too_long) == len(examples):
        raise DataError(f"every row is {limit}, so nothing can be trained")
    if too_long:
        message = f"skipping {len(too_long):,} of {len(examples):,} rows {limit}, the first at {too_long[0]}"
        warnings.warn(message, stacklevel=1)
    return len(too_long)
