"""LoRA adapters, as PEFT stores them. One is merged into its base on loading, so it costs no time a token."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from needle.errors import WeightsError
from needle.model.config import ModelConfig
from needle.model.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_settings, replace_file
from needle.model.names import Module, modules
from needle.model.params import Params

_PREFIX = "base_model.model."
# PEFT's switches that change what an adapter computes.
_UNIMPLEMENTED = (
    "alora_invocation_tokens",
    "alpha_pattern",
    "arrow_config",
    "fan_in_fan_out",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_dora",
    "use_qalora",
)
# These starts alter the base's weights, which the adapter then relies on.
_BASE_ALTERING_STARTS = ("pissa", "olora", "corda", "loftq", "lora_ga")


class Factors(NamedTuple):
    """A change of `scale * up @ down` to one matrix."""

    down: np.ndarray  # [rank, in], PEFT's A
    up: np.ndarray  # [out, rank], PEFT's B
    scale: float


Adapter = dict[str, Factors]  # by Hugging Face module name


def read_adapter(folder: Path) -> Adapter:
    settings = read_settings(folder, ADAPTER_CONFIG)
    _refuse_unimplemented(folder, settings)
    try:
        tensors = load_file(folder / ADAPTER_WEIGHTS)
    except SafetensorError as error:
        raise WeightsError(f"{folder / ADAPTER_WEIGHTS} is damaged: {error}") from None
    adapter = {}
    for name in [key.removesuffix(".lora_A.weight") for key in tensors if key.endswith(".lora_A.weight")]:
        down, up = tensors.pop(f"{name}.lora_A.weight"), tensors.pop(f"{name}.lora_B.weight", None)
        if up is None or down.ndim != 2 or up.shape[1:] != (len(down),):
            raise WeightsError(f"{folder / ADAPTER_WEIGHTS} has no lora_B that fits {name}.lora_A")
        scale = settings.get("lora_alpha", 8) / len(down) ** (0.5 if settings.get("use_rslora") else 1)
        adapter[name.removeprefix(_PREFIX)] = Factors(down.astype(np.float32), up.astype(np.float32), scale)
    if tensors or not adapter:
        found = f"{min(tensors)}, which is not a LoRA factor of a linear layer" if tensors else "no tensors"
        raise WeightsError(f"{folder / ADAPTER_WEIGHTS} holds {found}")
    return adapter


def _refuse_unimplemented(folder: Path, settings: dict[str, Any]) -> None:
    asked = [key for key in _UNIMPLEMENTED if settings.get(key)]
    asked += [
        key for key, ours in (("peft_type", "LORA"), ("bias", "none")) if settings.get(key, ours) != ours
    ]
    if not isinstance(settings.get("lora_alpha", 8), int | float):
        asked.append("lora_alpha")
    if str(settings.get("init_lora_weights")).startswith(_BASE_ALTERING_STARTS):
        asked.append("init_lora_weights")
    if asked:
        raise WeightsError(
            f"{folder / ADAPTER_CONFIG} asks for {asked[0]}={settings[asked[0]]!r}, which Needle does not "
            "implement; merge the adapter with PEFT, and load the merged model"
        )


def check_fit(adapter: Adapter, config: ModelConfig) -> None:
    wanted = {
        part.name: (part.rows.stop - part.rows.start, module.leaves["weight"].shape[1])
        for module in modules(config)
        for part in module.parts
        if module.layer is not None and module.leaves["weight"].ndim == 2
    }
    for name, (down, up, _) in adapter.items():
        if not name.startswith("model.layers."):
            raise WeightsError(f"the adapter changes {name}; Needle adapts only the blocks' linear layers")
        if wanted.get(name) != (found := (len(up), down.shape[1])):
            has = f"has the shape {wanted[name]}" if name in wanted else "does not exist"
            raise WeightsError(
                f"the adapter was made for another base: it changes a {found} matrix {name}, which here {has}"
            )


def adapted(weight: jax.Array, module: Module, adapter: Adapter) -> jax.Array:
    """`module`'s floating-point weight [out, in] with the adapter's change, if it has one."""
    factors = [adapter.get(part.name) for part in module.parts]
    if not any(factors):
        return weight
    return _add(tuple(part.rows.start for part in module.parts[1:]), weight, factors)


def merged(params: Params, config: ModelConfig, adapter: Adapter) -> Params:
    """Floating-point `params` with the adapter's changes. Other arrays are shared."""
    params = jax.tree.map(lambda array: array, params)
    for module in modules(config):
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
    """One adapter that makes both changes, with the sum of their ranks."""
    if not first:
        return second
    adapter = {}
    for name in first | second:
        changes = [each[name] for each in (first, second) if name in each]
        ups = [change.scale * change.up for change in changes]
        adapter[name] = Factors(np.vstack([change.down for change in changes]), np.hstack(ups), 1.0)
    return adapter


def write_adapter(folder: Path, adapter: Adapter, base: str, revision: str | None) -> None:
    """The modules share one scale. Lower ranks are padded with zeros, since most readers expect one rank."""
    rank = max(len(factors.down) for factors in adapter.values())
    [scale] = {factors.scale for factors in adapter.values()}
    tensors = {}
    for name, (down, up, _) in adapter.items():
        spare = (0, rank - len(down))
        tensors[f"{_PREFIX}{name}.lora_A.weight"] = np.ascontiguousarray(np.pad(down, (spare, (0, 0))))
        tensors[f"{_PREFIX}{name}.lora_B.weight"] = np.ascontiguousarray(np.pad(up, ((0, 0), spare)))
    layers = sorted({int(name.split(".")[2]) for name in adapter})
    kinds = sorted({name.rpartition(".")[2] for name in adapter})
    is_grid = len(adapter) == len(layers) * len(kinds)
    alpha = scale * rank
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
        "r": rank,
        "lora_alpha": round(alpha) if math.isclose(alpha, round(alpha)) else alpha,
        "target_modules": kinds if is_grid else sorted(adapter),
        "layers_to_transform": layers if is_grid else None,
    }
    replace_file(folder / ADAPTER_WEIGHTS, save(tensors, {"format": "pt"}))
    replace_file(folder / ADAPTER_CONFIG, json.dumps(settings, indent=1).encode())
