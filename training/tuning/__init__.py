"""One trainer for LoRA, full fine-tuning and training from scratch.

Start reading at api.py, then trainer.py, losses.py and objective.py. The names below are imported on first
use, so that the command line can read recipe.py without waiting for the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from needle.training.tuning.api import finetune
    from needle.training.tuning.result import Training, load_training

__all__ = ["Training", "finetune", "load_training"]

_MODULES = {"Training": "result", "finetune": "api", "load_training": "result"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
