"""Fill the decoder's parameters from Hugging Face safetensors files, by a table of names."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open

from needle.errors import WeightsError
from needle.model.config import ModelConfig
from needle.model.decoder import Block, Vocabulary
from needle.model.folder import weight_files
from needle.model.linear import store
from needle.model.params import Params, shapes

# Our module -> the ways a checkpoint may store it. The modules within one way are stacked by rows.
_SOURCES = {
    "embedding": [["model.embed_tokens"]],
    "norm": [["model.norm"]],
    "head": [["lm_head"]],
    "attention_norm": [["input_layernorm"]],
    "qkv": [["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]],
    "query_norm": [["self_attn.q_norm"]],
    "key_norm": [["self_attn.k_norm"]],
    "output": [["self_attn.o_proj"]],
    "mlp_norm": [["post_attention_layernorm"]],
    "gate_up": [["mlp.gate_proj", "mlp.up_proj"], ["shared_mlp.input_linear"]],
    "down": [["mlp.down_proj"], ["shared_mlp.output_linear"]],
}


def read_params(folder: Path, config: ModelConfig) -> Params:
    try:
        tensors = _Tensors(folder)
        block = shapes(Block, config)
        params = {
            "vocabulary": _fill(shapes(Vocabulary, config), "", tensors, config),
            "blocks": {
                i: _fill(block, f"model.layers.{i}.", tensors, config) for i in range(config.num_layers)
            },
        }
    except SafetensorError as error:
        raise WeightsError(f"{folder} holds a damaged safetensors file: {error}") from None
    # Tied checkpoints may repeat the embedding as the head, and old ones store the rotary frequencies.
    unused = sorted(name for name in tensors.unread if not name.endswith(("lm_head.weight", "inv_freq")))
    if unused:
        raise WeightsError(f"{folder} holds {unused[0]}, which its config.json does not account for")
    return params


def _fill(outline: Params, prefix: str, tensors: "_Tensors", config: ModelConfig) -> Params:
    params: Params = {}
    for module, leaves in outline.items():
        ways = _SOURCES[module]
        sources = next((way for way in ways if f"{prefix}{way[0]}.weight" in tensors.files), ways[0])
        params[module] = {}
        for leaf in leaves.keys() & {"weight", "bias"}:
            array = tensors.stack([f"{prefix}{source}.{leaf}" for source in sources], leaves[leaf].shape)
            if array.ndim == 1:
                params[module][leaf] = jax.device_put(array.astype(np.float32))
            else:
                params[module] |= store(jax.device_put(array), config.precision)
    return params


class _Tensors:
    def __init__(self, folder: Path):
        self.folder = folder
        self.files: dict[str, Path] = {}
        for path in weight_files(folder):
            with safe_open(path, "numpy") as file:
                self.files |= dict.fromkeys(file.keys(), path)
        self.unread = set(self.files)

    def stack(self, names: list[str], shape: tuple[int, ...]) -> np.ndarray:
        parts = [part for name in names for part in self._read(name)]
        found = (sum(len(part) for part in parts), *parts[0].shape[1:])
        if found != shape or any(part.shape[1:] != shape[1:] for part in parts):
            raise WeightsError(f"{' + '.join(names)} has shape {found}, but config.json implies {shape}")
        if not jnp.issubdtype(parts[0].dtype, jnp.floating):
            raise WeightsError(
                f"{names[0]} is stored as {parts[0].dtype}; Needle reads floating-point weights"
            )
        return np.concatenate(parts, out=_aligned(shape, parts[0].dtype))

    def _read(self, name: str) -> list[np.ndarray]:
        if name not in self.files:
            raise WeightsError(f"{self.folder} has no tensor {name}")
        self.unread.discard(name)
        # Opened for each tensor: an open file keeps every page that was read resident.
        with safe_open(self.files[name], "numpy") as file:
            return [file.get_tensor(name)]


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX on CPU adopts an array that is aligned to 64 bytes, and copies any other."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
