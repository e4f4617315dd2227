"""The losses of the built-in recipes. Each is a function that `finetune(loss=...)` could be given.

The trainer adds the KL penalty against forgetting to every loss.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from needle.training.tuning.batch import Batch

Loss = Callable[[Batch], jax.Array | tuple[jax.Array, Mapping[str, Any]]]


def supervised_loss(batch: Batch) -> jax.Array:
    """The mean cross-entropy, in which a turn's decision to call or not can count as further tokens."""
    weights = np.where(batch.is_call, batch.recipe.call_weight, batch.recipe.no_call_weight)  # [turns]
    total = batch.log_probs.sum()
    if weights.any():  # spares a second pass over the logits
        total += weights @ batch.decision_log_probs[:, 0]
    return -total / (batch.mask.sum() + weights.sum())


def dpo_loss(batch: Batch) -> tuple[jax.Array, dict[str, jax.Array]]:
    """TRL's "sigmoid" loss, plus `sft_weight` times its "sft" loss on the chosen tokens.

    Without the second term both replies can become less likely, and greedy decoding then writes neither.
    """
    chosen, rejected = batch.sum_pairs(batch.log_probs - batch.reference_log_probs)
    margins = (chosen - rejected) * (batch.recipe.beta or 0)  # [pairs]
    loss = -jax.nn.log_sigmoid(margins).mean() + _sft_term(batch)
    return loss, {"margin": margins.mean(), "accuracy": (margins > 0).mean()}


def grpo_loss(batch: Batch) -> tuple[jax.Array, dict[str, jax.Array]]:
    """TRL's default loss, plus `sft_weight` times the cross-entropy on each group's best episode.

    Each sample is used for one update, so the probability ratio is 1 and is never clipped. While most
    episodes fail, the policy gradient mainly lowers the probability of acting. Without the second term, a
    model then learns to look things up forever.
    """
    ratio = jnp.exp(batch.log_probs - jax.lax.stop_gradient(batch.log_probs))
    gain = (ratio * batch.advantages[:, None]).mean(where=batch.mask)
    gap = batch.reference_log_probs - batch.log_probs
    # Schulman's k3 estimate. Multiplied by the ratio, its gradient is that of the KL divergence itself.
    kl = (ratio * (jnp.expm1(gap) - gap)).mean(where=batch.mask)
    return kl * (batch.recipe.beta or 0) - gain + _sft_term(batch), {"episode_kl": kl}


def _sft_term(batch: Batch) -> jax.Array:
    chosen = batch.mask & batch.is_chosen[:, None]
    return -batch.log_probs.sum(where=chosen) * (batch.recipe.sft_weight or 0) / max(1, chosen.sum())


LOSSES: dict[str, Loss] = {
    "supervised": supervised_loss,
    "imitate": supervised_loss,
    "dpo": dpo_loss,
    "grpo": grpo_loss,
}
