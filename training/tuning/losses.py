"""Losses on logits [R, V], giving [R]."""

from typing import Any

import jax
import jax.numpy as jnp

_MARGIN = 1e-4  # a probability of 1, as rounding gives, would make the loss of its complement infinite


@jax.custom_vjp
def cross_entropy(logits: jax.Array, wanted: Any) -> jax.Array:
    """Its gradient is written out, to take one pass over the logits."""
    return _cross_entropy(logits, wanted)[0]


def _cross_entropy(logits: jax.Array, wanted: jax.Array) -> tuple[jax.Array, Any]:
    total = jax.nn.logsumexp(logits, axis=-1)
    return total - logits[jnp.arange(len(wanted)), wanted], (logits, total, wanted)


def _cross_entropy_gradient(saved: Any, weights: jax.Array) -> tuple[jax.Array, None]:
    logits, total, wanted = saved
    is_wanted = wanted[:, None] == jnp.arange(logits.shape[1])
    return weights[:, None] * (jnp.exp(logits - total[:, None]) - is_wanted), None


cross_entropy.defvjp(_cross_entropy, _cross_entropy_gradient)


def decision(logits: jax.Array, wanted: jax.Array, opening: int) -> jax.Array:
    """Cross-entropy of the choice between the token `opening` and any other, whichever word that is."""
    surprise = cross_entropy(logits, jnp.full_like(wanted, opening))
    return jnp.where(wanted == opening, surprise, -jnp.log(-jnp.expm1(-surprise - _MARGIN)))


def divergence(logits: jax.Array, reference: jax.Array) -> jax.Array:
    """KL(reference || model)"""
    wanted = jax.nn.log_softmax(reference)
    return jax.nn.logsumexp(logits, axis=-1) + (jnp.exp(wanted) * (wanted - logits)).sum(axis=-1)
