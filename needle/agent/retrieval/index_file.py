"""The file at `tool_index_path`: safetensors, with `keys` uint8 [N, 16] and `vectors` float16 [N, D]."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from needle.agent.catalogue import MAX_TOOLS
from needle.errors import DataError
from needle.model.files.folder import replace_file

FORMAT = "needle-tool-index"
VERSION = 1

Vectors = dict[bytes, np.ndarray]  # Each key is a hash of the model and the text. The oldest comes first.


def read_vectors(path: Path) -> Vectors:
    """The file's vectors. An absent or empty file has none, and any file that is not an index is refused."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return {}
    foreign = DataError(f"{path} is not a tool index, or is damaged: remove it or choose another path")
    if not path.is_file():
        raise foreign
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT:
                raise foreign
            if header.get("version") != str(VERSION):
                raise DataError(
                    f"{path} has index format {header.get('version')}, and this Needle reads {VERSION}: "
                    "upgrade Needle"
                )
            keys, vectors = file.get_tensor("keys"), file.get_tensor("vectors")
    except SafetensorError as error:
        raise foreign from error
    except OSError as error:
        raise DataError(f"the tool index {path} cannot be read: {error}") from error
    if vectors.ndim != 2 or keys.shape != (len(vectors), 16) or not np.isfinite(vectors).all():
        raise foreign
    return dict(zip(map(np.ndarray.tobytes, keys), vectors, strict=True))


@contextmanager
def updating(path: Path) -> Iterator[Vectors]:
    """Yields the file's vectors and then writes them back. Other writers wait, so that none is lost."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            vectors = read_vectors(path)
            yield vectors
            kept = newest(vectors)
            tensors = {
                "keys": np.frombuffer(b"".join(kept), np.uint8).reshape(len(kept), -1),
                "vectors": np.array(list(kept.values())),
            }
            replace_file(path, save(tensors, {"format": FORMAT, "version": str(VERSION)}))
    except OSError as error:
        raise DataError(f"the tool index {path} cannot be written: {error.strerror}") from error


def newest(vectors: Vectors) -> Vectors:
    surplus = len(vectors) - MAX_TOOLS
    return dict(islice(vectors.items(), surplus, None)) if surplus > 0 else vectors
