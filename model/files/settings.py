"""The types of the values that Needle reads from the JSON files of a model or an adapter.

`read_settings` checks a file against its table here, so the code that uses a value can trust its type.
Other keys are ignored, and any key may be absent.
"""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from needle.errors import WeightsError


class Expected:
    """A type, and the words that describe it in an error message."""

    def __init__(self, annotation: Any, description: str):
        self.annotation = annotation
        self.description = description

    def or_null(self) -> "Expected":
        return Expected(self.annotation | None, self.description)

    def accepts(self, value: Any) -> bool:
        try:
            self._validator.validate_python(value, strict=True)
        except ValidationError:
            return False
        return True

    @cached_property
    def _validator(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)


def check_types(settings: Mapping[str, Any], types: Mapping[str, Expected], file: Path | str) -> None:
    for key, expected in types.items():
        if key in settings and not expected.accepts(settings[key]):
            raise WeightsError(f"{key} in {file} must be {expected.description}, not {brief(settings[key])}")


def without_nulls(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def unimplemented(feature: str, file: Path | str) -> WeightsError:
    return WeightsError(f"{file} asks for {feature}, which Needle does not implement")


def brief(value: Any) -> str:
    """The start of a value's JSON, for an error message."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."


_Index = Annotated[int, Field(ge=0, lt=2**31)]

FLAG = Expected(bool, "true or false")
TEXT = Expected(str, "a string")
TEXTS = Expected(list[str], "a list of strings")
OBJECT = Expected(dict[str, Any], "an object")
NUMBER = Expected(FiniteFloat, "a finite number")
POSITIVE_NUMBER = Expected(Annotated[FiniteFloat, Field(gt=0)], "a finite number above 0")
SIZE = Expected(Annotated[_Index, Field(gt=0)], "a positive 32-bit integer")


class _Origin(TypedDict, total=False):
    name: str | None
    revision: str | None
    sha256: str | None


class _Rate(TypedDict):
    value: FiniteFloat | None
    low: FiniteFloat | None
    high: FiniteFloat | None
    n: _Index


def _require_headline(rates: dict[str, _Rate]) -> dict[str, _Rate]:
    name = "success" if "success" in rates or "mean_reward" in rates else "exact_match"
    if name not in rates or None in rates[name].values():
        raise ValueError("held-out scores always include exact match, or success for tasks")
    return rates


_Rates = Annotated[dict[str, _Rate], AfterValidator(_require_headline)]


class _Scores(TypedDict, total=False):
    before: _Rates | None
    after: _Rates | None


@with_config(ConfigDict(extra="forbid"))
class _Thresholds(TypedDict):
    opening: FiniteFloat
    allowed: FiniteFloat
    required: FiniteFloat


class _AddedToken(TypedDict):
    content: str


class _NamedTemplate(TypedDict):
    name: str
    template: str


_ORIGIN = Expected(_Origin, "an object whose name, revision and sha256 are strings")
_STOP_TOKENS = {"eos_token_id": Expected(_Index | list[_Index] | None, "a token id or a list of token ids")}
_SPECIAL_TOKENS = dict.fromkeys(
    ("bos_token", "eos_token", "pad_token", "unk_token"),
    Expected(str | _AddedToken | None, "a string, or an object whose content is a string"),
)

# config_checks.py checks the rest of config.json, once it knows that the model's family is supported.
FILE_TYPES: dict[str, dict[str, Expected]] = {
    "config.json": _STOP_TOKENS | {"vocab_size": SIZE.or_null()},
    "generation_config.json": _STOP_TOKENS,
    "special_tokens_map.json": _SPECIAL_TOKENS,
    "tokenizer_config.json": _SPECIAL_TOKENS
    | {
        "chat_template": Expected(
            str | list[_NamedTemplate] | None, "a string, or a list of objects with a name and a template"
        ),
        "added_tokens_decoder": Expected(
            dict[Annotated[str, Field(pattern=r"^[0-9]{1,7}$")], _AddedToken],
            "an object that maps token ids to objects with a content",
        ),
    },
    "model.safetensors.index.json": {
        "weight_map": Expected(dict[str, str], "an object that maps tensor names to file names")
    },
    "adapter_config.json": {
        "base_model_name_or_path": TEXT.or_null(),
        "revision": TEXT.or_null(),
        "r": SIZE,
        "lora_alpha": NUMBER,
        "use_rslora": FLAG.or_null(),
        "rank_pattern": Expected(dict[str, _Index] | None, "an object that maps module names to ranks"),
        "alpha_pattern": Expected(
            dict[str, FiniteFloat] | None, "an object that maps module names to finite numbers"
        ),
    },
    "needle.json": {
        "base": _ORIGIN,
        "start": _ORIGIN,
        "recipe": OBJECT,
        "data": OBJECT,
        "step": Expected(_Index, "a whole number"),
        "scores": Expected(
            _Scores,
            "an object whose before and after give the value, low, high and n of exact_match or success",
        ),
        "calibration": Expected(
            dict[str, Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]],
            "an object that gives a finite [slope, intercept] for each type of response",
        ),
        "least_support": Expected(
            _Thresholds | None, "null, or an object with a finite number for opening, allowed and required"
        ),
    },
}
