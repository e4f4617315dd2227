"""Each step has a batch of the user's rows or preference pairs, and turns for the KL penalty."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, cycle, islice

from needle.errors import DataError
from needle.model.params import Params
from needle.training.data import Example
from needle.training.data.families import user_words
from needle.training.synthesis.values import swap_values
from needle.training.tuning.batch_order import BatchOrder, catalogue_groups
from needle.training.tuning.kl_penalty import PenaltySource, StartingStates
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import Pair, TokenizedTurn, TurnTokenizer
from needle.training.tuning.source import Step, TurnSequence


class RowSource:
    def __init__(
        self,
        examples: list[Example],
        tokenizer: TurnTokenizer,
        recipe: Recipe,
        starting_states: StartingStates,
        held_out: Sequence[Example] = (),
    ):
        rows = [*examples, *(_variants(examples, held_out, recipe) if recipe.variants else ())]
        groups = [_sequences(row, tokenizer) for row in rows]
        fits = [all(each.turns for each in group) for group in groups]
        self.skipped = _report_too_long(examples, fits, tokenizer)
        conversations = [row.conversation for row in compress(rows, fits)]
        self._groups = list(compress(groups, fits))
        self._order = BatchOrder(catalogue_groups(conversations), recipe)
        self.rows, self.steps = len(self._groups), self._order.steps
        self._penalty = PenaltySource(conversations, tokenizer, starting_states, recipe)
        self.longest_reply = max(turn.reply_length for turn in Step(self._groups).turns)

    def repeated_turns(self) -> list[TokenizedTurn]:
        return [*Step(self._groups).turns, *self._penalty.continued_turns()] if self._order.repeats else []

    def step(self, step: int, tuned: Params) -> Step:
        batch = self._order.batch(step)
        return Step([self._groups[row] for row in batch], self._penalty.turns(step, batch))


def _sequences(example: Example, tokenizer: TurnTokenizer) -> list[TurnSequence]:
    turns = tokenizer.turns(example.conversation)
    chosen = TurnSequence(turns, turns, example.row)
    if isinstance(example, Pair):
        return [chosen, TurnSequence(tokenizer.turns(example.rejected), (), example.row)]
    return [chosen]


def _variants(examples: list[Example], held_out: Sequence[Example], recipe: Recipe) -> Iterator[Example]:
    scored = {repr(user_words(example.conversation)) for example in held_out}
    swapped = swap_values([example.conversation for example in examples], recipe.variants, recipe.seed)
    for example, variants in zip(examples, swapped, strict=True):
        # With another value, a row may become the very request of a held-out one.
        new = [
            replace(example, conversation=each) for each in variants if repr(user_words(each)) not in scored
        ]
        # A row with too few variants, such as a refusal, is repeated, so the data keeps its balance.
        yield from islice(cycle([*new, example]), recipe.variants)


def _report_too_long(examples: Sequence[Example], fits: Sequence[bool], tokenizer: TurnTokenizer) -> int:
    """Warn about the examples that do not fit, and return their number."""
    too_long = [example.where for example, fit in zip(examples, fits, strict=False) if not fit]
    limit = f"longer than {tokenizer.max_length:,} tokens (max_length, or the model's context)"
    if len(too_long) == len(examples):
        raise DataError(f"every row is {limit}, so nothing can be trained")
    if too_long:
        message = f"skipping {len(too_long):,} of {len(examples):,} rows {limit}, the first at {too_long[0]}"
        warnings.warn(message, stacklevel=1)
    return len(too_long)
