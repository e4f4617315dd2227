"""Choose a token from each row of logits, and measure how sure the model was.

A sampled token depends only on the logits, the seed and its place in the output. So a draft is accepted
exactly when plain decoding would have drawn it, and drafting cannot change the distribution.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 is greedy
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < float("inf"):
            raise ValueError(f"temperature must be 0 or more, got {self.temperature}")
        if self.top_k is not None and self.top_k < 1:
            raise ValueError(f"top_k must be 1 or more, got {self.top_k}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, got {self.top_p}")


GREEDY = Sampling()


class Choices(NamedTuple):
    """[R] each. The measures describe the model's own distribution, before any mask or temperature."""

    token: jax.Array
    probability: jax.Array
    entropy: jax.Array
    watched: jax.Array  # the probability of the row's watched token
    masked: jax.Array  # the probability of the tokens that were not allowed


def choose(
    logits: jax.Array,  # [R, V]
    scores: np.ndarray | None,  # [R, V]: what to choose by, if not the logits
    allowed: np.ndarray,  # [R, V / 32] bits
    watch: np.ndarray,  # [R] token ids
    seeds: np.ndarray,  # [R]
    places: np.ndarray,  # [R] positions in the output
    sampling: Sampling,
) -> Choices:
    knobs = np.array(
        [sampling.temperature, sampling.top_k or logits.shape[1], sampling.top_p or 1], np.float32
    )
    truncates = sampling.top_k is not None or sampling.top_p is not None
    return _choose(sampling.temperature > 0, truncates, logits, scores, allowed, watch, seeds, places, knobs)


@partial(jax.jit, static_argnums=(0, 1))
def _choose(
    samples: bool,
    truncates: bool,
    logits: jax.Array,
    scores: jax.Array | None,
    allowed: jax.Array,
    watch: jax.Array,
    seeds: jax.Array,
    places: jax.Array,
    knobs: jax.Array,
) -> Choices:
    rows, size = logits.shape
    bits = (allowed[:, :, None] >> jnp.arange(32, dtype=allowed.dtype)) & 1
    is_allowed = bits.reshape(rows, -1)[:, :size]
    scores = jnp.where(is_allowed, logits if scores is None else scores, -jnp.inf)
    if samples:
        temperature, top_k, top_p = knobs
        scores = (scores - scores.max(axis=-1, keepdims=True)) / temperature
        if truncates:
            scores = _keep_best(scores, lambda kept: kept.sum(axis=-1) >= top_k)
            shares = jax.nn.softmax(scores)
            scores = _keep_best(scores, lambda kept: (shares * kept).sum(axis=-1) >= top_p)
        keys = jax.vmap(lambda seed, place: jax.random.fold_in(jax.random.key(seed), place))(seeds, places)
        scores += jax.vmap(lambda key: jax.random.gumbel(key, (size,)))(keys)
    # Two plain reductions, since XLA's argmax is several times slower on a CPU.
    is_best = scores >= scores.max(axis=-1, keepdims=True)
    token = jnp.where(is_best, jnp.arange(size, dtype=jnp.float32), size - 1).min(axis=-1).astype(jnp.int32)

    shifted = logits - logits.max(axis=-1, keepdims=True)
    weights = jnp.exp(shifted)
    total = weights.sum(axis=-1)
    entropy = jnp.log(total) - (weights * shifted).sum(axis=-1) / total
    masked = jnp.where(is_allowed, 0, weights).sum(axis=-1) / total
    row = jnp.arange(rows)
    return Choices(token, weights[row, token] / total, entropy, weights[row, watch] / total, masked)


def _keep_best(scores: jax.Array, enough: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Keep the fewest top scores (each at most 0) that are `enough`. Bisection is quicker than a sort."""

    def narrow(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) / 2
        fits = enough(scores >= middle[:, None])
        return jnp.where(fits, middle, low), jnp.where(fits, high, middle)

    # A score below -100 has no probability in float32.
    low, _ = jax.lax.fori_loop(0, 30, narrow, (jnp.full(len(scores), -100.0), jnp.zeros(len(scores))))
    return jnp.where(scores >= low[:, None], scores, -jnp.inf)
