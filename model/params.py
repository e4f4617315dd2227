"""Convert between NNX modules and plain dicts of arrays, which are much cheaper to pass to `jax.jit`."""

from functools import cache
from typing import Any, TypeVar

from flax import nnx

from needle.model.decoder import Block, Decoder, Vocabulary
from needle.model.files.config import ModelConfig

Params = dict[Any, Any]  # {"vocabulary": {...}, "blocks": {0: {...}, ...}}, nested like the modules
ModuleT = TypeVar("ModuleT", Block, Decoder, Vocabulary)


@cache
def _abstract_module(kind: type, config: ModelConfig) -> tuple[nnx.GraphDef, Any]:
    return nnx.split(nnx.eval_shape(lambda: kind(config, rngs=nnx.Rngs(0))))


def shapes(kind: type, config: ModelConfig) -> Params:
    """The shape and dtype of each parameter of a module."""
    return nnx.to_pure_dict(_abstract_module(kind, config)[1])


def bind(kind: type[ModuleT], config: ModelConfig, params: Params) -> ModuleT:
    """A module that holds `params`, without copying them."""
    graph, state = _abstract_module(kind, config)
    module = nnx.merge(graph, state, copy=True)
    nnx.update(module, params)
    return module
