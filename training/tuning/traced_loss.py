"""Trace a loss, to learn which of the model's values it uses, and whether its gradient depends on them."""

import math
import traceback
from collections.abc import Mapping
from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from needle.agent.schema.callables import name_of
from needle.errors import TrainingError
from needle.training.tuning.batch import Batch
from needle.training.tuning.losses import Loss
from needle.training.tuning.token_values import REFERENCE, VALUES

Values = dict[str, np.ndarray]  # some of the model's values, [turns, tokens] each

# What the trainer and the sources log at each step.
_TAKEN_NAMES = """
    event step loss kl gradient_norm learning_rate tokens seconds
    reward success groups solved_groups failed_groups explored_groups faults
"""


class TracedLoss:
    """The loss runs once, on tracers, and is then a program from the model's values to their gradients."""

    def __init__(self, loss: Loss, batch: Batch):
        self._loss, self._batch, self._name = loss, batch, f"the loss {name_of(loss)}"
        self._zeros = np.zeros(batch.mask.shape, np.float32)
        with_gradients = jax.value_and_grad(self._checked, has_aux=True)
        self._program, shapes = jax.make_jaxpr(with_gradients, return_shape=True)([self._zeros] * len(VALUES))
        self._outputs: Any = jax.tree.structure(shapes)
        # The outputs are the loss, its metrics, and the gradient of each value.
        outputs = range(len(self._program.out_avals))
        self.uses = self._inputs_of(outputs)
        self.differentiated = tuple(name for name in self.uses if name != REFERENCE)
        self.has_effects = bool(self._program.effects)  # such as `jax.debug.print`
        self.is_linear = not (self.has_effects or self._inputs_of(outputs[-len(VALUES) :]))
        if not set(self._inputs_of(outputs[:1])) - {REFERENCE}:
            raise TrainingError(f"{self._name} has no gradient, since it does not use batch.log_probs")

    def __call__(self, values: Values) -> tuple[dict[str, float], Values]:
        """The loss with its finite metrics, and its gradients for the values that training changes."""
        with jax.debug_nans(False):  # unknown values are NaN, and so may be the gradients of padding
            outputs = jaxpr_as_fun(self._program)(*(values.get(name, self._zeros) for name in VALUES))
        (loss, metrics), gradients = self._outputs.unflatten(jax.device_get(outputs))
        finite = {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
        named = dict(zip(VALUES, gradients, strict=True))
        return {"loss": float(loss)} | finite, {name: named[name] for name in self.differentiated}

    def _inputs_of(self, outputs: range) -> tuple[str, ...]:
        _, used = dce_jaxpr(self._program.jaxpr, [i in outputs for i in range(len(self._program.out_avals))])
        return tuple(name for name, is_used in zip(VALUES, used, strict=True) if is_used)

    def _checked(self, values: list[jax.Array]) -> tuple[jax.Array, dict[str, Any]]:
        batch = copy(self._batch)
        vars(batch).update(zip(VALUES, values, strict=True))
        try:
            result = self._loss(batch)
        except Exception as error:
            [*_, frame] = traceback.extract_tb(error.__traceback__, limit=2)
            place = f"{frame.filename}:{frame.lineno}"
            raise TrainingError(f"{self._name} failed at {place}: {type(error).__name__}: {error}") from error
        loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
            raise TrainingError(f"{self._name} must return a number, or a number and a dict of named numbers")
        if taken := sorted(metrics.keys() & _TAKEN_NAMES.split()):
            raise TrainingError(
                f"{self._name} returns {taken[0]!r}, which the trainer logs itself: rename it"
            )
        numbers = {name: self._number(value, repr(name)) for name, value in metrics.items()}
        return self._number(loss, "its result"), numbers

    def _number(self, value: Any, name: str) -> jax.Array:
        shape = getattr(value, "shape", None)
        if shape != () and not isinstance(value, int | float):
            found = f"a {type(value).__name__}" if shape is None else f"an array of shape {shape}"
            raise TrainingError(f"{self._name} must give one number as {name}, and not {found}")
        return jnp.asarray(value, jnp.float32)
