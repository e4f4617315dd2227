"""The disk cache of compiled programs and converted weights, which makes later starts quick.

Weights are checked once, when they are converted. After that they are memory-mapped without being read.

Everything here can be rebuilt, so the folder may be deleted at any time, and a failure to write is ignored.
"""

import hashlib
import mmap
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
from platformdirs import user_cache_path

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
    folder = cache_folder() / "compiled"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        _drop_oldest_programs(folder)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def _drop_oldest_programs(folder: Path) -> None:
    # This runs once in a process. JAX's own size limit reads every entry at each write, which soon takes
    # longer than compiling does.
    programs = [(path, path.stat()) for path in folder.iterdir()]
    kept = 0
    for path, status in sorted(programs, key=lambda program: -program[1].st_mtime):
        kept += status.st_size
        if kept > MAX_PROGRAM_BYTES:
            path.unlink(missing_ok=True)


def cached_params(stamp: str, config: ModelConfig, read: Callable[[], Params]) -> Params:
    """The model's parameters, mapped from the cache. If they are not there, `read` them and store them."""
    leaves, tree = jax.tree.flatten(shapes(config))
    sizes = [leaf.size * leaf.dtype.itemsize for leaf in leaves]
    *offsets, total = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
    if total < MIN_BYTES:
        return read()
    key = hashlib.sha256(repr((stamp, config)).encode()).hexdigest()[:24]
    path = cache_folder() / "weights" / f"v{LAYOUT_VERSION}-{key}.bin"
    with suppress(OSError):
        if path.stat().st_size == total:
            memory = _mapped(path)
            arrays = [
                memory[offset : offset + size].view(leaf.dtype).reshape(leaf.shape)
                for leaf, offset, size in zip(leaves, offsets, sizes, strict=True)
            ]
            with suppress(OSError):
                path.touch()
            return jax.device_put(jax.tree.unflatten(tree, arrays))
    params = read()
    with suppress(OSError):
        _write(path, jax.tree.leaves(params), offsets, total)
    return params


def _mapped(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # Every step reads all the weights, which is faster from huge pages. Only Linux has this advice.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def _write(path: Path, arrays: list[jax.Array], offsets: list[int], total: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The file gets its name only when it is complete, so that no process maps half of it.
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            for array, offset in zip(arrays, offsets, strict=True):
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
    for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-KEPT_MODELS]:
        old.unlink()
