"""LoRA adapters in PEFT's format.

Training, exports and `load` merge an adapter into its base's weights. Agents apply it as in `unmerged.py`.
"""

import json
import math
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save

from needle.errors import WeightsError
from needle.model.files.adapter_config import AdapterConfig
from needle.model.files.config import ModelConfig
from needle.model.files.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, replace_file
from needle.model.files.names import ModuleLayout, linear_modules
from needle.model.files.tensor_files import TensorFiles
from needle.model.params import Params

_PREFIX = "base_model.model."


class Factors(NamedTuple):
    """A change of `scale * up @ down` to one matrix."""

    down: np.ndarray  # [rank, in], PEFT's A
    up: np.ndarray  # [out, rank], PEFT's B
    scale: float


Adapter = dict[str, Factors]  # by Hugging Face module name


def read_adapter(folder: Path) -> Adapter:
    config, path = AdapterConfig(folder), folder / ADAPTER_WEIGHTS
    config.refuse_unimplemented()
    tensors = TensorFiles([path])
    adapter = {}
    for stored in [
        key.removesuffix(".lora_A.weight") for key in tensors.paths if key.endswith(".lora_A.weight")
    ]:
        down, up = (tensors.read(f"{stored}.lora_{factor}.weight").astype(np.float32) for factor in "AB")
        if down.ndim != 2 or up.shape[1:] != (len(down),) or not (down.size and up.size):
            raise WeightsError(f"{path} has no lora_B that fits {stored}.lora_A")
        name = stored.removeprefix(_PREFIX)
        scale = config.scale(name, len(down))
        largest = max(abs(scale), 1) * len(down) * float(np.abs(up).max()) * float(np.abs(down).max())
        if max(largest, abs(scale)) > float(np.finfo(np.float32).max):
            raise WeightsError(
                f"{path} is damaged: with a scale of {scale:g}, its change to {name} overflows"
            )
        adapter[name] = Factors(down, up, scale)
    if tensors.unread:
        raise WeightsError(
            f"{path} holds {min(tensors.unread)}, which is not a LoRA factor of a linear layer"
        )
    if not adapter:
        raise WeightsError(f"{path} holds no tensors")
    return adapter


def check_fit(adapter: Adapter, config: ModelConfig, file: Path) -> None:
    """Refuse the adapter from `file` unless the base has each matrix that it changes, in the same shape."""
    wanted = {
        part.name: (part.rows.stop - part.rows.start, module.leaves["weight"].shape[1])
        for module in linear_modules(config)
        for part in module.parts
    }
    for name, (down, up, _) in adapter.items():
        if not name.startswith("model.layers."):
            raise WeightsError(f"{file} changes {name}; Needle adapts only the blocks' linear layers")
        if wanted.get(name) != (found := (len(up), down.shape[1])):
            has = f"has the shape {wanted[name]}" if name in wanted else "does not exist"
            raise WeightsError(
                f"{file} was made for another base: it changes a {found} matrix {name}, which here {has}"
            )


def adapted(weight: jax.Array, module: ModuleLayout, adapter: Adapter) -> jax.Array:
    """A module's floating-point weight [out, in], plus any change that the adapter makes to it."""
    factors = [adapter.get(part.name) for part in module.parts]
    if not any(factors):
        return weight
    return _add(tuple(part.rows.start for part in module.parts[1:]), weight, factors)


def merged(params: Params, config: ModelConfig, adapter: Adapter) -> Params:
    """Floating-point `params` with the adapter's changes. Unchanged arrays are not copied."""
    params = jax.tree.map(lambda array: array, params)
    for module in linear_modules(config):
        leaves = module.within(params)[module.name]
        leaves["weight"] = adapted(leaves["weight"], module, adapter)
    return params


@jax.jit(static_argnums=0)
def _add(cuts: tuple[int, ...], weight: jax.Array, factors: list[Factors | None]) -> jax.Array:
    parts = [
        part + change.scale * jnp.matmul(change.up, change.down, precision="highest") if change else part
        for part, change in zip(jnp.split(weight.astype(jnp.float32), cuts), factors, strict=True)
    ]
    return jnp.concatenate(parts).astype(weight.dtype)


def stacked(first: Adapter, second: Adapter) -> Adapter:
    """One adapter that makes both changes. Its rank is the sum of their ranks."""
    if not first:
        return second
    adapter = {}
    for name in first | second:
        changes = [each[name] for each in (first, second) if name in each]
        ups = [change.scale * change.up for change in changes]
        adapter[name] = Factors(np.vstack([change.down for change in changes]), np.hstack(ups), 1.0)
    return adapter


def write_adapter(folder: Path, adapter: Adapter, base: str, revision: str | None) -> None:
    """Write PEFT's two files. All modules must have the same scale.

    Modules of a lower rank are padded with zeros, because most other programs expect a single rank.
    """
    rank = max(len(factors.down) for factors in adapter.values())
    [scale] = {factors.scale for factors in adapter.values()}
    tensors = {}
    for name, (down, up, _) in adapter.items():
        spare = (0, rank - len(down))
        tensors[f"{_PREFIX}{name}.lora_A.weight"] = np.ascontiguousarray(np.pad(down, (spare, (0, 0))))
        tensors[f"{_PREFIX}{name}.lora_B.weight"] = np.ascontiguousarray(np.pad(up, ((0, 0), spare)))
    layers = sorted({int(name.split(".")[2]) for name in adapter})
    kinds = sorted({name.rpartition(".")[2] for name in adapter})
    same_in_each_layer = len(adapter) == len(layers) * len(kinds)
    alpha = scale * rank
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
        "r": rank,
        "lora_alpha": round(alpha) if math.isclose(alpha, round(alpha)) else alpha,
        "target_modules": kinds if same_in_each_layer else sorted(adapter),
        "layers_to_transform": layers if same_in_each_layer else None,
    }
    replace_file(folder / ADAPTER_WEIGHTS, save(tensors, {"format": "pt"}))
    replace_file(folder / ADAPTER_CONFIG, json.dumps(settings, indent=1).encode())
