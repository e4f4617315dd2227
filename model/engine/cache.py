"""One sequence's keys and values, and a bounded store of finished ones for later prompts to start from."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from needle.model.files.config import ModelConfig

# Keys and values, [K, capacity, H] each. They are kept as raw bits: to update part of a bfloat16 array, XLA
# on a CPU converts and rewrites all of it.
Layer = tuple[jax.Array, jax.Array]

PREFIX_STORE_BYTES = 64 * 2**20
_MOST_PREFIXES = 64  # every prompt is compared with each, and a small model's would be thousands
_CHEAP_TAIL = 96  # tokens: an entry that adds no more than this to a newer one is not worth its memory


@dataclass(eq=False)
class KVCache:
    """With a `parent`, the first `offset` tokens are read from that cache, and `layers` hold the rest."""

    tokens: list[int]  # those whose keys and values are held; the slots after them hold leftovers
    layers: list[Layer]
    parent: "KVCache | None" = None
    offset: int = 0

    @classmethod
    def empty(cls, config: ModelConfig, length: int) -> "KVCache":
        shape = (config.num_kv_heads, capacity_for(length), config.head_size)
        bits = f"uint{8 * jnp.dtype(config.attention_dtype).itemsize}"
        return cls([], [_zeros(shape, bits) for _ in range(config.num_layers)])

    @property
    def capacity(self) -> int:
        return self.layers[0][0].shape[1]

    @property
    def nbytes(self) -> int:
        return 2 * len(self.layers) * self.layers[0][0].nbytes

    def reserve(self, length: int) -> None:
        if length - self.offset > self.capacity:
            for index, layer in enumerate(self.layers):
                self.layers[index] = _resize(layer, capacity_for(length - self.offset))

    def fork(self, keep: int, length: int) -> "KVCache":
        """A copy of the first `keep` tokens, with room for `length`."""
        offset = min(keep, self.offset)
        layers = [_resize(layer, capacity_for(length - offset)) for layer in self.layers]
        return KVCache(self.tokens[:keep], layers, self.parent, offset)

    def branch(self, keep: int, length: int) -> "KVCache":
        """As `fork`, but reading those tokens from here. They stay valid, since a cache only grows."""
        if self.parent:
            return self.fork(keep, length)
        keys = self.layers[0][0]
        shape = (keys.shape[0], capacity_for(length - keep), keys.shape[2])
        return KVCache(self.tokens[:keep], [_zeros(shape, keys.dtype.name) for _ in self.layers], self, keep)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    # A bisection, because slices are compared far faster than their tokens are one by one.
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        is_shared = list(first[low:middle]) == list(second[low:middle])
        low, high = (middle, high) if is_shared else (low, middle - 1)
    return low


def capacity_for(length: int) -> int:
    """Attention reads the whole capacity, so it stays close to the length: four sizes to each doubling."""
    step = max(128, 2 ** ((length - 1).bit_length() - 3))
    return -(-length // step) * step


class PrefixStore:
    """Finished caches, the least recently used first. They are only ever read, so threads can share them.

    Several adapters can share one store and its budget of bytes. Each then finds only its own caches.
    """

    def __init__(self, max_bytes: int = PREFIX_STORE_BYTES, cheap_tail: int = _CHEAP_TAIL):
        self._max_bytes, self._cheap_tail = max_bytes, cheap_tail
        self._entries: dict[KVCache, Hashable] = {}  # each with its adapter
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        """A branch keeps its parent in memory, so that counts too."""
        return sum(
            cache.nbytes for cache in {*self._entries, *(each.parent for each in self._entries)} if cache
        )

    def closest(self, tokens: Sequence[int], adapter: Hashable = None) -> KVCache | None:
        with self._lock:
            return max(self._of(adapter), key=lambda entry: shared_length(entry.tokens, tokens), default=None)

    def add(self, cache: KVCache, adapter: Hashable = None) -> None:
        def superseded(entry: KVCache) -> bool:
            shared = shared_length(entry.tokens, cache.tokens)
            return len(entry.tokens) - shared <= min(self._cheap_tail, shared // 2)

        with self._lock:
            for entry in filter(superseded, self._of(adapter)):
                del self._entries[entry]
            self._entries[cache] = adapter
            for entry in self._of(adapter)[:-_MOST_PREFIXES]:
                del self._entries[entry]
            while len(self._entries) > 1 and self.nbytes > self._max_bytes:
                del self._entries[next(iter(self._entries))]

    def _of(self, adapter: Hashable) -> list[KVCache]:
        return [cache for cache, owner in self._entries.items() if owner is adapter]


@partial(jax.jit, static_argnums=(0, 1))
def _zeros(shape: tuple[int, ...], dtype: str) -> Layer:
    return jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)


@partial(jax.jit, static_argnums=1)
def _resize(layer: Layer, capacity: int) -> Layer:
    keys, values = (
        jnp.pad(a[:, :capacity], ((0, 0), (0, max(0, capacity - a.shape[1])), (0, 0))) for a in layer
    )
    return jnp.copy(keys), jnp.copy(values)
