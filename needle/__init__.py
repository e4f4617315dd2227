"""Needle: a small language model that calls Python functions, in pure JAX.

Importing it, and declaring tools, does not import JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from needle.agent.core import Needle, extract
from needle.agent.tools import Field, tool
from needle.errors import NeedleError

if TYPE_CHECKING:
    from needle.training.evaluation import compare, evaluate, load_evaluation

__all__ = ["Field", "Needle", "NeedleError", "compare", "evaluate", "extract", "load_evaluation", "tool"]


def __getattr__(name: str) -> Any:
    if name in ("compare", "evaluate", "load_evaluation"):
        return getattr(import_module("needle.training.evaluation"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
