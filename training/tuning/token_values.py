"""From the logits of reply tokens to the values that a loss is given, and to the KL penalty.

Shapes: R reply tokens, D the hidden size, V the vocabulary.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from needle.training.tuning.packed_model import OutputHead
from needle.training.tuning.rows import ConstrainedTurn, TokenizedTurn

REFERENCE = "reference_log_probs"
VALUES = ("log_probs", REFERENCE, "decision_log_probs", "entropy")  # see `Batch`

_NO_CALL = -1  # as a label, any token that does not start a call
_FORBIDDEN = -1e30  # a logit that is finite, since 0 times infinity would make the entropy NaN
# Rounding can give a probability of 1, which would make the loss of its complement infinite.
_MARGIN = 1e-4


class TokenInputs(NamedTuple):
    labels: np.ndarray  # [R]
    weights: dict[str, np.ndarray]  # [R] for each value that is differentiated
    starting_states: np.ndarray | None  # [R, D]
    allowed: np.ndarray | None  # [R, ceil(V / 32)]


def token_inputs(
    turn: TokenizedTurn, weights: dict[str, np.ndarray], states: np.ndarray | None
) -> TokenInputs:
    labels = np.full_like(turn.reply, _NO_CALL) if turn.decision_only else turn.reply
    return TokenInputs(labels, weights, states, turn.allowed if isinstance(turn, ConstrainedTurn) else None)


@dataclass(frozen=True)
class TokenValues:
    """Computes the values `names`, and their weighted sum as "loss". Equal instances share one program."""

    names: tuple[str, ...]
    call_token: int
    temperature: float | None  # at which constrained turns were sampled

    def __call__(self, logits: jax.Array, inputs: TokenInputs, starting_head: OutputHead) -> dict[str, Any]:
        labels, logits = inputs.labels, self._as_sampled(logits, inputs.allowed)
        functions = {
            "log_probs": lambda: self._log_probs(logits, labels),
            REFERENCE: lambda: self._log_probs(
                self._as_sampled(starting_head(jnp.asarray(inputs.starting_states)), inputs.allowed), labels
            ),
            "decision_log_probs": lambda: self._decision_log_probs(logits, labels),
            "entropy": lambda: -(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(axis=-1),
        }
        values = {name: functions[name]() for name in self.names}
        terms = (weights * values[name] for name, weights in inputs.weights.items())
        return values | {"loss": sum(terms, jnp.zeros(len(labels)))}

    def _as_sampled(self, logits: jax.Array, allowed: Any) -> jax.Array:
        if allowed is None:
            return logits
        bits = (allowed[:, :, None] >> jnp.arange(32, dtype=allowed.dtype)) & 1
        is_allowed = bits.reshape(len(allowed), -1)[:, : logits.shape[1]]  # [R, V]
        return jnp.where(is_allowed, logits / (self.temperature or 1), _FORBIDDEN)

    def _log_probs(self, logits: jax.Array, labels: Any) -> jax.Array:
        surprise = cross_entropy(logits, jnp.where(labels == _NO_CALL, self.call_token, labels))
        return jnp.where(labels == _NO_CALL, jnp.log(-jnp.expm1(-surprise - _MARGIN)), -surprise)

    def _decision_log_probs(self, logits: jax.Array, labels: Any) -> jax.Array:
        return self._log_probs(logits, jnp.where(labels == self.call_token, labels, _NO_CALL))


def divergence(logits: jax.Array, inputs: Any, starting_head: OutputHead) -> dict[str, jax.Array]:
    """KL(starting model || model), over the whole vocabulary."""
    states, weights = inputs  # [R, D], [R]
    reference = jax.nn.log_softmax(starting_head(states))
    kl = jax.nn.logsumexp(logits, axis=-1) + (jnp.exp(reference) * (reference - logits)).sum(axis=-1)
    return {"kl": kl, "loss": weights * kl}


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
