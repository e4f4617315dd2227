"""Embeds texts. A tool is embedded once in each process, or only once at all if there is an index file."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from needle.agent.cancellation import stop_if_cancelled
from needle.agent.retrieval.index_file import Vectors, newest, read_vectors, updating
from needle.errors import WeightsError
from needle.model.encoder import Encoder
from needle.model.files.hub import locate

MODEL = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_BATCH = 32  # tools; another thread's tools, or a cancellation, wait for no more than these

_known: Vectors = {}  # Only the thread whose turn it is may change this.
_working, _next_in_line = threading.Lock(), threading.Lock()


def embed(texts: Sequence[str]) -> np.ndarray:
    """The embeddings of the texts as unit vectors, float32 [texts, D]."""
    return _encoder(MODEL).embed(texts)


def tool_vectors(texts: Sequence[str], path: Path | None) -> np.ndarray:
    """Like `embed`, but reuses the vectors that this process or the file at `path` already has."""
    by_key = {_key(text): text for text in texts}
    vectors = read_vectors(path) if path else {}
    computed = _computed({key: text for key, text in by_key.items() if key not in vectors})
    vectors |= computed
    if path and computed:  # The file is locked only now, so that nobody waits while these are computed.
        with updating(path) as stored:
            for key in by_key:  # These become the newest.
                stored[key] = stored.pop(key, vectors[key])
    return np.array([vectors[_key(text)] for text in texts], np.float32)


def _computed(texts: dict[bytes, str]) -> Vectors:
    global _known
    vectors = {key: vector for key in texts if (vector := _known.get(key)) is not None}
    if not (missing := [key for key in texts if key not in vectors]):
        return vectors
    _encoder(MODEL)  # Load it first, because its download shows its own progress bar.
    with tqdm(total=len(missing), desc="Indexing", unit="tool", delay=2, leave=False, disable=None) as bar:
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            with _turn():
                stop_if_cancelled()
                # Another thread may have had the same tools.
                if new := [key for key in batch if key not in _known]:
                    # Rounded as in the file, so that the selection is the same with a file and without.
                    _known.update(
                        zip(new, embed([texts[key] for key in new]).astype(np.float16), strict=True)
                    )
                vectors |= {key: _known[key] for key in batch}
                _known = newest(_known)
            bar.update(len(batch))
    return vectors


@contextmanager
def _turn() -> Iterator[None]:
    """Threads take turns. With one lock, the thread that released it would usually take it again at once."""
    with _next_in_line:
        _working.acquire()
    try:
        yield
    finally:
        _working.release()


def _key(text: str) -> bytes:
    return hashlib.blake2b(f"{MODEL}\n{text}".encode(errors="replace"), digest_size=16).digest()


@cache
def _encoder(model: str) -> Encoder:
    try:
        folder = locate(model).base
    except WeightsError as error:
        raise WeightsError(
            "choosing among this many tools needs an embedding model, which is not cached and could not be "
            f"downloaded: run `needle fetch {model}` with a network connection and HF_HUB_OFFLINE unset"
        ) from error
    return Encoder(folder)
