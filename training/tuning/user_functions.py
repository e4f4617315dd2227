"""What a user can put in the place of the trainer's own parts, or beside them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from needle.agent.schema.callables import name_of
from needle.errors import TrainingError
from needle.training.code_identity import code_identity
from needle.training.evaluation.metrics import Metrics, load_metrics
from needle.training.tuning.logger import Callback
from needle.training.tuning.recipe import Recipe
from needle.training.user_code import load_function

_ADAMW_KEYS = ("learning_rate", "warmup", "weight_decay")


@dataclass(frozen=True)
class UserFunctions:
    loss: Callable[..., Any] | None
    optimizer: Any  # an optax.GradientTransformation, or None
    callbacks: list[Callback]
    metrics: Metrics

    def identity(self, recipe: Recipe) -> dict[str, dict[str, str]]:
        """The name and a hash of each part that decides the weights, by which a resumed run recognises it."""
        functions = {"loss": self.loss, "metric": self.metrics.get(recipe.select or "")}
        parts = {
            kind: {"name": name_of(each), "sha256": code_identity(each)}
            for kind, each in functions.items()
            if each
        }
        if self.optimizer:  # its settings are in the closures of optax's own functions
            parts["optimizer"] = {"sha256": code_identity(self.optimizer, own_package="optax")}
        return parts


def load_user_functions(
    loss: Any, optimizer: Any, callbacks: Any, metrics: Any, recipe: Recipe, overridden: Iterable[str]
) -> UserFunctions:
    """`overridden` names the recipe's keys that the user gave as arguments."""
    if optimizer is not None:
        if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
            raise TrainingError(
                f"optimizer must be one of optax, as in optax.lion(1e-4); got {optimizer!r:.80}"
            )
        if unused := [key for key in overridden if key in _ADAMW_KEYS]:
            raise TrainingError(
                f"{unused[0]} is a setting of the built-in optimizer: give it to yours instead"
            )
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if not all(map(callable, listed)):
        raise TrainingError(f"callbacks must be a list of functions; got {callbacks!r:.80}")
    named = load_metrics(metrics)
    if recipe.select is not None and recipe.select not in named:
        given = ", ".join(named) or "there are none"
        raise TrainingError(f"select is {recipe.select!r}, but must name one of your metrics ({given})")
    return UserFunctions(None if loss is None else load_function(loss, "loss"), optimizer, listed, named)
