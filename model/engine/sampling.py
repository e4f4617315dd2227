"""Choose a token from each row of logits, and measure the model's probabilities.

A sampled token depends only on the logits, the seed and its place in the output. So a draft is accepted
exactly when plain decoding would have drawn it, and drafting cannot change the distribution.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from needle.model.engine.request import Sampling


class Choices(NamedTuple):
    """[R] each. Unless noted, they describe the model's own distribution, before any mask or temperature."""

    token: jax.Array
    probability: jax.Array
    entropy: jax.Array
    watched: jax.Array  # the probability of the row's watched tokens
    masked: jax.Array  # the probability of the tokens that were not allowed
    sampled_log_probability: jax.Array  # under the distribution that was sampled; 0 for a greedy choice
    rival: jax.Array  # the likeliest of the other tokens that were allowed
    rival_probability: jax.Array


def choose(
    logits: jax.Array,  # [R, V]
    scores: np.ndarray | None,  # [R, V]: what to choose by, if not the logits
    allowed: np.ndarray,  # [R, V / 32] bits
    watch: np.ndarray,  # [R, 2] token ids, or -1
    seeds: np.ndarray,  # [R]
    places: np.ndarray,  # [R] positions in the output
    samplings: Sequence[Sampling],  # for each row that is not padding
) -> Choices:
    size = logits.shape[1]
    settings = np.tile(np.array([0, size, 1], np.float32), (len(logits), 1))  # [R, 3]
    settings[: len(samplings)] = [
        (s.temperature, min(s.top_k or size, size), s.top_p or 1) for s in samplings
    ]
    samples = bool(settings[:, 0].any())
    truncates = samples and bool((settings[:, 1:] < (size, 1)).any())
    return _choose(samples, truncates, logits, scores, allowed, watch, seeds, places, settings)


def likeliest(logits: np.ndarray, count: int) -> tuple[tuple[int, float], ...]:
    """The `count` likeliest tokens of one row of logits [V], best first, with their log-probabilities."""
    tokens = np.argpartition(logits, -count)[-count:]
    tokens = tokens[np.lexsort((tokens, -logits[tokens]))]
    shifted = logits - logits.max()
    log_probabilities = shifted[tokens] - np.log(np.exp(shifted).sum())
    return tuple(zip(tokens.tolist(), log_probabilities.tolist(), strict=True))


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
    settings: jax.Array,
) -> Choices:
    def row(inputs: tuple[jax.Array, ...]) -> Choices:
        return _choose_row(samples, truncates, *inputs)

    rows = (logits, logits if scores is None else scores, allowed, watch, seeds, places, settings)
    # A CPU takes one row at a time, so that the row stays in its cache through every pass.
    return jax.lax.map(row, rows) if jax.default_backend() == "cpu" else jax.vmap(row)(rows)


def _choose_row(
    samples: bool,
    truncates: bool,
    logits: jax.Array,  # [V]
    scores: jax.Array,
    allowed: jax.Array,
    watch: jax.Array,
    seed: jax.Array,
    place: jax.Array,
    settings: jax.Array,
) -> Choices:
    size = len(logits)
    is_allowed = ((allowed[:, None] >> jnp.arange(32, dtype=allowed.dtype)) & 1).reshape(-1)[:size]
    scores = jnp.where(is_allowed, scores, -jnp.inf)
    log_probabilities = jnp.zeros_like(scores)
    if samples:
        temperature, top_k, top_p = settings
        drawn = (scores - scores.max()) / temperature
        if truncates:
            drawn = _keep_best(drawn, lambda kept: kept.sum() >= top_k)
            shares = jax.nn.softmax(drawn)
            drawn = jnp.where(
                top_p < 1, _keep_best(drawn, lambda kept: (shares * kept).sum() >= top_p), drawn
            )
        log_probabilities = jnp.where(temperature > 0, jax.nn.log_softmax(drawn), 0)
        drawn += jax.random.gumbel(jax.random.fold_in(jax.random.key(seed), place), (size,))
        scores = jnp.where(temperature > 0, drawn, scores)
    token = _argmax(scores)

    shifted = logits - logits.max()
    weights = jnp.exp(shifted)
    total = weights.sum()
    entropy = jnp.log(total) - (weights * shifted).sum() / total
    masked = jnp.where(is_allowed, 0, weights).sum() / total
    probability, watched = weights[token] / total, jnp.where(watch >= 0, weights[watch], 0).sum() / total
    others = jnp.where(is_allowed & (jnp.arange(size) != token), weights, 0)
    rival = _argmax(others)
    return Choices(
        token, probability, entropy, watched, masked, log_probabilities[token], rival, others[rival] / total
    )


def _argmax(scores: jax.Array) -> jax.Array:
    """Two plain reductions, since XLA's argmax is several times slower on a CPU."""
    size = len(scores)
    return jnp.where(scores >= scores.max(), jnp.arange(size, dtype=jnp.float32), size - 1).min().astype(int)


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
