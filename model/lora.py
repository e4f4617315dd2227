"""LoRA: which matrices get factors, how they start, and how they become an adapter."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import jax
import numpy as np

from needle.model.decoder import Decoder
from needle.model.files.adapter import Adapter, Factors
from needle.model.files.config import ModelConfig
from needle.model.files.names import ModuleLayout, linear_modules
from needle.model.linear import NO_INT8_GRADIENTS, LowRank
from needle.model.params import Params


def add_lora(
    model: Decoder,
    rank: int = 16,
    *,
    alpha: float | None = None,
    layers: int | None = None,
    targets: Collection[str] | None = None,
    seed: int = 0,
) -> None:
    """Give the linear layers named in `targets`, in the top `layers` blocks, factors of type `nnx.LoRAParam`.

    By default all of them get factors, and `alpha` is twice the rank. The model's output is not changed yet.
    """
    config = model.config
    names = sorted({module.name for module in linear_modules(config)})
    targets, layers = names if targets is None else targets, config.num_layers if layers is None else layers
    if not targets or not set(targets) <= set(names):
        raise ValueError(f"targets must be a list of names from {names}, got {targets!r}")
    if rank < 1 or layers < 1:
        raise ValueError(f"rank and layers must be 1 or more, got {rank} and {layers}")
    if config.precision == "int8":
        raise ValueError(NO_INT8_GRADIENTS)
    if adapter_of(model):
        raise ValueError("the model already has LoRA factors")
    layout = LoraLayout(config, rank, 2 * rank if alpha is None else alpha, layers, tuple(targets))
    for layer, block in jax.device_put(layout.starting_factors(seed)).items():
        for name, factors in block.items():
            getattr(model.blocks[layer], name).lora.append(LowRank(**factors, scale=layout.scale))


def adapter_of(model: Decoder) -> Adapter:
    """The factors that `add_lora` gave to `model`, as they are now."""
    adapter: Adapter = {}
    blocks: Params = dict(enumerate(model.blocks))
    for module in linear_modules(model.config):
        for change in getattr(blocks[module.layer], module.name).lora:
            adapter |= _by_part(module, change.down[...], [up[...] for up in change.ups], change.scale)
    return adapter


@dataclass(frozen=True)
class LoraLayout:
    """Its factors are a dict by layer and by linear layer, of the `down` and `ups` of a `LowRank`."""

    config: ModelConfig
    rank: int
    alpha: float
    layers: int
    targets: tuple[str, ...]

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    @property
    def frozen_layers(self) -> int:
        """How many layers at the bottom are not trained."""
        return max(0, self.config.num_layers - self.layers)

    def starting_factors(self, seed: int) -> Params:
        rng = np.random.default_rng(seed)
        blocks: Params = {}
        for module in self._modules():
            inputs = module.leaves["weight"].shape[1]
            down = rng.uniform(-1, 1, (len(module.parts) * self.rank, inputs)) / np.sqrt(inputs)
            ups = [np.zeros((rows.stop - rows.start, self.rank), np.float32) for _, rows in module.parts]
            blocks.setdefault(module.layer, {})[module.name] = {"down": down.astype(np.float32), "ups": ups}
        return blocks

    def adapter(self, factors: Params) -> Adapter:
        adapter: Adapter = {}
        for module in self._modules():
            adapter |= _by_part(module, **factors[module.layer][module.name], scale=self.scale)
        return adapter

    def _modules(self) -> Iterator[ModuleLayout]:
        trained = range(self.frozen_layers, self.config.num_layers)
        return (
            each
            for each in linear_modules(self.config)
            if each.layer in trained and each.name in self.targets
        )


def _by_part(module: ModuleLayout, down: jax.Array, ups: list[jax.Array], scale: float) -> Adapter:
    parts = zip(module.parts, np.split(jax.device_get(down), len(ups)), jax.device_get(ups), strict=True)
    return {part.name: Factors(own_down, up, scale) for part, own_down, up in parts}
