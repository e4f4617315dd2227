"""A run's settings. A TOML recipe overrides the defaults, and keyword arguments override both."""

import os
import tomllib
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from needle.errors import TrainingError

Count = Annotated[int, Field(ge=1)]
Target = Literal["qkv", "output", "gate_up", "down"]


class EpisodeSettings(NamedTuple):
    """The keys of every recipe that can play episodes."""

    samples: int
    branches: int
    temperature: float
    max_steps: int
    max_new_tokens: int
    tool_timeout: float


# The keys that only some objectives have. Their default values are in the objective's own file in configs/.
_OBJECTIVE_KEYS = {
    "supervised": (),
    "imitate": (*EpisodeSettings._fields, "model_share"),
    "grpo": (*EpisodeSettings._fields, "beta", "sft_weight"),
    "dpo": (*EpisodeSettings._fields, "beta", "sft_weight"),
}
_OPTIONAL_KEYS = {key: None for keys in _OBJECTIVE_KEYS.values() for key in keys}
# The values of the keys that a stored recipe lacks.
UNSTORED = {
    "objective": "supervised",
    "rounds": 1,
    "replay_every": 2,
    "replay_rows": None,
    "select": None,
    "planned": False,
}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelShape(_Table):
    vocab_size: int = Field(ge=400)  # the 256 bytes, the control tokens and the commonest characters
    hidden_size: Count
    mlp_size: Count
    num_layers: Count
    num_heads: Count
    num_kv_heads: Count
    max_positions: Count

    @model_validator(mode="after")
    def _heads_fit(self) -> "ModelShape":
        if self.hidden_size % (2 * self.num_heads) or self.num_heads % self.num_kv_heads:
            raise ValueError("2 * num_heads must divide hidden_size, and num_kv_heads must divide num_heads")
        return self


class Recipe(_Table):
    """The descriptions are the command line's help. The default values are in configs/."""

    method: Literal["lora", "full", "scratch"] = Field(description="lora, full or scratch")
    seed: int = Field(ge=0, lt=2**32, description="seeds the initial weights, the split and the row order")
    rank: Count = Field(description="LoRA's rank")
    alpha: float = Field(gt=0, description="LoRA's change is scaled by alpha / rank")
    layers: Count = Field(description="LoRA adapts this many of the top layers")
    targets: tuple[Target, ...] = Field(min_length=1, description="the matrices that LoRA adapts")
    epochs: float = Field(gt=0, description="passes over the rows")
    steps: Count | None = Field(None, description="a number of steps, instead of epochs")
    rounds: Count = Field(description="the most rounds of that length, while the held-out score rises")
    batch_size: Count = Field(description="the most rows in a step, over all devices")
    learning_rate: float = Field(gt=0, description="AdamW's peak rate, followed by a cosine decay to 0")
    warmup: float = Field(ge=0, lt=1, description="the share of steps in which the rate rises")
    weight_decay: float = Field(ge=0, description="AdamW's weight decay, applied to matrices only")
    clip_norm: float = Field(gt=0, description="the gradient is clipped to this norm")
    call_weight: float = Field(ge=0, description="the weight, in tokens, of the decision to call")
    no_call_weight: float = Field(ge=0, description="the weight, in tokens, of the decision not to call")
    variants: int = Field(ge=0, description="copies of each training row, with other values swapped in")
    kl_weight: float = Field(ge=0, description="the weight of the KL penalty; 0 turns it off")
    replay: str = Field(description="the rows on which the KL penalty is computed")
    replay_every: Count = Field(description="steps between batches of those rows")
    replay_rows: Count | None = Field(None, description="the most in such a batch; half of batch_size")
    held_out: float = Field(ge=0, lt=1, description="the share of rows kept for scoring, 200 at most")
    evaluations: Count = Field(description="how often the held-out rows are scored; the best is kept")
    select: str | None = Field(None, description="the --metric whose highest value chooses the weights")
    planned: bool = Field(False, description="the rows are planned ones, to which the scorer is adjusted")
    checkpoint_every: Count = Field(description="steps between checkpoints")
    tensorboard: bool = Field(description="also write the metrics for TensorBoard")
    dtype: Literal["bfloat16", "float32"] = Field(description="the type of the matrix products")
    max_length: Count = Field(description="longer rows are skipped and counted")
    pack_tokens: Count = Field(description="tokens per device and pass; larger batches accumulate gradients")
    rematerialize: bool = Field(description="recompute each layer for its gradient, to save memory")
    model: ModelShape | None = None

    objective: Literal["supervised", "imitate", "grpo", "dpo"] = Field(
        "supervised", description="supervised, imitate, grpo or dpo"
    )
    samples: int | None = Field(None, ge=1, le=1024, description="episodes sampled for each task of a step")
    branches: int | None = Field(None, ge=0, le=1024, description="further attempts if no sample succeeds")
    temperature: float | None = Field(None, ge=0.01, description="the temperature of sampling")
    max_steps: Count | None = Field(None, description="the most rounds of calls after a user's message")
    max_new_tokens: Count | None = Field(None, description="the most tokens in a sampled turn")
    tool_timeout: float | None = Field(None, gt=0, description="seconds for each method of the environment")
    beta: float | None = Field(None, ge=0, description="GRPO's KL weight on episodes, or DPO's beta")
    sft_weight: float | None = Field(None, ge=0, description="the weight of cross-entropy on the best turns")
    model_share: float | None = Field(
        None, ge=0, le=1, description="the share of episodes that DAgger samples"
    )

    def episodes(self) -> EpisodeSettings:
        return EpisodeSettings(*(getattr(self, key) for key in EpisodeSettings._fields))

    def stored(self) -> dict[str, Any]:
        """Without the keys that change nothing, so that a run that was stored before them is recognised."""
        unused = _OPTIONAL_KEYS.keys() - _OBJECTIVE_KEYS[self.objective]
        unused |= {key for key, value in UNSTORED.items() if getattr(self, key) == value}
        return self.model_dump(mode="json", exclude=unused)

    @model_validator(mode="after")
    def _keys_fit_objective(self) -> "Recipe":
        for key in _OPTIONAL_KEYS:
            if (getattr(self, key) is None) == (key in _OBJECTIVE_KEYS[self.objective]):
                users = ", ".join(name for name, keys in _OBJECTIVE_KEYS.items() if key in keys)
                raise ValueError(
                    f"{key} needs a value in these recipes, and has no meaning in others: {users}"
                )
        if self.objective != "supervised" and (self.method == "scratch" or self.variants):
            raise ValueError(
                f'method = "scratch" and variants need supervised training, not {self.objective}'
            )
        if self.objective in ("grpo", "dpo") and (self.call_weight or self.no_call_weight):
            raise ValueError(f"call_weight and no_call_weight have no meaning in {self.objective}")
        if self.objective == "dpo" and not self.beta:
            raise ValueError("dpo needs a beta above 0")
        return self

    @model_validator(mode="before")  # the other methods have no defaults with which to complete the table
    @classmethod
    def _shape_fits_method(cls, keys: dict[str, Any]) -> dict[str, Any]:
        if isinstance(keys.get("model"), dict) and keys.get("method") != "scratch":
            raise ValueError('a [model] table needs method = "scratch"')
        return keys


