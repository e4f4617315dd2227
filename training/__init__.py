"""Data, synthesis, evaluation, fine-tuning and export.

The names below are for your own training code. Each is imported on first use, since most of them need JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from needle.training.tuning.batch import Batch
    from needle.training.tuning.logger import scalars
    from needle.training.tuning.losses import dpo_loss, grpo_loss, supervised_loss
    from needle.training.tuning.rows import tokenize

__all__ = ["Batch", "dpo_loss", "grpo_loss", "scalars", "supervised_loss", "tokenize"]

_MODULES = {"Batch": "batch", "scalars": "logger", "tokenize": "rows"}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.tuning.{_MODULES.get(name, 'losses')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
