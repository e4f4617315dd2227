"""The fields of a chat completion request, with their types and ranges."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator

from needle.agent.choosing.scorer import MOST_CANDIDATES
from needle.serve.errors import validated

MAX_CHOICES = 16
MAX_MESSAGES = 10_000

# These ask for accounting, caching or hints that a local model has no use for. Frameworks send them unasked.
_IGNORED = {
    *("metadata", "prediction", "reasoning_effort", "safety_identifier", "service_tier", "store", "user"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "verbosity"),
}

_TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]


class _Closed(BaseModel):
    """A field that is misspelled or not implemented is refused, since ignoring it would change the reply."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class NamedSchema(BaseModel):
    description: str | None = None
    content: dict[str, Any] = Field(alias="schema")


class ResponseFormat(_Closed):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None


class NeedleFields(_Closed):
    return_prompt: bool = False
    max_tools: int | None = Field(default=None, ge=1)
    thinking_budget: int | None = Field(default=None, ge=1)
    candidates: int | None = Field(default=None, ge=1, le=MOST_CANDIDATES)


class TemplateSettings(_Closed):
    enable_thinking: bool = False


class ChatFields(_Closed):
    model: str | None = None
    messages: list[Any] = Field(min_length=1, max_length=MAX_MESSAGES)
    tools: list[Any] = []
    tool_choice: Any = None
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat()
    modalities: list[Literal["text"]] = []
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field([], max_length=16)
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    seed: int | None = None
    temperature: float = Field(0.0, ge=0, le=2)
    top_k: int | None = Field(None, ge=1)
    top_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    logit_bias: dict[_TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field({}, max_length=1_024)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    chat_template_kwargs: TemplateSettings = TemplateSettings()
    needle: NeedleFields = NeedleFields()

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop


_FIELDS = TypeAdapter(ChatFields)


def read_fields(body: dict[str, Any]) -> ChatFields:
    """A field that is null counts as absent."""
    return validated(_FIELDS, {k: v for k, v in body.items() if v is not None and k not in _IGNORED})
