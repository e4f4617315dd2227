"""The training methods: LoRA trains low-rank changes to some matrices, and full fine-tuning every weight.

`frozen` holds the starting model's parameters. `tuned` holds the trained ones in float32, nested in the same
way, and has no entry for a layer that is not trained.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from needle.model.decoder import Block, Vocabulary
from needle.model.engine.products import float_product
from needle.model.files.adapter import Adapter, Factors, stacked, write_adapter
from needle.model.files.checkpoint import write_model
from needle.model.files.config import ModelConfig
from needle.model.files.folder import ModelFiles
from needle.model.files.loading import load_adapter
from needle.model.files.names import ModuleLayout, modules
from needle.model.linear import Linear
from needle.model.params import Params, bind
from needle.training.tuning.recipe import Recipe


class LowRankLinear(nnx.Module):
    """A linear layer with LoRA. Each part of a fused matrix has its own pair of factors, as in PEFT."""

    def __init__(self, base: Linear, factors: Params, scale: float):
        self.base = base
        self.down = factors["down"]  # [parts * rank, in]
        self.ups = nnx.data(factors["ups"])  # [the part's out, rank] each
        self.scale = scale

    def __call__(self, x: jax.Array) -> jax.Array:
        dtype = self.base.weight.dtype
        lows = jnp.split(self.scale * float_product(x, self.down.astype(dtype)), len(self.ups), axis=1)
        changes = [float_product(low, up.astype(dtype)) for low, up in zip(lows, self.ups, strict=True)]
        return self.base(x) + jnp.concatenate(changes, axis=1)


@dataclass(frozen=True)
class Lora:
    config: ModelConfig
    rank: int
    alpha: float
    layers: int
    targets: tuple[str, ...]

    @property
    def frozen_layers(self) -> int:
        """How many layers at the bottom are not trained."""
        return max(0, self.config.num_layers - self.layers)

    def start(self, _frozen: Params, seed: int) -> Params:
        rng = np.random.default_rng(seed)
        blocks: Params = {}
        for module in self._modules():
            inputs = module.leaves["weight"].shape[1]
            down = rng.uniform(-1, 1, (len(module.parts) * self.rank, inputs)) / np.sqrt(inputs)
            ups = [np.zeros((rows.stop - rows.start, self.rank), np.float32) for _, rows in module.parts]
            blocks.setdefault(module.layer, {})[module.name] = {"down": down.astype(np.float32), "ups": ups}
        return {"vocabulary": {}, "blocks": blocks}

    def block(self, frozen: Params, tuned: Params) -> Block:
        block = bind(Block, self.config, frozen)
        for name, factors in tuned.items():
            setattr(block, name, LowRankLinear(getattr(block, name), factors, self.alpha / self.rank))
        return block

    def vocabulary(self, frozen: Params, _tuned: Params) -> Vocabulary:
        return bind(Vocabulary, self.config, frozen)

    def write(self, folder: Path, start: ModelFiles, _frozen: Params, tuned: Params) -> None:
        adapter = stacked(load_adapter(start, self.config), self.adapter(tuned))
        write_adapter(folder, adapter, start.base_name, start.revision)

    def adapter(self, tuned: Params) -> Adapter:
        adapter = {}
        for module in self._modules():
            factors = jax.device_get(module.within(tuned)[module.name])
            downs = np.split(factors["down"], len(module.parts))
            for part, down, up in zip(module.parts, downs, factors["ups"], strict=True):
                adapter[part.name] = Factors(down, up, self.alpha / self.rank)
        return adapter

    def _modules(self) -> Iterator[ModuleLayout]:
        for module in modules(self.config):
            if (
                module.layer is not None
                and module.layer >= self.frozen_layers
                and module.name in self.targets
            ):
                yield module


@dataclass(frozen=True)
class FullFinetuning:
    config: ModelConfig
    frozen_layers = 0

    def start(self, frozen: Params, _seed: int) -> Params:
        return jax.tree.map(lambda array: np.array(array, np.float32), frozen)

    def block(self, frozen: Params, tuned: Params) -> Block:
        return bind(Block, self.config, self.inference_params(frozen, tuned))

    def vocabulary(self, frozen: Params, tuned: Params) -> Vocabulary:
        return bind(Vocabulary, self.config, self.inference_params(frozen, tuned))

    def inference_params(self, frozen: Params, tuned: Params) -> Params:
        return jax.tree.map(lambda old, new: new.astype(old.dtype), frozen, tuned) if tuned else frozen

    def write(self, folder: Path, start: ModelFiles, frozen: Params, tuned: Params) -> None:
        write_model(folder, start, self.config, self.inference_params(frozen, tuned))


Method = Lora | FullFinetuning


def method_for(recipe: Recipe, config: ModelConfig) -> Method:
    if recipe.method == "lora":
        return Lora(config, recipe.rank, recipe.alpha, recipe.layers, recipe.targets)
    return FullFinetuning(config)
