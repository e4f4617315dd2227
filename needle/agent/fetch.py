"""Resolve `weights` to files, and load each model once for all the agents that use it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from needle.agent.chat_format import ChatFormat, load_chat_format
from needle.agent.matcher import Grammars
from needle.model.folder import fingerprint, read_settings, stamp
from needle.model.hub import Weights, locate, weights_name


def fetch_weights(weights: Weights = None) -> Path:
    """The folder of `weights`, downloaded with a progress bar unless it is cached."""
    return locate(weights)


def weights_identity(weights: Weights) -> dict[str, Any]:
    return {"name": weights_name(weights), "sha256": fingerprint(fetch_weights(weights))}


class LoadedModel:
    """What agents share. None of it depends on a conversation."""

    def __init__(self, folder: Path, quantize: str | None):
        # The tokenizer is built on another core while JAX is imported and the weights are read.
        with ThreadPoolExecutor(1) as pool:
            text_side = pool.submit(_load_text_side, folder)

            from needle.model.engine import Engine
            from needle.model.loading import load_params

            config, params = load_params(folder, quantize=quantize)
            self.format, self.grammars = text_side.result()
        self.engine = Engine(config, params, self.format.tokenizer.eos_ids)


_lock = threading.Lock()
_loaded: WeakValueDictionary[tuple[str, str | None], LoadedModel] = WeakValueDictionary()
_latest: LoadedModel | None = None  # outlives its agents, so that making one for each request is cheap


def shared_model(weights: Weights, quantize: str | None) -> LoadedModel:
    """The model as its files are now: a folder that was written again is loaded again."""
    global _latest
    folder = fetch_weights(weights)
    key = (stamp(folder), quantize)
    with _lock:
        model = _loaded.get(key)
        if model is None:
            _latest = None
            model = _loaded[key] = LoadedModel(folder, quantize)
        _latest = model
    return model


def _load_text_side(folder: Path) -> tuple[ChatFormat, Grammars]:
    chat_format = load_chat_format(folder)
    return chat_format, Grammars(chat_format, read_settings(folder, "config.json")["vocab_size"])
