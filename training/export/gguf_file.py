"""Write a model as one GGUF file, with the names and conventions of llama.cpp."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

from needle.agent.chat.chat_format import load_chat_format
from needle.errors import WeightsError
from needle.model.files.config import ConvolutionKind, ModelConfig
from needle.model.files.folder import ModelFiles, read_settings
from needle.model.files.rope_config import RopeConfig
from needle.model.params import Params
from needle.model.rope import rope_frequencies
from needle.training.export.gguf_vocabulary import add_vocabulary

PRECISIONS = {
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
    "bf16": (gguf.GGMLQuantizationType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
}

_TENSOR_NAMES = {
    "embedding": "token_embd",
    "head": "output",
    "attention_norm": "attn_norm",
    "query_norm": "attn_q_norm",
    "key_norm": "attn_k_norm",
    "output": "attn_output",
    "attention_output_norm": "post_attention_norm",
    "mlp_norm": "ffn_norm",
    "mlp_output_norm": "post_ffw_norm",
    "down": "ffn_down",
}
_CONVOLUTION_NAMES = {
    "qkv": "shortconv.in_proj",
    "convolution": "shortconv.conv",
    "output": "shortconv.out_proj",
}


class _Architecture(NamedTuple):
    """What llama.cpp assumes of a family."""

    name: str
    activation: str = "silu"
    pairs_neighbours: bool = False  # whether its RoPE pairs adjacent features of a head, and not its halves
    has_rope_divisors: bool = False  # whether a tensor can scale each of RoPE's frequencies
    last_norm: str = "output_norm"


_GRANITE = _Architecture("granite", pairs_neighbours=True, has_rope_divisors=True)
_ARCHITECTURES = {
    "gemma3_text": _Architecture("gemma3", "gelu_pytorch_tanh"),
    "granite": _GRANITE,
    "granitemoehybrid": _GRANITE,
    "lfm2": _Architecture("lfm2", last_norm="token_embd_norm"),
    "llama": _Architecture("llama", pairs_neighbours=True, has_rope_divisors=True),
    "qwen2": _Architecture("qwen2"),
    "qwen3": _Architecture("qwen3"),
}
_GEMMA_27B_LAYERS = 62


def write_gguf(path: Path, files: ModelFiles, config: ModelConfig, params: Params, precision: str) -> None:
    """Write floating-point `params`, with the family, tokenizer and chat template of `files`."""
    matrix_type, file_type = PRECISIONS[precision]
    architecture = _architecture(read_settings(files.base, "config.json")["model_type"], config)
    writer = gguf.GGUFWriter(path, architecture.name)
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config)
    _add_attention(writer, config)
    add_vocabulary(writer, files, load_chat_format(files.folder), config.vocab_size)
    for name, array in _tensors(config, params, architecture):
        fits = array.ndim == 2 and array.shape[1] % gguf.GGML_QUANT_SIZES[matrix_type][0] == 0
        kind = matrix_type if fits else gguf.GGMLQuantizationType.F32
        flat = array[:, 0] if array.ndim == 3 else array  # llama.cpp reads filters as a float32 matrix
        writer.add_tensor(name, gguf.quantize(flat, kind), raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _architecture(family: str, config: ModelConfig) -> _Architecture:
    """Refuses a setting that llama.cpp would ignore, since the file would then load and be wrong."""
    if (architecture := _ARCHITECTURES.get(family)) is None:
        raise WeightsError(f"the model type {family!r} cannot be exported to GGUF")
    period = _sliding_period(config)
    convolutions = [kind for kind in config.layer_kinds if isinstance(kind, ConvolutionKind)]
    unsupported = {
        f"the activation {config.activation!r}": config.activation != architecture.activation,
        "llama3 RoPE scaling": config.full_attention.rope.scaling == "llama3"
        and not architecture.has_rope_divisors,
        "RoPE scaling in sliding-window layers": config.sliding_attention.rope.scaling != "default",
        "sliding-window layers in no regular pattern": config.sliding_layers
        != tuple(layer for layer in range(config.num_layers) if (layer + 1) % period),
        "attention biases": config.qkv_bias and config.qk_norm,
        "convolution biases": any(kind.bias for kind in convolutions),
        "a convolution of one token": any(kind.window == 1 for kind in convolutions),
    }
    for feature in filter(unsupported.get, unsupported):
        raise WeightsError(
            f"llama.cpp cannot run {architecture.name} with {feature}: export a folder instead"
        )
    return architecture


def _sliding_period(config: ModelConfig) -> int:
    """In llama.cpp, each run of this many layers ends with one of full attention."""
    return 1 + min(set(range(config.num_layers + 1)) - set(config.sliding_layers))


def _add_attention(writer: gguf.GGUFWriter, config: ModelConfig) -> None:
    rope = config.full_attention.rope
    writer.add_rope_freq_base(rope.theta)
    if rope.scaling == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope.factor)
    if config.sliding_layers and config.sliding_attention.window:
        writer.add_sliding_window(config.sliding_attention.window)
        writer.add_rope_freq_base_swa(config.sliding_attention.rope.theta)
        # Ollama takes this key for a list, so it is left out where llama.cpp's default holds.
        if (period := _sliding_period(config)) != 6:
            writer.add_sliding_window_pattern(period)


def _add_shape(writer: gguf.GGUFWriter, config: ModelConfig) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_positions)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.mlp_size)
    writer.add_block_count(config.num_layers)
    writer.add_head_count(config.num_heads)
    if config.lookback_layers:  # llama.cpp takes a layer without key heads for a convolution
        layers = range(config.num_layers)
        writer.add_head_count_kv(
            [0 if at in config.lookback_layers else config.num_kv_heads for at in layers]
        )
        writer.add_shortconv_l_cache(config.lookback.window)
    else:
        writer.add_head_count_kv(config.num_kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_layer_norm_rms_eps(config.norm_epsilon)
    if writer.arch == "granite":
        writer.add_attention_scale(config.attention_scale)
        writer.add_embedding_scale(config.embedding_scale)
        writer.add_residual_scale(config.residual_scale)
        writer.add_logit_scale(config.logit_divisor)


def _tensors(
    config: ModelConfig, params: Params, architecture: _Architecture
) -> Iterator[tuple[str, np.ndarray]]:
    def rotary(rows: np.ndarray) -> np.ndarray:
        """Reorder the rows for families in which llama.cpp's RoPE pairs adjacent features of a head."""
        halves = rows.reshape(-1, 2, config.head_size // 2, *rows.shape[1:])
        return halves.swapaxes(1, 2).reshape(rows.shape) if architecture.pairs_neighbours else rows

    if (rope := config.full_attention.rope).scaling == "llama3":
        plain, scaled = (rope_frequencies(each, config.head_size) for each in (RopeConfig(rope.theta), rope))
        yield "rope_freqs.weight", np.asarray(plain / scaled, np.float32)
    groups = {"": params["vocabulary"]} | {f"blk.{i}.": block for i, block in params["blocks"].items()}
    for prefix, modules in groups.items():
        names = _TENSOR_NAMES | {"norm": architecture.last_norm}
        names |= _CONVOLUTION_NAMES if "convolution" in modules else {}
        for module, leaves in modules.items():
            for leaf, value in leaves.items():
                array = np.asarray(value).astype(np.float32)
                if module.endswith("norm"):
                    array += config.norm_offset
                if module == "query_norm":
                    array *= _query_factor(config, architecture)
                if module in names:
                    parts = {names[module]: array}
                elif module == "qkv":
                    ends = config.head_size * np.cumsum([config.num_heads, config.num_kv_heads])
                    queries, keys, values = np.split(array, ends)
                    parts = {"attn_q": rotary(queries), "attn_k": rotary(keys), "attn_v": values}
                else:
                    parts = dict(zip(("ffn_gate", "ffn_up"), np.split(array, 2), strict=True))
                yield from ((f"{prefix}{name}.{leaf}", part) for name, part in parts.items())


def _query_factor(config: ModelConfig, architecture: _Architecture) -> float:
    """llama.cpp derives attention's scale from the model's sizes, so the queries make up any difference."""
    is_27b = architecture.name == "gemma3" and config.num_layers == _GEMMA_27B_LAYERS
    return (
        config.attention_scale
        * (config.hidden_size // config.num_heads if is_27b else config.head_size) ** 0.5
    )
