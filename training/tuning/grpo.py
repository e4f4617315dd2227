"""GRPO: a policy gradient whose advantages compare each episode with the others of its task.

The loss is that of TRL's default settings: a mean over all sampled tokens of the step, with a KL penalty from
the starting model. Each sample is used for one update, so the probability ratio is 1 and is never clipped.

`sft_weight` adds a cross-entropy loss on each group's best episode. While most episodes fail, the policy
gradient mainly lowers the probability of acting, and a model that has only that learns to look things up
forever.

Shapes: R reply tokens, D the hidden size, V the vocabulary.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from needle.model.engine.request import only_token
from needle.training.environments.group import Group, Player
from needle.training.environments.sampled_turn import SampledTurn
from needle.training.environments.tasks import Task
from needle.training.tuning.backpropagation import PackedBatch, TokenTerm
from needle.training.tuning.objective import Step
from needle.training.tuning.packed_model import OutputHead
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rollouts import RolloutSchedule, tokenized
from needle.training.tuning.rows import TokenizedTurn
from needle.training.tuning.supervised import backward_with_penalty, complement, cross_entropy

_LEAST_SPREAD = 1e-4  # added to the standard deviation of a group's rewards


@dataclass(frozen=True, eq=False)
class AdvantageTurn(TokenizedTurn):
    """A sampled turn. The loss is linear in the advantage, so episodes that share a turn compute it once."""

    chosen: np.ndarray  # [reply]: the offsets of the tokens that the grammar did not force
    masks: np.ndarray  # [reply, ceil(V / 32)]: one bit for each token that the grammar allowed
    advantage: float  # summed over the episodes that have this turn
    episodes: int
    is_imitated: bool
    is_cut: bool  # then only its decision not to call counts, and not the word that it happened to begin with

    @property
    def reply_positions(self) -> np.ndarray:
        return self.start + self.chosen  # a forced token has a probability of 1, and so no gradient


class GrpoSchedule(RolloutSchedule):
    needs_answers = False

    def learn_from(self, player: Player, tasks: Sequence[Task], step: int) -> Step:
        groups, metrics = self.sample_groups(player, tasks)
        return Step([turn for group in groups for turn in advantage_turns(group)], metrics)


def advantage_turns(group: Group) -> list[AdvantageTurn]:
    """A group whose rewards are all equal has no gradient, and gives no turns."""
    if not group.rewards_differ:
        return []
    rewards = np.array([rollout.reward for rollout in group.rollouts])
    advantages = (rewards - rewards.mean()) / (rewards.std(ddof=1) + _LEAST_SPREAD)
    totals: dict[SampledTurn, float] = defaultdict(float)
    for rollout, advantage in zip(group.rollouts, advantages.tolist(), strict=True):
        for turn in rollout.turns:
            totals[turn] += advantage
    counts = Counter(turn for rollout in group.rollouts for turn in rollout.turns)
    turns, imitated = [], group.worth_imitating
    for turn, total in totals.items():
        masks = np.stack(turn.masks[:1] if turn.is_cut else turn.masks)
        chosen = np.flatnonzero([only_token(mask) is None for mask in masks])
        credit = total, counts[turn], turn in imitated, turn.is_cut
        turns.append(AdvantageTurn(tokenized(turn).ids, len(turn.prompt), chosen, masks[chosen], *credit))
    return [turn for turn in turns if turn.reply_length]


class GrpoObjective:
    """Besides "loss" and "kl", it reports "episode_kl", the mean KL estimate on the sampled tokens."""

    def __init__(self, recipe: Recipe, call_token: int):
        """`call_token` is the token that starts a call."""
        self._recipe, self._call_token = recipe, call_token

    def loss(self, batch: PackedBatch) -> dict[str, float]:
        return backward_with_penalty(batch, self.term(batch), self._recipe.kl_weight, "episode_kl")

    def term(self, batch: PackedBatch) -> TokenTerm:
        turns = [turn for turn in batch.turns if isinstance(turn, AdvantageTurn)]
        total = sum(turn.episodes * (len(turn.ids) - turn.start) for turn in turns)
        imitated = sum(len(turn.ids) - turn.start for turn in turns if turn.is_imitated)
        sft = (self._recipe.sft_weight or 0.0) / max(1, imitated)
        states = batch.starting_states(turns)
        shared = (self._recipe.temperature, self._recipe.beta)

        def inputs(turn: AdvantageTurn) -> tuple[np.ndarray, ...]:
            weights = turn.advantage / total, turn.episodes / total, sft * turn.is_imitated
            numbers = np.tile(np.array([*weights, turn.is_cut, *shared], np.float32), (turn.reply_length, 1))
            tokens = np.full_like(turn.reply, self._call_token) if turn.is_cut else turn.reply
            return tokens, turn.masks, states[turn], numbers

        return TokenTerm(_policy_loss, {turn: inputs(turn) for turn in turns})


def _policy_loss(logits: jax.Array, inputs: Any, starting_head: OutputHead) -> dict[str, jax.Array]:
    tokens, masks, states, numbers = inputs  # [R], [R, V / 32], [R, D], [R, 6]
    advantages, weights, sft, is_cut, temperatures, beta = numbers.T
    bits = (masks[:, :, None] >> jnp.arange(32, dtype=masks.dtype)) & 1
    allowed = bits.reshape(len(masks), -1)[:, : logits.shape[1]]  # [R, V]

    def log_probability(scores: jax.Array) -> jax.Array:
        surprise = cross_entropy(jnp.where(allowed, scores / temperatures[:, None], -jnp.inf), tokens)
        return -jnp.where(is_cut, complement(surprise), surprise)

    own = log_probability(logits)
    ratio = jnp.exp(own - jax.lax.stop_gradient(own))  # its value is 1, and its gradient that of `own`
    gap = log_probability(starting_head(states)) - own
    # Schulman's k3 estimate. Multiplied by the ratio, its gradient is that of the KL divergence itself.
    kl = weights * ratio * (jnp.expm1(gap) - gap)
    return {"loss": beta * kl - advantages * ratio - sft * own, "episode_kl": kl, "log_probability": own}
