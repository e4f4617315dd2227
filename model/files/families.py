"""What sets each family of decoders apart, by the `model_type` in its `config.json`.

Apart from GGUF export, no other code knows a family's name. docs/extending.md explains how to add one.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    defaults: dict[str, Any] = field(default_factory=dict)  # what transformers assumes for an absent key
    fixed: dict[str, Any] = field(default_factory=dict)  # fields of `ModelConfig` that no key can change
    aliases: dict[str, str] = field(default_factory=dict)  # its own keys, and the usual ones they override
    mlp_size_key: str = "intermediate_size"
    activation_key: str = "hidden_act"
    scales_embeddings: bool = False  # by the square root of the hidden size
    adjusts_mlp_size: bool = False  # whether the stated size may be scaled and rounded
    has_sliding_layers: bool = False
    has_convolutions: bool = False
    suits_int8: bool = False  # whether real weights were measured to keep their accuracy in it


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
        fixed={
            "qk_norm": True,
            "output_norms": True,
            "norm_offset": 1.0,
            "tensor_names": {
                "attention_output_norm": ["post_attention_layernorm"],
                "mlp_norm": ["pre_feedforward_layernorm"],
                "mlp_output_norm": ["post_feedforward_layernorm"],
            },
        },
        activation_key="hidden_activation",
        scales_embeddings=True,
        has_sliding_layers=True,
    ),
    "granite": Family(defaults={"attention_multiplier": 1.0}),
    "granitemoehybrid": Family(
        defaults={"attention_multiplier": 1.0, "layer_types": ["mamba"], "position_embedding_type": None},
        fixed={
            "tensor_names": {"gate_up": ["shared_mlp.input_linear"], "down": ["shared_mlp.output_linear"]}
        },
        mlp_size_key="shared_intermediate_size",
        suits_int8=True,
    ),
    "lfm2": Family(
        defaults={
            "block_auto_adjust_ff_dim": True,
            "block_ffn_dim_multiplier": 1.0,
            "block_multiple_of": 256,
            "conv_bias": False,
            "conv_L_cache": 3,
            "max_position_embeddings": 128_000,
            "norm_eps": 1e-5,
            "num_key_value_heads": 8,
            "rope_theta": 1_000_000,
            "tie_word_embeddings": True,
        },
        fixed={
            "activation": "silu",
            "qkv_bias": False,
            "output_bias": False,
            "qk_norm": True,
            "tensor_names": {
                "norm": ["model.embedding_norm"],
                "attention_norm": ["operator_norm"],
                "query_norm": ["self_attn.q_layernorm"],
                "key_norm": ["self_attn.k_layernorm"],
                "output": ["self_attn.out_proj"],
                "mlp_norm": ["ffn_norm"],
                "gate_up": ["feed_forward.w1", "feed_forward.w3"],
                "down": ["feed_forward.w2"],
            },
        },
        aliases={
            "block_ff_dim": "intermediate_size",
            "norm_eps": "rms_norm_eps",
            "tie_embedding": "tie_word_embeddings",
        },
        adjusts_mlp_size=True,
        has_convolutions=True,
    ),
    "llama": Family(),
    "qwen2": Family(fixed={"qkv_bias": True, "output_bias": False}),
    "qwen3": Family(defaults={"head_dim": 128}, fixed={"qk_norm": True}),
}
