"""The backend seam: conversations and options go in, and pieces of text and finished turns come out.

The agent and evaluation reach a model only through this protocol. `LocalBackend` implements it on our engine.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from needle.agent.chat.conversation import Conversation
from needle.agent.decoding.response import Response
from needle.agent.retrieval import Narrowed, Selector
from needle.model.engine.request import GREEDY, Penalties, Request, Sampling

_Value = TypeVar("_Value")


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
    candidates: int | None = (
        None  # the most calls to weigh in a turn in doubt; None is the weights' own setting
    )
    as_written: bool = False  # leaves the weights' scorer out, for a turn that is no request to act
    return_slate: bool = False  # adds "slate", every candidate with its measures, for fitting a scorer
    read_only: Mapping[str, bool] = field(default_factory=dict)  # of the tools that declare it

    @property
    def most_tokens(self) -> int:
        """The most tokens in the whole turn. The thought's budget comes on top of `max_new_tokens`."""
        return self.thinking_budget + self.max_new_tokens


@dataclass(frozen=True)
class TurnRequest:
    conversation: Conversation  # exactly what the model is to see
    options: TurnOptions
    sender: Any = None  # lets the caller tell its requests apart
    cancelled: threading.Event | None = None  # once it is set, the turn may end early as "cancelled"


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

    def count_tokens(self, text: str) -> int: ...


# A task yields a request, is sent its response, and finally returns a value. It may also yield a future, and
# is then resumed once that is done.
Task = Generator[TurnRequest | Future[Any], Any, _Value]


def run_tasks(backend: Backend, tasks: Iterable[Task[_Value]], most_at_once: int = 64) -> Iterator[_Value]:
    """Runs tasks side by side, so that their turns are batched. Yields each one's value when it ends."""
    unstarted = iter(tasks)
    running: set[Task[_Value]] = set()
    ready: deque[TurnRequest] = deque()
    parked: dict[Task[_Value], Future[Any]] = {}
    values: deque[_Value] = deque()

    def advance(task: Task[_Value], response: Any) -> None:
        try:
            need = task.send(response)
        except StopIteration as stop:
            running.remove(task)
            values.append(stop.value)
            return
        if isinstance(need, Future):
            parked[task] = need
        else:
            ready.append(replace(need, sender=task))

    def requests() -> Iterator[TurnRequest | None]:
        while True:
            for done in [task for task, future in parked.items() if future.done()]:
                advance(done, parked.pop(done).result())
            while not ready and len(running) < most_at_once and (task := next(unstarted, None)):
                running.add(task)
                advance(task, None)
            if len(parked) == len(running):  # the backend has nothing to do
                return
            yield ready.popleft() if ready else None

    try:
        while True:
            for event in backend.generate(requests()):
                if isinstance(event, FinishedTurn):
                    advance(event.request.sender, event.response)
                while values:
                    yield values.popleft()
            while values:
                yield values.popleft()
            if not running:
                return
            wait(parked.values(), return_when=FIRST_COMPLETED)
    finally:
        for task in running:  # so that a job that is stopped closes its environments
            task.close()


def respond_all(
    backend: Backend, selector: Selector, conversations: Iterable[Conversation], options: TurnOptions
) -> Iterator[tuple[int, Response]]:
    """The next turn of each conversation, with its position in the input, in the order that they finish."""

    def task(position: int, conversation: Conversation) -> Task[tuple[int, Response]]:
        shown = selector.narrow(conversation, named_tools(options.tool_choice))
        return position, with_shown_tools((yield TurnRequest(shown, options)), shown)

    return run_tasks(backend, (task(*numbered) for numbered in enumerate(conversations)))


def named_tools(tool_choice: str) -> list[str]:
    return [] if tool_choice in ("auto", "none", "required") else [tool_choice]


def with_shown_tools(response: Response, conversation: Conversation) -> Response:
    if not isinstance(conversation, Narrowed):
        return response
    return response | {"shown_tools": [tool["name"] for tool in conversation.tools]}