def load_recipe(
    recipe: str | os.PathLike[str] | None,
    overrides: dict[str, Any],
    limits: dict[str, int] | None = None,
) -> Recipe:
    """`recipe` is a built-in recipe's name, or a TOML file. An environment's `limits` replace defaults."""
    is_default = recipe in (None, "lora")
    chosen = {} if recipe is None or is_default else _read(recipe)
    method, objective = map((chosen | overrides).get, ("method", "objective"))
    defaults = [
        _read("common") | (_read("lora") if is_default else {}),
        _read(objective) if objective in ("imitate", "grpo", "dpo") else {},
        _read(method) if method in ("full", "scratch") else {},
        {key: value for key, value in (limits or {}).items() if objective not in (None, "supervised")},
    ]
    if chosen == defaults[1]:  # an objective's own learning rate is for LoRA, and must yield to the method's
        chosen = {}
    settings: dict[str, Any] = {}
    for layer in *defaults, chosen, overrides:
        if layer.keys() & {"epochs", "steps"}:  # a stated length is the whole length
            settings["rounds"] = 1
        shape = layer.get("model")
        settings |= layer | ({"model": settings.get("model", {}) | shape} if isinstance(shape, dict) else {})
    if "epochs" in overrides and "steps" not in overrides:
        settings.pop("steps", None)
    try:
        return Recipe(**settings)
    except ValidationError as error:
        raise TrainingError(_explain(error)) from None


def _read(recipe: str | os.PathLike[str]) -> dict[str, Any]:
    configs = files("needle.configs")
    entries = [*configs.iterdir(), *(configs / "default_adapter").iterdir()]
    built_in = {entry.name.removesuffix(".toml"): entry for entry in entries if entry.name.endswith(".toml")}
    source = built_in[recipe] if isinstance(recipe, str) and recipe in built_in else Path(recipe).expanduser()
    if not source.is_file():
        raise TrainingError(f"the recipe {recipe} is neither a file nor one of {', '.join(sorted(built_in))}")
    try:
        return tomllib.loads(source.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise TrainingError(f"the recipe {recipe} is not TOML in UTF-8: {error}") from None


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        known = [*Recipe.model_fields, *(f"model.{name}" for name in ModelShape.model_fields)]
        hint = "".join(f": did you mean {match!r}?" for match in get_close_matches(key, known, 1))
        return f"the recipe has an unknown key {key!r}{hint}"
    if problem["type"] == "value_error":
        return f"the recipe is not valid: {problem['msg'].removeprefix('Value error, ')}"
    return f"the recipe's {key} cannot be {problem['input']!r}: {problem['msg'].lower()}"
