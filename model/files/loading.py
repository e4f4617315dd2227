"""Load a decoder, its parameters and its tokenizer from a name or a folder."""

from needle.errors import WeightsError
from needle.model.decoder import Decoder
from needle.model.engine.allocator import share_one_heap
from needle.model.files.adapter import Adapter, check_fit, read_adapter
from needle.model.files.checkpoint import read_params
from needle.model.files.config import ModelConfig, read_config
from needle.model.files.disk_cache import cached_params, keep_compilations
from needle.model.files.folder import ADAPTER_WEIGHTS, ModelFiles, Origin
from needle.model.files.hub import Weights, locate
from needle.model.params import Params, bind, mark_as_loaded
from needle.model.tokenizer import Tokenizer, load_tokenizer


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
    if quantize not in (None, "int8"):
        raise WeightsError(f"quantize must be 'int8' or None, got {quantize!r}")
    config = read_config(files.base, quantize or dtype)
    files.record()  # a damaged needle.json is reported before the slow work begins
    keep_compilations()
    share_one_heap()
    return config, cached_params(
        files.stamp(), config, lambda: read_params(files.base, config, load_adapter(files, config))
    )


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
