"""The backend seam: conversations and options go in, and pieces of text and finished turns come out.

The agent and evaluation reach a model only through this protocol. `LocalBackend` implements it on our engine.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from needle.agent.chat.conversation import Conversation
from needle.agent.decoding.response import Response
from needle.model.engine.request import GREEDY, Penalties, Request, Sampling


@dataclass(frozen=True)
class TurnOptions:
    max_new_tokens: int = 256
    tool_choice: str = "auto"  # "auto", "none", "required" or a tool's name
    sampling: Sampling = GREEDY
    seed: int = 0
    return_signals: bool = False
    stream_text: bool = False
    return_generation: bool = False  # adds the engine's `Generation`, with its masks, for training on it
    adapt_request: Callable[[Request], Request] | None = None  # lets training steer the engine's decoding
    allowed_tools: tuple[str, ...] | None = None  # the tools that may be called; the others are still shown
    one_call: bool = False  # at most one call in the turn
    answer_schema: dict[str, Any] | None = None  # a turn without calls is one JSON object that fits this
    stop: tuple[str, ...] = ()  # the turn ends before the first of these in its words
    penalties: Penalties | None = None
    shorten_to_fit: bool = False  # lowers `max_new_tokens` if the context has less room than that
    stream_reasoning: bool = False
    top_logprobs: int | None = None  # adds "logprobs", with this many alternatives for each token
    return_details: bool = False  # adds "usage", and "refusal_reason" if calls were withdrawn
    return_prompt: bool = False  # adds "prompt", the text that the model read
    thinking_budget: int = 0  # the most tokens of a thought; with 0, thinking is off
    candidates: int | None = None  # the most calls to weigh when in doubt; None is the weights' own setting
    as_written: bool = False  # leaves the weights' scorer out, for a turn that is no request to act
    return_slate: bool = False  # adds "slate", every candidate with its measures, for fitting a scorer
    read_only: Mapping[str, bool] = field(default_factory=dict)  # of the tools that declare it
    saves_tools: bool = False  # whether the tools' part of the prompt may be cached on disk

    @property
    def most_tokens(self) -> int:
        """The most tokens in the whole turn. The thought's budget comes on top of `max_new_tokens`."""
        return self.thinking_budget + self.max_new_tokens


@dataclass(frozen=True)
class RawPrompt:
    """Text or token ids for the local backend to continue, with no chat template, grammar or calls."""

    content: str | Sequence[int]
    echo: bool = False  # the pieces begin with it, and `top_logprobs` also adds "prompt_logprobs"


@dataclass(frozen=True)
class TurnRequest:
    conversation: Conversation  # exactly what the model is to see
    options: TurnOptions
    sender: Any = None  # lets the caller tell its requests apart
    cancelled: threading.Event | None = None  # once it is set, the turn may end early as "cancelled"
    raw_prompt: RawPrompt | None = None  # is read in place of the conversation
    continues: bool = False  # a turn of the same job has just ended, so it goes first, while that is cached


@dataclass(frozen=True)
class TextPiece:
    request: TurnRequest
    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class FinishedTurn:
    request: TurnRequest
    response: Response


class Backend(Protocol):
    @property
    def identity(self) -> dict[str, Any]:
        """Names the model in a stored evaluation, so that a run is never resumed with another."""

    def generate(self, requests: Iterable[TurnRequest | None]) -> Iterator[TextPiece | FinishedTurn]:
        """Answers requests in any order, and reads only a few ahead of those that it has room for.

        None in place of a request means that the next one depends on a turn that is still running. A turn
        that fails is a response with an `error_code`, and not an exception.
        """

    def fits(self, conversation: Conversation, max_new_tokens: int) -> bool:
        """Whether the prompt and the longest reply fit the model's context."""

    def prompt_ids(self, request: TurnRequest) -> list[int]:
        """The tokens that the model would read."""

    def count_tokens(self, text: str) -> int: ...


def named_tools(tool_choice: str) -> list[str]:
    return [] if tool_choice in ("auto", "none", "required") else [tool_choice]
