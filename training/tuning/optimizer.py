"""Clipping, and then the user's optimizer, or AdamW with a warm-up and a cosine decay in each round."""

from typing import Any, NamedTuple

import jax
import optax

from needle.model.params import Params
from needle.training.tuning.recipe import Recipe


class TrainState(NamedTuple):
    tuned: Params
    moments: Any


class Optimizer:
    def __init__(self, recipe: Recipe, steps: int, own: optax.GradientTransformation | None = None):
        """`steps` is the length of a round."""
        warmup = int(recipe.warmup * steps)
        peak = recipe.learning_rate
        one_round = optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, steps)
        self._rate = None if own else lambda step: one_round(step % steps)
        rule = own or optax.adamw(self._rate, b2=0.99, weight_decay=recipe.weight_decay, mask=_matrices)
        self._rule = optax.chain(optax.clip_by_global_norm(recipe.clip_norm), rule)
        self.update = jax.jit(self._update, donate_argnums=0)

    def start(self, tuned: Params) -> TrainState:
        return TrainState(tuned, jax.jit(self._rule.init)(tuned))

    def metrics(self, step: int) -> dict[str, float]:
        """The learning rate at `step`, unless it is hidden in the user's optimizer."""
        return {"learning_rate": float(self._rate(step))} if self._rate else {}

    def skip(self, state: TrainState) -> TrainState:
        """For a step with nothing to learn from, only the learning rate's schedule moves on."""

        def is_schedule(node: Any) -> bool:
            return isinstance(node, optax.ScaleByScheduleState)

        def advanced(node: Any) -> Any:
            return node._replace(count=node.count + 1) if is_schedule(node) else node

        return TrainState(state.tuned, jax.tree.map(advanced, state.moments, is_leaf=is_schedule))

    def _update(self, state: TrainState, gradients: Params, loss: float) -> TrainState:
        # Some rules, such as `reduce_on_plateau`, need the loss. The chain keeps it from the others.
        changes, moments = self._rule.update(gradients, state.moments, state.tuned, value=loss)
        return TrainState(optax.apply_updates(state.tuned, changes), moments)


norm = jax.jit(optax.tree.norm)


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda array: array.ndim == 2, params)
