"""From a name or a folder to a decoder, its parameters and its tokenizer."""

from pathlib import Path

from needle.errors import WeightsError
from needle.model.checkpoint import read_params
from needle.model.config import ModelConfig
from needle.model.decoder import Decoder
from needle.model.disk_cache import cached_params, keep_compilations
from needle.model.folder import read_settings
from needle.model.hub import Weights, locate
from needle.model.params import Params, bind
from needle.model.tokenizer import Tokenizer, load_tokenizer


def load(
    weights: Weights = None, *, dtype: str = "bfloat16", quantize: str | None = None
) -> tuple[Decoder, Params, Tokenizer]:
    """Load a Hugging Face id or a model folder. `model` and `params` share their arrays."""
    folder = locate(weights)
    config, params = load_params(folder, dtype=dtype, quantize=quantize)
    return bind(Decoder, config, params), params, load_tokenizer(folder)


def load_params(
    folder: Path, *, dtype: str = "bfloat16", quantize: str | None = None
) -> tuple[ModelConfig, Params]:
    if dtype not in ("bfloat16", "float32"):
        raise WeightsError(f"dtype must be 'bfloat16' or 'float32', got {dtype!r}")
    if quantize not in (None, "int8"):
        raise WeightsError(f"quantize must be 'int8' or None, got {quantize!r}")
    config = ModelConfig.from_hugging_face(read_settings(folder, "config.json"), quantize or dtype)
    keep_compilations()
    return config, cached_params(folder, config, read_params)
