"""Keeps the keys and values of some prefixes on disk, so that a new process need not compute them again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from needle.model.engine.cache import KVCache, PrefixStore, shared_length
from needle.model.files import disk_cache
from needle.model.files.config import ModelConfig

MOST_BYTES = 2**28  # in all, and half of that for one prefix
LEAST_BYTES = 2**22  # a smaller prefix is quick to compute


@dataclass(frozen=True)
class SavedPrefixes:
    stamp: str  # of the weights, with their adapter
    config: ModelConfig
    store: PrefixStore  # of the same weights

    def recall(self, tokens: Sequence[int]) -> None:
        """Put the prefix into the store, if it is only on disk."""
        if self._holding(tokens) or not (path := self._path(tokens)).exists():
            return
        blank = KVCache.empty(self.config, len(tokens))
        if layers := disk_cache.read_arrays(path, blank.layers):
            self.store.add(KVCache(list(tokens), layers, token_bytes=blank.token_bytes))

    def save(self, tokens: Sequence[int]) -> None:
        """Write the prefix, if the store has it. Nothing that follows it in its cache is written."""
        if (path := self._path(tokens)).exists() or not (cache := self._holding(tokens)):
            return
        if LEAST_BYTES <= len(tokens) * cache.token_bytes <= MOST_BYTES // 2:
            layers = jax.tree.map(np.array, cache.fork(len(tokens), len(tokens)).layers)
            for array in jax.tree.leaves(layers):
                array[:, len(tokens) :] = 0
            with suppress(OSError):
                disk_cache.write_arrays(path, layers)
                disk_cache.drop_oldest(path.parent, MOST_BYTES)

    def _holding(self, tokens: Sequence[int]) -> KVCache | None:
        cache = self.store.closest(tokens)
        return cache if cache and shared_length(cache.tokens, tokens) == len(tokens) else None

    def _path(self, tokens: Sequence[int]) -> Path:
        return disk_cache.path_for("prefixes", self.stamp, self.config, list(tokens))
