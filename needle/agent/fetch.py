"""Resolve `weights` to files, and load each model once for all the agents that use it."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from needle.agent.chat.chat_format import ChatFormat
from needle.agent.decoding.abstention import Support
from needle.agent.decoding.confidence import Calibration
from needle.agent.decoding.grammar import Grammars
from needle.agent.judging.judge import Judge, read_judge
from needle.model.folder import ModelFiles
from needle.model.hub import Weights, locate, weights_name

if TYPE_CHECKING:
    from needle.model.engine import Engine


def fetch_weights(weights: Weights = None) -> Path:
    """Download `weights`, or update the cached copy if the Hub's has changed, and return its folder.

    If the Hub cannot be reached, this warns and returns the cached copy.
    """
    return locate(weights, refresh=True).folder


def weights_identity(weights: Weights) -> dict[str, Any]:
    return {"name": weights_name(weights), "sha256": locate(weights).fingerprint()}


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """What agents share. None of it depends on a conversation."""

    engine: "Engine"
    format: ChatFormat
    grammars: Grammars
    calibration: Calibration
    least_support: Support | None  # calls with less support than this are withdrawn
    judge: Judge | None = None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Importing JAX makes many objects and no garbage, so the collector would only scan them repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def load_model(files: ModelFiles, quantize: str | None = None, dtype: str = "bfloat16") -> LoadedModel:
    from needle.model.engine import Engine
    from needle.model.loading import load_params

    config, params = load_params(files, dtype=dtype, quantize=quantize)
    chat_format = ChatFormat(files.text, files.base)
    grammars = Grammars(chat_format, config.vocab_size)
    engine = Engine(config, params, chat_format.stop_ids)
    record = files.record()
    least = record.get("least_support")
    calibration, judge = record.get("calibration", {}), read_judge(files.folder, config)
    return LoadedModel(engine, chat_format, grammars, calibration, least and Support(**least), judge)


_lock = threading.Lock()
_loaded: WeakValueDictionary[tuple[str, str | None], LoadedModel] = WeakValueDictionary()
_latest: LoadedModel | None = None  # kept alive, so that making an agent for each request is cheap


def shared_model(weights: Weights, quantize: str | None) -> LoadedModel:
    """The model as its files are now: a folder that was written again is loaded again."""
    global _latest
    files = locate(weights)
    key = (files.stamp(), quantize)
    with _lock:
        model = _loaded.get(key)
        if model is None:
            _latest = None
            model = _loaded[key] = load_model(files, quantize)
        _latest = model
    return model
