"""The disk cache of compiled programs, converted weights and prefixes, which makes later starts quick.

Weights are checked once, when they are converted. After that they are memory-mapped without being read.

Everything here can be rebuilt, so the folder may be deleted at any time, and a failure to write is ignored.
"""

import hashlib
import mmap
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import jax
import numpy as np
from platformdirs import user_cache_path

from needle.model.engine import processor
from needle.model.files.config import ModelConfig
from needle.model.params import Params, shapes

LAYOUT_VERSION = 2  # raise it when the parameters change, or the way that they are checked or converted
MIN_BYTES = 2**26  # smaller models load quickly without the cache
KEPT_MODELS = 4
MAX_PROGRAM_BYTES = 2**28
_ALIGNMENT = 64  # JAX on CPU copies an array that is not aligned


def cache_folder() -> Path:
    return Path(os.environ.get("NEEDLE_CACHE_DIR") or user_cache_path("needle-jax"))


def keep_compilations() -> None:
    """Turn on JAX's persistent cache, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    # XLA splits a program's loops for the cores that it sees, but JAX's key leaves their number out.
    folder = cache_folder() / "compiled" / f"{processor.cores()}-cores"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # JAX's own limit reads every entry at each write, which soon takes longer than compiling does.
        drop_oldest(folder.parent, MAX_PROGRAM_BYTES)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def drop_oldest(folder: Path, most_bytes: int) -> None:
    files = [(path, path.stat()) for path in folder.rglob("*") if path.is_file()]
    kept = 0
    for path, status in sorted(files, key=lambda file: -file[1].st_mtime):
        kept += status.st_size
        if kept > most_bytes:
            path.unlink(missing_ok=True)


def cached_params(stamp: str, config: ModelConfig, read: Callable[[], Params]) -> Params:
    """The model's parameters, mapped from the cache. If they are not there, `read` them and store them."""
    like, path = shapes(config), path_for("weights", stamp, config)
    if _offsets(like)[-1] < MIN_BYTES:
        return read()
    if params := read_arrays(path, like):
        return params
    params = read()
    with suppress(OSError):
        write_arrays(path, params)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-KEPT_MODELS]:
            old.unlink()
    return params


def path_for(kind: str, *facts: object) -> Path:
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
    return cache_folder() / kind / f"v{LAYOUT_VERSION}-{key}.bin"


def read_arrays(path: Path, like: Any) -> Any:
    """A tree with the shapes and types of `like`, mapped from the file. None if that is missing or cut."""
    offsets, (leaves, tree) = _offsets(like), jax.tree.flatten(like)
    with suppress(OSError):
        if path.stat().st_size == offsets[-1]:
            memory = _mapped(path)
            arrays = [
                np.frombuffer(memory, leaf.dtype, leaf.size, offset).reshape(leaf.shape)
                for leaf, offset in zip(leaves, offsets, strict=False)
            ]
            with suppress(OSError):
                path.touch()
            return jax.device_put(jax.tree.unflatten(tree, arrays))
        path.unlink()
    return None


def _offsets(tree: Any) -> list[int]:
    """Where each array begins in its file, and then where the file ends."""
    sizes = (leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
    return list(accumulate((-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes), initial=0))


def _mapped(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # Every step reads all the weights, which is faster from huge pages. Only Linux has this advice.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def write_arrays(path: Path, tree: Any) -> None:
    """Only the user can read the file."""
    *offsets, total = _offsets(tree)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The file gets its name only when it is complete, so that no process maps half of it.
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            for array, offset in zip(jax.tree.leaves(tree), offsets, strict=True):
                file.seek(offset)
                file.write(np.asarray(array).view(np.uint8).data)
            file.truncate(total)
            file.flush()
            os.fsync(file.fileno())
            with suppress(AttributeError):  # so that the file is read back into huge pages
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
