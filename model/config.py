"""A decoder's shape, read from a Hugging Face `config.json`. What is not implemented is refused by name."""

from dataclasses import dataclass
from typing import Any

from needle.errors import WeightsError

FAMILIES = ("granite", "granitemoehybrid", "llama", "qwen2", "qwen3")
PRECISIONS = ("bfloat16", "float32", "int8")

# Settings that change the computation, each with the values that we implement.
_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu",),
    "mlp_bias": (False,),
    "normalization_function": ("rmsnorm",),
    "num_local_experts": (0,),
    "partial_rotary_factor": (1.0,),
    "position_embedding_type": ("rope",),
    "quantization_config": (),
    "use_sliding_window": (False,),
}


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int
    hidden_size: int
    mlp_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_size: int
    max_positions: int
    attention_scale: float
    rope_theta: float = 10_000.0
    norm_epsilon: float = 1e-6
    tied_embeddings: bool = True
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: bool = False
    fused_mlp: bool = False  # how checkpoints store the gate and up projections
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_divisor: float = 1.0
    precision: str = "bfloat16"  # of the weight matrices; activations are float32

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise WeightsError(f"precision {self.precision!r} is not one of {', '.join(PRECISIONS)}")

    @property
    def attention_dtype(self) -> str:
        """Of keys and values, and of the products with them."""
        return "float32" if self.precision == "float32" else "bfloat16"

    @classmethod
    def from_hugging_face(cls, settings: dict[str, Any], precision: str = "bfloat16") -> "ModelConfig":
        _refuse_unimplemented(settings)
        settings = {key: value for key, value in settings.items() if value is not None}
        family = settings["model_type"]
        bias = settings.get("attention_bias", False)
        try:
            hidden, heads = settings["hidden_size"], settings["num_attention_heads"]
            head_size = settings.get("head_dim", 128 if family == "qwen3" else hidden // heads)
            default_scale = 1.0 if family.startswith("granite") else head_size**-0.5
            mlp_key = "shared_intermediate_size" if family == "granitemoehybrid" else "intermediate_size"
            return cls(
                vocab_size=settings["vocab_size"],
                hidden_size=hidden,
                mlp_size=settings[mlp_key],
                num_layers=settings["num_hidden_layers"],
                num_heads=heads,
                num_kv_heads=settings.get("num_key_value_heads", heads),
                head_size=head_size,
                max_positions=settings["max_position_embeddings"],
                attention_scale=settings.get("attention_multiplier", default_scale),
                rope_theta=float(_rope(settings).get("rope_theta", settings.get("rope_theta", 10_000))),
                norm_epsilon=settings.get("rms_norm_eps", 1e-6),
                tied_embeddings=settings.get("tie_word_embeddings", False),
                qkv_bias=bias or family == "qwen2",
                output_bias=bias and family != "qwen2",
                qk_norm=family == "qwen3",
                fused_mlp=family == "granitemoehybrid",
                embedding_scale=settings.get("embedding_multiplier", 1.0),
                residual_scale=settings.get("residual_multiplier", 1.0),
                logit_divisor=settings.get("logits_scaling", 1.0),
                precision=precision,
            )
        except KeyError as missing:
            raise WeightsError(f"config.json has no {missing}") from None


def _rope(settings: dict[str, Any]) -> dict[str, Any]:
    return settings.get("rope_scaling") or settings.get("rope_parameters") or {}


def _refuse_unimplemented(settings: dict[str, Any]) -> None:
    def refuse(feature: str) -> None:
        raise WeightsError(f"config.json asks for {feature}, which Needle does not implement")

    family = settings.get("model_type")
    if family not in FAMILIES:
        raise WeightsError(f"model_type {family!r} is not supported; Needle loads {', '.join(FAMILIES)}")
    for architecture in settings.get("architectures") or ():
        if not architecture.endswith("ForCausalLM"):
            refuse(f"the architecture {architecture}")
    rope = _rope(settings)
    for key, value in (settings | rope).items():
        if key in _IMPLEMENTED and value is not None and value not in _IMPLEMENTED[key]:
            refuse(f"{key}={value!r}")
    if (kind := rope.get("rope_type", rope.get("type", "default"))) != "default":
        refuse(f"rope_scaling of type {kind!r}")
    hybrid = family == "granitemoehybrid"
    for layer in settings.get("layer_types") or (["mamba"] if hybrid else []):
        if layer not in ("attention", "full_attention"):
            refuse(f"layer_types with {layer!r}")
    if hybrid and settings.get("position_embedding_type") is None:
        refuse("position_embedding_type=None")
