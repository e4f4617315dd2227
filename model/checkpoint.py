"""The decoder's parameters, read from and written to Hugging Face safetensors files."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from needle.errors import WeightsError
from needle.model.adapter import Adapter, adapted
from needle.model.config import ModelConfig
from needle.model.folder import TEXT_FILES, ModelFiles, read_settings, replace_file, weight_files
from needle.model.linear import store
from needle.model.names import Module, empty_params, modules
from needle.model.params import Params


def read_params(folder: Path, config: ModelConfig, adapter: Adapter) -> Params:
    params = empty_params(config)
    try:
        tensors = _Tensors(folder)
        for module in modules(config):
            module.within(params)[module.name] = _read_module(module, tensors, adapter, config.precision)
    except SafetensorError as error:
        raise WeightsError(f"{folder} holds a damaged safetensors file: {error}") from None
    # Tied checkpoints may repeat the embedding as the head, and old ones store the rotary frequencies.
    unused = sorted(name for name in tensors.unread if not name.endswith(("lm_head.weight", "inv_freq")))
    if unused:
        raise WeightsError(f"{folder} holds {unused[0]}, which its config.json does not account for")
    return params


def write_model(folder: Path, source: ModelFiles, config: ModelConfig, params: Params) -> None:
    """A model folder with floating-point `params`, and the settings and tokenizer of `source`."""
    for name in set(TEXT_FILES) - {"config.json"}:
        if (path := (source.base if name == "generation_config.json" else source.text) / name).is_file():
            replace_file(folder / name, path.read_bytes())
    write_weights(folder, read_settings(source.base, "config.json"), config, params)


def write_weights(folder: Path, settings: dict[str, Any], config: ModelConfig, params: Params) -> None:
    tensors = {
        f"{part.name}.{leaf}": np.asarray(array)[part.rows]
        for module in modules(config)
        for leaf, array in module.within(params)[module.name].items()
        for part in module.parts
    }
    replace_file(folder / "model.safetensors", save(tensors, {"format": "pt"}))
    # Last, since this file is what makes the folder a model.
    settings = settings | dict.fromkeys(("dtype", "torch_dtype"), config.precision)
    replace_file(folder / "config.json", json.dumps(settings, indent=1).encode())


def _read_module(module: Module, tensors: "_Tensors", adapter: Adapter, precision: str) -> Params:
    leaves = {}
    for leaf in module.leaves.keys() & {"weight", "bias"}:
        array = tensors.stack([f"{part.name}.{leaf}" for part in module.parts], module.leaves[leaf].shape)
        if array.ndim == 1:
            leaves[leaf] = jax.device_put(array.astype(np.float32))
        else:
            weight = jax.device_put(array)
            weight = weight.astype(precision) if precision == "float32" else weight
            leaves |= store(adapted(weight, module, adapter), precision)
    return leaves


class _Tensors:
    def __init__(self, folder: Path):
        self.folder = folder
        self.files: dict[str, Path] = {}
        for path in weight_files(folder):
            with safe_open(path, "numpy") as file:
                self.files |= dict.fromkeys(file.keys(), path)
        self.unread = set(self.files)

    def stack(self, names: list[str], shape: tuple[int, ...]) -> np.ndarray:
        parts = [self._read(name) for name in names]
        found = (sum(len(part) for part in parts), *parts[0].shape[1:])
        if found != shape or any(part.shape[1:] != shape[1:] for part in parts):
            raise WeightsError(f"{' + '.join(names)} has shape {found}, but config.json implies {shape}")
        if not jnp.issubdtype(parts[0].dtype, jnp.floating):
            raise WeightsError(
                f"{names[0]} is stored as {parts[0].dtype}; Needle reads floating-point weights"
            )
        return np.concatenate(parts, out=_aligned(shape, parts[0].dtype))

    def _read(self, name: str) -> np.ndarray:
        if name not in self.files:
            raise WeightsError(f"{self.folder} has no tensor {name}")
        self.unread.discard(name)
        # Opened for each tensor: an open file keeps every page that was read resident.
        with safe_open(self.files[name], "numpy") as file:
            return file.get_tensor(name)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX on CPU adopts an array that is aligned to 64 bytes, and copies any other."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
