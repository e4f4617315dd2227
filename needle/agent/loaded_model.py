"""Load each model once for all the agents that use it."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from needle.agent.chat.chat_format import ChatFormat
from needle.agent.choosing.judge import Judge, read_judge
from needle.agent.choosing.scorer import Scorer, read_scorer
from needle.agent.choosing.support import Support
from needle.agent.decoding.confidence import Calibration
from needle.agent.decoding.grammar import Grammars
from needle.model.files.folder import ModelFiles
from needle.model.files.hub import Weights, locate

if TYPE_CHECKING:
    from needle.model.engine.batching import Engine
    from needle.model.engine.saved_prefixes import SavedPrefixes
    from needle.model.engine.unmerged import UnmergedAdapter


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """What agents share. None of it depends on a conversation."""

    engine: "Engine"
    format: ChatFormat
    grammars: Grammars
    calibration: Calibration
    least_support: Support | None  # calls with less support than this are withdrawn
    judge: Judge | None = None
    scorer: Scorer | None = None
    adapter: "UnmergedAdapter | None" = None
    base: "LoadedModel | None" = None  # whose weights these are; the reference keeps it loaded for others
    saved_prefixes: "SavedPrefixes | None" = None  # only weights that come from files have them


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
def load_model(files: ModelFiles, quantize: str = "none", dtype: str = "bfloat16") -> LoadedModel:
    """An adapter is not merged, so it shares its base's weights with every other model on that base."""
    from needle.model.engine.saved_prefixes import SavedPrefixes
    from needle.model.engine.unmerged import UnmergedAdapter
    from needle.model.files.loading import load_adapter

    stamp = files.stamp()
    record = files.record()  # a damaged needle.json is reported before the slow work begins
    base = _shared_base(files.without_adapter(), quantize, dtype)
    engine, config, chat_format, grammars = base.engine, base.engine.config, base.format, base.grammars
    if files.text != files.base:
        chat_format = ChatFormat(files.text, files.base)
        grammars = Grammars(chat_format, config.vocab_size)
        engine = replace(engine, stop_ids=chat_format.stop_ids)
    least = record.get("least_support")
    adapter = UnmergedAdapter(load_adapter(files, config), config) if files.adapter else None
    return LoadedModel(
        engine,
        chat_format,
        grammars,
        record.get("calibration", {}),
        least and Support(**least),
        read_judge(files.folder, config),
        read_scorer(files.folder),
        adapter,
        base,
        SavedPrefixes(stamp, config, (adapter or engine).prefixes),
    )


_lock = threading.RLock()
_bases: WeakValueDictionary[tuple[str, str, str], LoadedModel] = WeakValueDictionary()
_loaded: WeakValueDictionary[tuple[str, str], LoadedModel] = WeakValueDictionary()
_latest: LoadedModel | None = None  # kept alive, so that making an agent for each request is cheap


def _shared_base(files: ModelFiles, quantize: str, dtype: str) -> LoadedModel:
    from needle.model.engine.batching import Engine
    from needle.model.files.loading import load_params

    global _latest
    key = (files.stamp(), quantize, dtype)
    with _lock:
        if (base := _bases.get(key)) is None:
            _latest = None  # its memory is freed before other weights are read
            config, params = load_params(files, dtype=dtype, quantize=quantize)
            chat_format = ChatFormat(files.text, files.base)
            engine, grammars = (
                Engine(config, params, chat_format.stop_ids),
                Grammars(chat_format, config.vocab_size),
            )
            base = _bases[key] = LoadedModel(engine, chat_format, grammars, {}, None)
        return base


@_without_garbage_collection()
def settled_quantization(files: ModelFiles, quantize: str | None) -> str:
    if quantize is not None:
        return quantize
    from needle.model.files.loading import usual_quantization

    return usual_quantization(files)


def shared_model(weights: Weights, quantize: str | None) -> LoadedModel:
    """The model as its files are now: a folder that was written again is loaded again."""
    global _latest
    files = locate(weights)
    quantize = settled_quantization(files, quantize)
    key = (files.stamp(), quantize)
    with _lock:
        if (model := _loaded.get(key)) is None:
            model = _loaded[key] = load_model(files, quantize)
        _latest = model
    return model
