"""What the folders of evaluation and of training runs have in common."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from needle.errors import DataError

LOCK = ".lock"
_PACKAGES = ("needle-jax", "jax", "jaxlib", "flax", "llguidance", "tokenizers", "bfcl-eval")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other writers out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise DataError(f"another process is writing to {folder}") from None
    with lock:
        yield


def environment() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": platform.platform()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
