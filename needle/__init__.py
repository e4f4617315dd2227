"""Needle: a small language model that calls Python functions, in pure JAX.

Neither importing it nor declaring tools imports JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from needle import _checkout  # noqa: F401  (this must come before any import of needle.model)
from needle.agent.core import Needle, extract
from needle.agent.extraction import ExtractionValidationError
from needle.agent.tools import Field, tool
from needle.errors import NeedleError

if TYPE_CHECKING:
    from needle.training.evaluation import compare, evaluate, load_evaluation
    from needle.training.export import export
    from needle.training.synthesis import synth
    from needle.training.teaching import teach
    from needle.training.tuning.api import finetune
    from needle.training.tuning.result import load_training

__all__ = [
    "ExtractionValidationError",
    "Field",
    "Needle",
    "NeedleError",
    "compare",
    "evaluate",
    "export",
    "extract",
    "finetune",
    "load_evaluation",
    "load_training",
    "synth",
    "teach",
    "tool",
]

_TRAINING_NAMES = {
    "compare": "evaluation",
    "evaluate": "evaluation",
    "export": "export",
    "finetune": "tuning.api",
    "load_evaluation": "evaluation",
    "load_training": "tuning.result",
    "synth": "synthesis",
    "teach": "teaching",
}
_SUBPACKAGES = ("model", "training")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"needle.{name}")
    if name in _TRAINING_NAMES:
        return getattr(import_module(f"needle.training.{_TRAINING_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
