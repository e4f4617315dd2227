"""The state that a run resumes from. A checkpoint appears whole, and only then is the one before deleted.

Orbax does not write them, because a failed write makes its threads print hundreds of lines of tracebacks.
"""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import load_file, save_file

from needle.model.files.folder import replace_file
from needle.training.tuning.devices import DeviceMesh, is_leader, local
from needle.training.tuning.folder import CHECKPOINTS, TrainingFolder
from needle.training.tuning.optimizer import TrainState, norm

_STATE = "v2/state.safetensors"  # the folder's name is the format's version
_ORBAX_STATE = "default"  # version 1
_CHECKSUMS = "checksums.json"


class Checkpoints:
    def __init__(self, folder: TrainingFolder, devices: DeviceMesh):
        self._folder, self._devices, self._path = folder, devices, folder.path / CHECKPOINTS
        self._path.mkdir(exist_ok=True)

    def restore(self, initial: TrainState) -> tuple[int, TrainState]:
        """The last saved step and its state, or else 0 and `initial`."""
        if not (step := self._latest_step()):
            return 0, initial
        self._verify(step)
        leaves, tree = jax.tree.flatten(initial)
        with self._reading(f"{CHECKPOINTS}/{step}"):
            state = jax.tree.unflatten(tree, self._read(self._path / str(step), leaves))
        if not math.isfinite(norm(state.tuned)):
            raise self._folder.damaged(f"{CHECKPOINTS}/{step}", "it holds weights that are not finite")
        return step, state

    def save(self, step: int, state: TrainState) -> None:
        if not is_leader() or step == self._latest_step():
            return
        draft = self._path / ".draft"
        leaves = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(local(state))]
        try:
            (draft / _STATE).parent.mkdir(parents=True, exist_ok=True)
            save_file({str(i): np.asarray(leaf, order="C") for i, leaf in enumerate(leaves)}, draft / _STATE)
            with (draft / _STATE).open("r+b") as file:
                os.fsync(file.fileno())
            replace_file(draft / _CHECKSUMS, json.dumps(_checksums(draft)).encode())
            saved = draft.rename(self._path / str(step))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for path in set(self._path.iterdir()) - {saved}:
            shutil.rmtree(path, ignore_errors=True)

    def _latest_step(self) -> int:
        return max((int(path.name) for path in self._path.iterdir() if path.name.isdigit()), default=0)

    def _read(self, checkpoint: Path, like: list[Any]) -> list[Any]:
        if (checkpoint / _ORBAX_STATE).is_dir():
            import orbax.checkpoint as ocp

            with ocp.StandardCheckpointer() as reader:
                return reader.restore(checkpoint / _ORBAX_STATE, like)
        arrays = load_file(checkpoint / _STATE)
        return self._devices.replicate([_like(leaf, arrays[str(i)]) for i, leaf in enumerate(like)])

    def _verify(self, step: int) -> None:
        """A checkpoint has no checksums if an earlier release wrote it."""
        name = f"{CHECKPOINTS}/{step}"
        path = self._folder.path / name
        if not (path / _CHECKSUMS).exists():
            return
        with self._reading(f"{name}/{_CHECKSUMS}"):
            stored = dict(json.loads((path / _CHECKSUMS).read_bytes()))
        found = _checksums(path)
        for file, checksum in stored.items():
            if found.get(file) != checksum:
                raise self._folder.damaged(name, f"{file} {'has changed' if file in found else 'is missing'}")

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (MemoryError, PermissionError, jax.errors.JaxRuntimeError):
            raise  # these say nothing about the files' contents
        except Exception as error:  # the libraries raise many types, and even plain Exception
            raise self._folder.damaged(name, f"it cannot be read ({type(error).__name__})") from error


def _is_key(leaf: jax.Array) -> bool:
    """An optimizer that adds noise has a random key in its state."""
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _like(leaf: jax.Array, stored: Any) -> Any:
    if _is_key(leaf):
        return jax.random.wrap_key_data(stored, impl=jax.random.key_impl(leaf))
    return stored.reshape(leaf.shape)


def _checksums(checkpoint: Path) -> dict[str, str]:
    """The hash of each file in the checkpoint's subfolders, which hold the arrays."""
    checksums = {}
    for path in filter(Path.is_file, checkpoint.glob("*/**/*")):
        with path.open("rb") as file:
            checksums[path.relative_to(checkpoint).as_posix()] = hashlib.file_digest(
                file, "sha256"
            ).hexdigest()
    return checksums
