"""The supervised objective: cross-entropy on the replies, plus a KL penalty from the starting model.

Shapes: R reply tokens, D the hidden size, V the vocabulary.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from needle.training.tuning.backpropagation import PackedBatch, TokenTerm
from needle.training.tuning.kl_penalty import PenaltyTurn
from needle.training.tuning.packed_model import OutputHead
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import DecisionTurn, TokenizedTurn

# The penalty is averaged over at least this many tokens. Otherwise a few tokens could dominate the gradient.
_MIN_PENALTY_TOKENS = 64
# Rounding can give a probability of 1, which would make the loss of its complement infinite.
_MARGIN = 1e-4


class SupervisedObjective:
    """Its metrics are "loss", the mean cross-entropy, and "kl", the penalty before `kl_weight` scales it."""

    def __init__(self, recipe: Recipe, call_token: int):
        """`call_token` is the token that starts a call."""
        self._recipe, self._call_token = recipe, call_token

    def loss(self, batch: PackedBatch) -> dict[str, float]:
        labelled = [turn for turn in batch.turns if not isinstance(turn, PenaltyTurn)]
        return backward_with_penalty(batch, self._reply_term(labelled), self._recipe.kl_weight)

    def _reply_term(self, turns: Sequence[TokenizedTurn]) -> TokenTerm:
        weights = {turn: self._reply_weights(turn) for turn in turns}
        if not any(each[0, 1] for each in weights.values()):  # spares a second pass over the logits
            weights = {turn: each[:, :1] for turn, each in weights.items()}
        total = sum(each.sum() for each in weights.values())
        inputs = {
            turn: (turn.reply, np.full_like(turn.reply, self._call_token), weights[turn] / total)
            for turn in turns
        }
        return TokenTerm(_reply_loss, inputs)

    def _reply_weights(self, turn: TokenizedTurn) -> np.ndarray:
        """[reply, 2]: the weight of each token, and that of the decision whether to call."""
        recipe, weights = self._recipe, np.zeros((turn.reply_length, 2), np.float32)
        if isinstance(turn, DecisionTurn):
            weights[0, 1] = 1 + recipe.no_call_weight
            return weights
        weights[:, 0] = 1
        weights[0, 1] = recipe.call_weight if turn.reply[0] == self._call_token else recipe.no_call_weight
        return weights


def backward_with_penalty(
    batch: PackedBatch, term: TokenTerm, kl_weight: float, *names: str
) -> dict[str, float]:
    """Backpropagate `term` and the batch's KL penalty. Returns "loss", "kl" and the term's other `names`."""
    turns = [turn for turn in batch.turns if isinstance(turn, PenaltyTurn)]
    weight = kl_weight / max(sum(turn.reply_length for turn in turns), _MIN_PENALTY_TOKENS)
    penalty_term = TokenTerm(
        _penalty_loss,
        {turn: (turn.starting_states, np.full(turn.reply_length, weight, np.float32)) for turn in turns},
    )
    sums, penalty = batch.backward(term, penalty_term)
    return {name: sums[name] for name in ("loss", *names)} | {
        "kl": penalty.get("loss", 0.0) / (kl_weight or 1)
    }


def _reply_loss(logits: jax.Array, inputs: Any, _: OutputHead) -> dict[str, jax.Array]:
    labels, call_tokens, weights = inputs  # [R], [R], [R, 1 or 2]
    losses = [cross_entropy(logits, labels)]
    if weights.shape[1] == 2:
        losses.append(_decision_loss(logits, labels, call_tokens))
    return {"loss": weights * jnp.stack(losses, axis=1)}


def _penalty_loss(logits: jax.Array, inputs: Any, starting_head: OutputHead) -> dict[str, jax.Array]:
    states, weights = inputs  # [R, D], [R]
    return {"loss": weights * kl_divergence(logits, starting_head(states))}


def _decision_loss(logits: jax.Array, labels: jax.Array, call_tokens: jax.Array) -> jax.Array:
    """Binary cross-entropy of the choice between the call token and all other tokens: [R, V] -> [R]."""
    surprise = cross_entropy(logits, call_tokens)
    return jnp.where(labels == call_tokens, surprise, complement(surprise))


def complement(surprise: jax.Array) -> jax.Array:
    """From the negative log-probability of a token, that of writing any other."""
    return -jnp.log(-jnp.expm1(-surprise - _MARGIN))


def kl_divergence(logits: jax.Array, reference: jax.Array) -> jax.Array:
    """KL(reference || model), from the logits of each: [R, V] -> [R]."""
    log_reference = jax.nn.log_softmax(reference)
    return jax.nn.logsumexp(logits, axis=-1) + (jnp.exp(log_reference) * (log_reference - logits)).sum(
        axis=-1
    )


@jax.custom_vjp
def cross_entropy(logits: jax.Array, labels: Any) -> jax.Array:
    """[R, V] -> [R]. Its gradient is written out, so that it takes only one pass over the logits."""
    return _cross_entropy(logits, labels)[0]


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, Any]:
    total = jax.nn.logsumexp(logits, axis=-1)
    return total - logits[jnp.arange(len(labels)), labels], (logits, total, labels)


def _cross_entropy_gradient(saved: Any, weights: jax.Array) -> tuple[jax.Array, None]:
    logits, total, labels = saved
    is_label = labels[:, None] == jnp.arange(logits.shape[1])
    return weights[:, None] * (jnp.exp(logits - total[:, None]) - is_label), None


cross_entropy.defvjp(_cross_entropy, _cross_entropy_gradient)
