"""Load a decoder, its parameters and its tokenizer from a name or a folder."""

from needle.errors import WeightsError
from needle.model.decoder import Decoder
from needle.model.engine import processor
from needle.model.engine.allocator import share_one_heap
from needle.model.files.adapter import Adapter, check_fit, read_adapter
from needle.model.files.checkpoint import read_params
from needle.model.files.config import ModelConfig, read_config
from needle.model.files.config_checks import checked_settings
from needle.model.files.disk_cache import cached_params, keep_compilations
from needle.model.files.folder import ADAPTER_WEIGHTS, ModelFiles, Origin, read_settings
from needle.model.files.hub import Weights, locate
from needle.model.params import Params, bind, mark_as_loaded
from needle.model.tokenizer import Tokenizer, load_tokenizer

_LEAST_QUANTIZED_WIDTH = 1024  # a narrower model is quick as it is, and has not been measured


def load(
    weights: Weights = None, *, dtype: str = "bfloat16", quantize: str | None = None
) -> tuple[Decoder, Params, Tokenizer]:
    """Load a Hugging Face id, a model folder or an adapter folder. The decoder and params share arrays."""
    files = locate(weights)
    config, params = load_params(files, dtype=dtype, quantize=quantize)
    model = bind(Decoder, config, params)
    model.origin = Origin(files, files.stamp())
    mark_as_loaded(model, params)
    return model, params, load_tokenizer(files.text, files.base)


def load_params(
    files: ModelFiles, *, dtype: str = "bfloat16", quantize: str | None = None
) -> tuple[ModelConfig, Params]:
    if dtype not in ("bfloat16", "float32"):
        raise WeightsError(f"dtype must be 'bfloat16' or 'float32', got {dtype!r}")
    if quantize not in (None, "none", "int8"):
        raise WeightsError(f"quantize must be 'int8', 'none' or None, got {quantize!r}")
    config = read_config(files.base, "int8" if quantize == "int8" else dtype)
    files.record()  # a damaged needle.json is reported before the slow work begins
    keep_compilations()
    share_one_heap()
    return config, cached_params(
        files.stamp(), config, lambda: read_params(files.base, config, load_adapter(files, config))
    )


def usual_quantization(files: ModelFiles) -> str:
    """What an agent runs with unless it is told: int8 where that is faster and known to be as accurate."""
    family, settings = checked_settings(read_settings(files.base, "config.json"), files.base / "config.json")
    is_large = settings.get("hidden_size", 0) >= _LEAST_QUANTIZED_WIDTH
    return "int8" if family.suits_int8 and is_large and processor.is_cpu() else "none"


def load_adapter(files: ModelFiles, config: ModelConfig) -> Adapter:
    """The adapter of `files`, checked against its base. It is empty if `files` has no adapter."""
    if files.adapter is None:
        return {}
    adapter = read_adapter(files.adapter)
    check_fit(adapter, config, files.adapter / ADAPTER_WEIGHTS)
    trained_on = files.record().get("base", {}).get("sha256")
    if trained_on and trained_on != files.base_fingerprint():
        raise WeightsError(
            f"the adapter in {files.adapter} was made for another base: the weights in {files.base} "
            "are not those that it was trained on"
        )
    return adapter
