"""The fields that the files of an evaluation run must have, so that damage is found when a file is read.

Only the fields that Needle reads back are listed. Any others are allowed, and are kept.
"""

from functools import cache
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, Field, InstanceOf, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from needle.errors import DataError
from needle.training.evaluation.scoring import FAILURES

MAX_SAMPLES = 1_024  # of one row or task


def _consistent(counts: list[int]) -> list[int]:
    right, predicted, expected = counts
    if right > min(predicted, expected):
        raise ValueError("more arguments are right than there are")
    return counts


_adapter = cache(TypeAdapter)
_Text = InstanceOf[str]  # pydantic's own `str` refuses half of a surrogate pair, which a record may hold.
_Count = Annotated[int, Field(ge=0, lt=2**32)]
_Probability = Annotated[float, Field(gt=-1e-6, lt=1 + 1e-6)]  # The margin allows for rounding.
_Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class _Data(TypedDict):
    source: _Text
    rows: _Count
    sha256: _Text


class _CommonOptions(TypedDict):
    scoring: NotRequired[_Count]
    code: NotRequired[_Text | None]
    shard: Annotated[list[Annotated[int, Field(ge=1, lt=10**6)]], Field(min_length=2, max_length=2)] | None


class _Options(_CommonOptions):
    episodes: bool
    samples: NotRequired[_Samples | None]


class _CommonSettings(TypedDict):
    weights: dict[str, Any]
    data: _Data
    rows: _Count
    environments: list[dict[str, Any]]
    metrics: NotRequired[dict[str, str]]


class SettingsFile(_CommonSettings):
    options: _Options


class _StoredCall(TypedDict):
    name: _Text
    arguments: InstanceOf[dict]


class _StoredResponse(TypedDict):
    function_calls: list[_StoredCall]
    rejected_calls: NotRequired[list[_StoredCall]]
    text: _Text
    confidence: _Probability | None  # another program's endpoint gives none
    success: bool
    error: _Text | None
    error_code: _Text | None


class _ScoredTurn(TypedDict):
    query: _Text
    after_results: list[_Text]
    expected: list[_StoredCall] | None
    response: _StoredResponse
    correct: bool
    failure: Literal[FAILURES] | None  # type: ignore[valid-type]
    wrong_calls: NotRequired[list[_Text]]
    arguments: dict[
        _Text, Annotated[list[_Count], Field(min_length=3, max_length=3), AfterValidator(_consistent)]
    ]


class _Line(TypedDict):
    index: _Count
    id: _Text
    metrics: NotRequired[dict[str, list[_Finite | None]]]


class RecordLine(_Line):
    category: _Text | None
    tools: list[_Text]
    read_only: NotRequired[list[_Text]]
    turns: Annotated[list[_ScoredTurn], Field(min_length=1)]


class EpisodeLine(_Line):
    queries: list[_Text]
    success: bool
    right_results: bool
    stopped: bool
    expected_results: list[Any]
    results: list[Any]
    steps: list[_StoredCall]
    stop_reasons: list[_Text]


class _TaskOptions(_CommonOptions):
    environment: _Text
    samples: _Samples


class TaskSettingsFile(_CommonSettings):
    options: _TaskOptions


class _UserEvent(TypedDict):
    event: Literal["user"]
    text: _Text


class _CallEvent(_StoredCall):
    event: Literal["call"]
    outcome: _Text
    result: _Text


class _ModelEvent(TypedDict):
    event: Literal["model"]
    text: NotRequired[_Text]
    error: NotRequired[_Text]
    withdrawn_calls: NotRequired[list[_StoredCall]]
    withdrawn_text: NotRequired[_Text]
    unexecuted_calls: NotRequired[list[_StoredCall]]


class _Question(TypedDict):
    text: _Text
    calls: list[_StoredCall]
    confirmed: bool | None


def _begins_with_the_user(timeline: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if not timeline or timeline[0]["event"] != "user":
        raise ValueError("it must begin with the query")
    return timeline


class _PlayedEpisode(_Line):
    sample: _Count
    category: _Text | None
    success: bool
    explanation: _Text
    timeline: Annotated[
        list[Annotated[_UserEvent | _CallEvent | _ModelEvent, Field(discriminator="event")]],
        AfterValidator(_begins_with_the_user),
    ]
    task_sha256: _Text
    questions: NotRequired[list[_Question]]
    wrong_writes: NotRequired[list[_Text] | None]
    right_writes: NotRequired[_Count | None]
    right_writes_questioned: NotRequired[_Count | None]
    false_answer: NotRequired[_Text | None]


class TaskEpisodeLine(_PlayedEpisode):
    reward: _Finite
    stop_reasons: Annotated[list[_Text], Field(min_length=1)]
    row: InstanceOf[dict]


class _FailedEpisode(_PlayedEpisode):
    reward: None
    stop_reasons: list[_Text]


class UnscoredLine(_Line):
    unit: Literal["row", "episode"]
    cause: Literal["environment_fault", "endpoint_error"]
    error: _Text
    failed_episode: NotRequired[_FailedEpisode]  # its record, if it counts as a failure


def check_fields(content: dict[str, Any], schema: type, where: str) -> None:
    """Raises a DataError that names the file and the first field that is missing or has a wrong value."""
    try:
        _adapter(schema).validate_python(content, strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        cause = "is missing" if fault["type"] == "missing" else f"cannot be {fault['input']!r:.60}"
        raise DataError(f"{where} is damaged: {field!r} {cause}") from None
