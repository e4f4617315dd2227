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
    def row(inputs: tuple[jax.Array, ...]) -> Choices:
        return _choose_row(samples, truncates, knobs, *inputs)

    rows = (logits, logits if scores is None else scores, allowed, watch, seeds, places)
    # A CPU takes a row at a time, which then stays in its cache through every pass.
    return jax.lax.map(row, rows) if jax.default_backend() == "cpu" else jax.vmap(row)(rows)


def _choose_row(
    samples: bool,
    truncates: bool,
    knobs: jax.Array,
    logits: jax.Array,  # [V]
    scores: jax.Array,
    allowed: jax.Array,
    watch: jax.Array,
    seed: jax.Array,
    place: jax.Array,
) -> Choices:
    size = len(logits)
    is_allowed = ((allowed[:, None] >> jnp.arange(32, dtype=allowed.dtype)) & 1).reshape(-1)[:size]
    scores = jnp.where(is_allowed, scores, -jnp.inf)
    if samples:
        temperature, top_k, top_p = knobs
        scores = (scores - scores.max()) / temperature
        if truncates:
            scores = _keep_best(scores, lambda kept: kept.sum() >= top_k)
            shares = jax.nn.softmax(scores)
            scores = _keep_best(scores, lambda kept: (shares * kept).sum() >= top_p)
        scores += jax.random.gumbel(jax.random.fold_in(jax.random.key(seed), place), (size,))
    # Two plain reductions, since XLA's argmax is several times slower on a CPU.
    token = jnp.where(scores >= scores.max(), jnp.arange(size, dtype=jnp.float32), size - 1).min().astype(int)

    shifted = logits - logits.max()
    weights = jnp.exp(shifted)
    total = weights.sum()
    entropy = jnp.log(total) - (weights * shifted).sum() / total
    masked = jnp.where(is_allowed, 0, weights).sum() / total
    return Choices(token, weights[token] / total, entropy, weights[watch] / total, masked)


def _keep_best(scores: jax.Array, enough: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Keep the fewest top scores (each at most 0) that are `enough`. Bisection is quicker than a sort."""

    def narrow(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) / 2
        fits = enough(scores >= middle)
        return jnp.where(fits, middle, low), jnp.where(fits, high, middle)

    # A score below -100 has no probability in float32.
    low, _ = jax.lax.fori_loop(0, 30, narrow, (jnp.float32(-100), jnp.float32(0)))
    return jnp.where(scores >= low, scores, -jnp.inf)
