"""RoPE's settings in `config.json`, under the key names of transformers 4 and of transformers 5.

Version 4 has `rope_theta` and `rope_scaling`, and `rope_local_base_freq` for sliding-window layers. Version 5
has `rope_parameters`, which holds either the settings or one object of them for each type of layer.
"""

from pathlib import Path
from typing import Any, NamedTuple

from needle.errors import WeightsError
from needle.model.files.settings import (
    OBJECT,
    POSITIVE_NUMBER,
    SIZE,
    TEXT,
    check_types,
    unimplemented,
    without_nulls,
)

FULL, SLIDING = "full_attention", "sliding_attention"  # transformers' names for the types of layer

_REQUIRED = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
_TYPES = {
    **dict.fromkeys(("rope_theta", "rope_local_base_freq", *_REQUIRED["llama3"]), POSITIVE_NUMBER),
    **dict.fromkeys(("rope_parameters", "rope_scaling", FULL, SLIDING), OBJECT),
    "rope_type": TEXT,
    "type": TEXT,
    "original_max_position_embeddings": SIZE,
}


class RopeConfig(NamedTuple):
    theta: float = 10_000.0
    scaling: str = "default"
    factor: float = 1.0  # a scaled frequency is divided by this
    # "llama3" scales the pairs of features that turn fewer than `low_freq_factor` times in the original
    # context, and keeps those that turn more than `high_freq_factor` times. Those between are blended.
    low_freq_factor: float = 0.0
    high_freq_factor: float = 0.0
    original_positions: int = 0


def read_rope(settings: dict[str, Any], layer_type: str, file: Path | str) -> RopeConfig:
    rope = _parameters(settings, layer_type, file)
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) not in _REQUIRED:
        raise unimplemented(f"rope_scaling of type {scaling!r}", file)
    if (share := rope.get("partial_rotary_factor", 1.0)) != 1.0:
        raise unimplemented(f"partial_rotary_factor={share!r}", file)
    if missing := [key for key in _REQUIRED[scaling] if key not in rope]:
        raise WeightsError(f"rope_scaling of type {scaling!r} in {file} has no {missing[0]!r}")
    config = RopeConfig(float(rope["rope_theta"]), scaling, *(rope[key] for key in _REQUIRED[scaling]))
    if scaling != "llama3":
        return config
    if config.high_freq_factor <= config.low_freq_factor:
        raise WeightsError(f"high_freq_factor in {file} must be above low_freq_factor")
    original = (rope | settings).get("original_max_position_embeddings", settings["max_position_embeddings"])
    return config._replace(original_positions=original)


def _parameters(settings: dict[str, Any], layer_type: str, file: Path | str) -> dict[str, Any]:
    """One type of layer's settings, in the form of version 5."""

    def checked(table: dict[str, Any]) -> dict[str, Any]:
        check_types(table := without_nulls(table), _TYPES, file)
        return table

    new, old = (checked(checked(settings).get(key, {})) for key in ("rope_parameters", "rope_scaling"))
    own = checked(new.get(layer_type, {}))
    if layer_type == SLIDING:
        return {"rope_theta": settings["rope_local_base_freq"]} | own
    return {"rope_theta": settings.get("rope_theta", 10_000)} | (own | old or new)
