"""The decoder and its engine. This layer knows token ids, arrays and text, and nothing of tools."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from needle.model import run
    from needle.model.files.loading import load
    from needle.model.files.saving import save
    from needle.model.lora import add_lora

__all__ = ["add_lora", "load", "run", "save"]

_MODULES = {"add_lora": "lora", "load": "files.loading", "save": "files.saving"}


def __getattr__(name: str) -> Any:
    # These are imported on first use, so that tokenizers and file names do not need JAX.
    if name in _MODULES:
        return getattr(import_module(f"needle.model.{_MODULES[name]}"), name)
    if name == "run":
        return import_module("needle.model.run")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
