"""DPO: raise the probability of a chosen reply over a rejected one, relative to the starting model.

The loss is TRL's "sigmoid" loss, plus `sft_weight` times its "sft" loss on the chosen tokens. Without the
second term both replies can become less likely, and greedy decoding then writes neither.

Shapes: R reply tokens, D the hidden size, V the vocabulary, P pairs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.special import expit

from needle.training.environments.group import Player
from needle.training.environments.tasks import Task
from needle.training.tuning.backpropagation import PackedBatch, TokenTerm
from needle.training.tuning.batches import BatchOrder, catalogue_groups
from needle.training.tuning.kl_penalty import PenaltySchedule, StartingStates
from needle.training.tuning.objective import Step
from needle.training.tuning.packed_model import OutputHead
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rollouts import RolloutSchedule, tokenized
from needle.training.tuning.rows import Pair, TokenizedTurn, TurnTokenizer
from needle.training.tuning.schedule import report_too_long
from needle.training.tuning.supervised import backward_with_penalty, cross_entropy


@dataclass(frozen=True, eq=False)
class PreferenceTurn(TokenizedTurn):
    pair: int  # the turns of one pair have the same number
    sign: int  # 1 in the chosen conversation, and -1 in the rejected one


def preference_turns(
    pair: int, chosen: Iterable[TokenizedTurn], rejected: Iterable[TokenizedTurn]
) -> list[PreferenceTurn]:
    sides = (1, chosen), (-1, rejected)
    return [PreferenceTurn(turn.ids, turn.start, pair, sign) for sign, turns in sides for turn in turns]


class PairSchedule:
    """Each step has a batch of the user's pairs."""

    def __init__(
        self, pairs: Sequence[Pair], tokenizer: TurnTokenizer, recipe: Recipe, starting_states: StartingStates
    ):
        sides = [(tokenizer.turns(pair.conversation), tokenizer.turns(pair.rejected)) for pair in pairs]
        self.skipped = report_too_long(pairs, list(map(all, sides)), tokenizer)
        chosen = [pair.conversation for pair, both in zip(pairs, sides, strict=True) if all(both)]
        self._turns = [preference_turns(number, *both) for number, both in enumerate(filter(all, sides))]
        self._order = BatchOrder(catalogue_groups(chosen), recipe)
        self.rows, self.steps = len(self._turns), self._order.steps
        self._penalty = PenaltySchedule(chosen, tokenizer, starting_states, recipe)
        self.longest_reply = max(turn.reply_length for turns in self._turns for turn in turns)

    def step(self, step: int, tuned: Any) -> Step:
        batch = self._order.batch(step)
        turns = [turn for pair in batch for turn in self._turns[pair]]
        return Step([*turns, *self._penalty.turns(step, batch)], {})


class RolloutPairSchedule(RolloutSchedule):
    """Each task whose episodes differ in reward gives one pair: its best episode and its worst."""

    def learn_from(self, player: Player, tasks: Sequence[Task], step: int) -> Step:
        groups, metrics = self.sample_groups(player, tasks)
        turns: list[PreferenceTurn] = []
        for number, group in enumerate(groups):
            if group.rewards_differ:
                worst = min(group.rollouts, key=lambda each: each.reward)
                turns += preference_turns(
                    number, map(tokenized, group.best.turns), map(tokenized, worst.turns)
                )
        return Step(turns, metrics)


class DpoObjective:
    """Besides "loss" and "kl", it reports the pairs' mean "margin" and their "accuracy"."""

    def __init__(self, recipe: Recipe):
        self._kl_weight = recipe.kl_weight
        self._beta, self._sft_weight = recipe.beta or 0.0, recipe.sft_weight or 0.0

    def loss(self, batch: PackedBatch) -> dict[str, float]:
        turns = [turn for turn in batch.turns if isinstance(turn, PreferenceTurn)]
        states = batch.starting_states(turns)
        values = batch.token_values(
            TokenTerm(_log_ratio, {turn: (turn.reply, states[turn]) for turn in turns})
        )
        _, pair_of = np.unique([turn.pair for turn in turns], return_inverse=True)
        signed = [turn.sign * values[turn]["log_ratio"].sum(dtype=np.float64) for turn in turns]
        margins = self._beta * np.bincount(pair_of, signed)  # [P]
        slopes = self._beta * expit(-margins) / len(margins)  # [P]: minus the loss's derivative
        chosen = [turn for turn in turns if turn.sign > 0]
        sft = self._sft_weight / max(1, sum(turn.reply_length for turn in chosen))

        inputs: dict[TokenizedTurn, Any] = {}
        for turn, slope in zip(turns, slopes[pair_of], strict=True):
            weight = turn.sign * slope + sft * (turn.sign > 0)
            inputs[turn] = turn.reply, np.full(turn.reply_length, weight, np.float32)
        metrics = backward_with_penalty(batch, TokenTerm(_weighted_cross_entropy, inputs), self._kl_weight)
        surprise = sum(float(values[turn]["cross_entropy"].sum()) for turn in chosen)
        return metrics | {
            "loss": float(np.logaddexp(0, -margins).mean()) + sft * surprise,
            "margin": float(margins.mean()),
            "accuracy": float((margins > 0).mean()),
        }


def _log_ratio(logits: jax.Array, inputs: Any, starting_head: OutputHead) -> dict[str, jax.Array]:
    tokens, states = inputs  # [R], [R, D]
    own = cross_entropy(logits, tokens)
    return {"log_ratio": cross_entropy(starting_head(states), tokens) - own, "cross_entropy": own}


def _weighted_cross_entropy(logits: jax.Array, inputs: Any, _: OutputHead) -> dict[str, jax.Array]:
    tokens, weights = inputs  # [R], [R]
    return {"loss": weights * cross_entropy(logits, tokens)}
