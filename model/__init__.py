"""The decoder and its engine. This layer knows token ids, arrays and text, and nothing of tools."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from needle.model import run
    from needle.model.files.loading import load

__all__ = ["load", "run"]


def __getattr__(name: str) -> Any:
    # These are imported on first use, so that tokenizers and file names do not need JAX.
    if name == "load":
        return import_module("needle.model.files.loading").load
    if name == "run":
        return import_module("needle.model.run")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
