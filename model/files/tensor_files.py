"""Reading floating-point tensors from safetensors files. Every error names the file that is at fault."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open

from needle.errors import WeightsError

# NumPy knows bfloat16 only once JAX has been imported.
_DTYPES = {"BF16": jnp.bfloat16, "F16": np.float16, "F32": np.float32, "F64": np.float64}


class TensorFiles:
    """The tensors of one file, or of the shards of one checkpoint."""

    def __init__(self, paths: Sequence[Path]):
        self._source = paths[0] if len(paths) == 1 else paths[0].parent
        self.paths: dict[str, Path] = {}  # by tensor name
        for path in paths:
            with _opened(path) as file:
                self.paths |= dict.fromkeys(file.keys(), path)
        self.unread = set(self.paths)

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """A tensor of finite numbers. `shape` is the one that the model's config.json implies."""
        if name not in self.paths:
            raise WeightsError(f"{self._source} has no tensor {name}")
        self.unread.discard(name)
        path = self.paths[name]
        # The file is opened for each tensor, because an open file keeps every page that was read in memory.
        with _opened(path) as file:
            if (dtype := file.get_slice(name).get_dtype()) not in _DTYPES:
                raise WeightsError(f"{path} stores {name} as {dtype}; Needle reads {', '.join(_DTYPES)}")
            tensor = file.get_tensor(name)
        if shape is not None and tensor.shape != shape:
            raise WeightsError(f"{name} in {path} has shape {tensor.shape}, but config.json implies {shape}")
        if not _is_finite(tensor):
            raise WeightsError(f"{path} is damaged: {name} holds NaN or infinity")
        return tensor


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except SafetensorError as error:
        raise WeightsError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise WeightsError(f"{path} cannot be read: {error}") from None


def _is_finite(tensor: np.ndarray) -> bool:
    """`np.isfinite` is slow on 16-bit types, so this compares the bits as integers.

    Among the floats of one sign, only infinity and NaN have bits at or above those of infinity.
    Positive floats are the largest signed integers, and negative floats are the largest unsigned ones.
    """
    for infinity, kind in (np.inf, "i"), (-np.inf, "u"):
        integers = f"{kind}{tensor.itemsize}"
        if tensor.view(integers).max(initial=0) >= np.array(infinity, tensor.dtype).view(integers):
            return False
    return True
