"""Runs many routines against one backend, so that the turns which they ask for are batched."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any, TypeVar

from needle.agent.backends.protocol import Backend, FinishedTurn, TurnOptions, TurnRequest, named_tools
from needle.agent.chat.conversation import Conversation
from needle.agent.decoding.response import Response
from needle.agent.retrieval import Narrowed, Selector

_Value = TypeVar("_Value")

# A routine yields a request, is sent its response, and finally returns a value. It may also yield a
# future, and is then resumed once that is done.
Routine = Generator[TurnRequest | Future[Any], Any, _Value]


def run_routines(
    backend: Backend, routines: Iterable[Routine[_Value]], most_at_once: int = 64
) -> Iterator[_Value]:
    """Runs routines side by side, so that their turns are batched. Yields each one's value when it ends."""
    unstarted = iter(routines)
    running: set[Routine[_Value]] = set()
    ready: deque[TurnRequest] = deque()
    parked: dict[Routine[_Value], Future[Any]] = {}
    values: deque[_Value] = deque()

    def advance(routine: Routine[_Value], response: Any, continues: bool = True) -> None:
        try:
            need = routine.send(response)
        except StopIteration as stop:
            running.remove(routine)
            values.append(stop.value)
            return
        if isinstance(need, Future):
            parked[routine] = need
        else:
            ready.append(replace(need, sender=routine, continues=continues))

    def requests() -> Iterator[TurnRequest | None]:
        while True:
            for done in [routine for routine, future in parked.items() if future.done()]:
                advance(done, parked.pop(done).result())
            while not ready and len(running) < most_at_once and (routine := next(unstarted, None)):
                running.add(routine)
                advance(routine, None, continues=False)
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
        for routine in running:  # so that a job that is stopped closes its environments
            routine.close()


def respond_all(
    backend: Backend, selector: Selector, conversations: Iterable[Conversation], options: TurnOptions
) -> Iterator[tuple[int, Response]]:
    """The next turn of each conversation, with its position in the input, in the order that they finish."""

    def routine(position: int, conversation: Conversation) -> Routine[tuple[int, Response]]:
        shown = selector.narrow(conversation, named_tools(options.tool_choice))
        return position, with_shown_tools((yield TurnRequest(shown, options)), shown)

    return run_routines(backend, (routine(*numbered) for numbered in enumerate(conversations)))


def with_shown_tools(response: Response, conversation: Conversation) -> Response:
    if not isinstance(conversation, Narrowed):
        return response
    return response | {"shown_tools": [tool["name"] for tool in conversation.tools]}
