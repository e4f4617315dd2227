"""What sets each family of decoders apart, by the `model_type` in its `config.json`.

No other code knows a family's name. docs/extending.md explains how to add one.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    defaults: dict[str, Any] = field(default_factory=dict)  # what transformers assumes for an absent key
    fixed: dict[str, Any] = field(default_factory=dict)  # fields of `ModelConfig` that no key can change
    mlp_size_key: str = "intermediate_size"
    activation_key: str = "hidden_act"
    scales_embeddings: bool = False  # by the square root of the hidden size
    has_sliding_layers: bool = False


FAMILIES = {
    "gemma3_text": Family(
        defaults={
            "head_dim": 256,
            "hidden_activation": "gelu_pytorch_tanh",
            "max_position_embeddings": 131_072,
            "num_key_value_heads": 4,
            "query_pre_attn_scalar": 256,
            "rope_local_base_freq": 10_000,
            "rope_theta": 1_000_000,
            "sliding_window": 4096,
            "sliding_window_pattern": 6,
            "tie_word_embeddings": True,
        },
        fixed={"qk_norm": True, "output_norms": True, "norm_offset": 1.0},
        activation_key="hidden_activation",
        scales_embeddings=True,
        has_sliding_layers=True,
    ),
    "granite": Family(defaults={"attention_multiplier": 1.0}),
    "granitemoehybrid": Family(
        defaults={"attention_multiplier": 1.0, "layer_types": ["mamba"], "position_embedding_type": None},
        fixed={"fused_mlp": True},
        mlp_size_key="shared_intermediate_size",
    ),
    "llama": Family(),
    "qwen2": Family(fixed={"qkv_bias": True, "output_bias": False}),
    "qwen3": Family(defaults={"head_dim": 128}, fixed={"qk_norm": True}),
}
