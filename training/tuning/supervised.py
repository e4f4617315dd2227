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
from needle.training.tuning.rows import TokenizedTurn

# The penalty is averaged over at least this many tokens. Otherwise a few tokens could dominate the gradient.
_MIN_PENALTY_TOKENS = 64
_SOFTENED_TOKENS = 8
# Rounding can give a probability of 1, which would make the loss of its complement infinite.
_MARGIN = 1e-4


class SupervisedObjective:
    """Its metrics are "loss", the mean cross-entropy, and "kl", the penalty before `kl_weight` scales it."""

    def __init__(self, recipe: Recipe, call_token: int):
        """`call_token` is the token that starts a call."""
        self._recipe, self._call_token = recipe, call_token

    def loss(self, batch: PackedBatch) -> dict[str, float]:
        labelled = [turn for turn in batch.turns if not isinstance(turn, PenaltyTurn)]
        return backward_with_penalty(batch, self._reply_term(labelled), self._recipe)

    def _reply_term(self, turns: Sequence[TokenizedTurn]) -> TokenTerm:
        weights = {turn: self._reply_weights(turn) for turn in turns}
        total = sum(each.sum() for each in weights.values())
        inputs = {
            turn: (turn.reply, np.full_like(turn.reply, self._call_token), weights[turn] / total)
            for turn in turns
        }
        return TokenTerm(_reply_loss, inputs)

    def _reply_weights(self, turn: TokenizedTurn) -> np.ndarray:
        """[reply, 1] for the tokens, with a second column if the decision to call has a loss of its own."""
        recipe, tokens = self._recipe, np.ones((turn.reply_length, 1), np.float32)
        if not (recipe.call_weight or recipe.no_call_weight):
            return tokens
        decision = np.zeros_like(tokens)
        decision[0] = recipe.call_weight if turn.reply[0] == self._call_token else recipe.no_call_weight
        return np.hstack([tokens, decision])


def backward_with_penalty(
    batch: PackedBatch, term: TokenTerm, recipe: Recipe, *names: str
) -> dict[str, float]:
    """Backpropagate `term` and the batch's KL penalty. Returns "loss", "kl" and the term's other `names`."""
    turns = [turn for turn in batch.turns if isinstance(turn, PenaltyTurn)]
    weight = recipe.kl_weight / max(sum(turn.reply_length for turn in turns), _MIN_PENALTY_TOKENS)
    numbers = np.array([weight, recipe.kl_temperature], np.float32)
    penalty_term = TokenTerm(
        _penalty_loss if recipe.kl_temperature == 1 else _softened_penalty_loss,
        {turn: (turn.starting_states, np.tile(numbers, (turn.reply_length, 1))) for turn in turns},
    )
    sums, penalty = batch.backward(term, penalty_term)
    return {name: sums[name] for name in ("loss", *names)} | {
        "kl": penalty.get("loss", 0.0) / (recipe.kl_weight or 1)
    }


def _reply_loss(logits: jax.Array, inputs: Any, _: OutputHead) -> dict[str, jax.Array]:
    labels, call_tokens, weights = inputs  # [R], [R], [R, 1 or 2]
    losses = [cross_entropy(logits, labels)]
    if weights.shape[1] == 2:
        losses.append(_decision_loss(logits, labels, call_tokens))
    return {"loss": weights * jnp.stack(losses, axis=1)}


def _penalty_loss(logits: jax.Array, inputs: Any, starting_head: OutputHead) -> dict[str, jax.Array]:
    states, numbers = inputs  # [R, D], [R, 2]
    return {"loss": numbers[:, 0] * kl_divergence(logits, starting_head(states))}


def _softened_penalty_loss(logits: jax.Array, inputs: Any, starting_head: OutputHead) -> dict[str, jax.Array]:
    states, numbers = inputs  # [R, D], [R, 2]
    return {"loss": numbers[:, 0] * softened_kl_divergence(logits, starting_head(states), numbers[:, 1])}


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


def softened_kl_divergence(logits: jax.Array, reference: jax.Array, temperatures: jax.Array) -> jax.Array:
    """As in distillation, the divergence at a temperature, times its square: [R, V], [R, V], [R] -> [R].

    Where the reference is sure, the plain divergence stays near 0 until the model has almost changed its
    choice. This one notices the margin shrinking. It covers only the tokens that either model finds likely,
    because the rest of the vocabulary would hold most of the softened probability.
    """
    own, other = (each - each.max(axis=-1, keepdims=True) for each in (logits, reference))
    likely = jax.lax.top_k(jax.lax.stop_gradient(jnp.maximum(own, other)), _SOFTENED_TOKENS)[1]
    own, other = (
        jnp.take_along_axis(each, likely, -1) / temperatures[:, None] for each in (logits, reference)
    )
    return temperatures**2 * kl_divergence(own, other)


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
