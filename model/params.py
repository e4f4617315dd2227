"""Between NNX modules and plain dicts of arrays, which `jax.jit` takes at almost no cost a call."""

from functools import cache
from typing import Any, TypeVar

from flax import nnx

from needle.model.config import ModelConfig
from needle.model.decoder import Block, Decoder, Vocabulary

Params = dict[Any, Any]  # {"vocabulary": {...}, "blocks": {0: {...}, ...}}, as the modules nest
Module = TypeVar("Module", Block, Decoder, Vocabulary)


@cache
def _outline(kind: type, config: ModelConfig) -> tuple[nnx.GraphDef, Any]:
    return nnx.split(nnx.eval_shape(lambda: kind(config, rngs=nnx.Rngs(0))))


def shapes(kind: type, config: ModelConfig) -> Params:
    """The shape and dtype of each parameter of a module."""
    return nnx.to_pure_dict(_outline(kind, config)[1])


def bind(kind: type[Module], config: ModelConfig, params: Params) -> Module:
    """A module that holds `params`, without copying them."""
    graph, outline = _outline(kind, config)
    module = nnx.merge(graph, outline, copy=True)
    nnx.update(module, params)
    return module
