"""`Needle`, the agent that users hold, and `extract`."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, MappingView
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

from needle.agent.backends.local import MAX_CONTEXT, LocalBackend
from needle.agent.backends.protocol import Backend, TextPiece, TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.catalogue import build_catalogue, catalogue_from
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.choosing.confirmation import check_choice_settings
from needle.agent.choosing.effects import is_read_only
from needle.agent.decoding.json_grammar import check_writable
from needle.agent.decoding.response import Response, without_internals
from needle.agent.decoding.thinking import checked_budget
from needle.agent.display import display_in_notebooks
from needle.agent.execution import Approver, Executor, Outcome, Waiter, wait_for
from needle.agent.extraction import extraction_target
from needle.agent.history import History
from needle.agent.results import MAX_RESULT_CHARS, jsonable
from needle.agent.retrieval import Selector
from needle.agent.run import Run, TurnNeeded
from needle.errors import ContextError, NeedleError, ToolError
from needle.model.engine.request import Sampling
from needle.model.files.hub import Weights

Event = dict[str, Any]

_starting = threading.Lock()  # shared, because an agent that held a lock could not be copied


class Needle:
    """A model, some tools and one conversation. The weights load on first use. See docs/api.md."""

    def __init__(
        self,
        tools: Any = None,
        system: str | None = None,
        weights: Weights = None,
        tool_index_path: str | os.PathLike[str] | None = None,
        *,
        max_steps: int = 8,
        tool_choice: str = "auto",
        approve: Approver | None = None,
        confirm_below: float | None = None,
        candidates: int | None = None,
        min_confidence: float = 0.0,
        constrained: bool = True,
        quantize: str | None = None,
        max_context: int = MAX_CONTEXT,
        max_tools: int | None = None,
        pinned_tools: Iterable[str] | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        tool_timeout: float | None = None,
        max_result_chars: int = MAX_RESULT_CHARS,
        thinking: bool = False,
        thinking_budget: int | None = None,
        buffer_size: int | None = None,
    ):
        if system is not None:
            _check_text("system", system)
        if not 0 <= min_confidence <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, got {min_confidence!r}")
        if not isinstance(seed, int | Integral):
            raise ValueError(f"seed must be a whole number, got {seed!r}")
        self._max_steps = _check_count("max_steps", max_steps, 0)
        check_choice_settings(confirm_below, candidates)
        self._min_confidence = min_confidence
        self._confirm_below = confirm_below if approve is None else 0
        sampling = Sampling(temperature, top_k, top_p)
        budget = checked_budget(thinking, thinking_budget)
        self._selector = Selector(max_tools, pinned_tools, tool_index_path)
        max_context = _check_count("max_context", max_context, 1)
        self._backend: Backend = LocalBackend(
            weights, constrained=constrained, quantize=quantize, max_context=max_context
        )
        catalogue = build_catalogue(catalogue_from(tools))
        self._servers = None if catalogue is tools else catalogue.servers  # whoever opened them closes them
        try:
            for tool in catalogue.schemas:
                check_writable(tool)
            self._tools = {tool["name"]: tool for tool in catalogue.schemas}
            self._selector.check_pinned(self._tools)
            self._check_choice(tool_choice)
            self._executor = Executor(
                dict(catalogue.functions), approve, tool_timeout, max_result_chars=max_result_chars
            )
        except BaseException:
            self.close()
            raise
        self._options = TurnOptions(
            tool_choice=tool_choice,
            sampling=sampling,
            seed=int(seed),
            thinking_budget=budget,
            candidates=candidates,
            read_only=catalogue.read_only,
        )
        self._start = Conversation(catalogue.schemas, (), system)
        self._history = self._new_history()
        self._is_running = False
        self._latest_run: Run | None = None
        self._latest_limit = 0  # of new tokens, in that run
        self._asking_run: Run | None = None  # set while a run is calling `complete`
        display_in_notebooks()

    def run(self, query: str, max_steps: int | None = None, max_new_tokens: int = 256) -> Response:
        """Answer `query`, executing the model's calls. Returns its last response, with `results` attached."""
        [done] = deque(self.stream(query, max_steps, max_new_tokens), maxlen=1)
        return done["response"]

    def stream(
        self, query: str, max_steps: int | None = None, max_new_tokens: int = 256, *, tokens: bool = False
    ) -> Iterator[Event]:
        """The events of a run. Nothing further is executed until the next one is asked for.

        With `tokens`, the model's words also come piece by piece, as "text" events.
        """
        return self._stream(self._new_run(query, max_steps), max_new_tokens, tokens)

    async def arun(self, query: str, max_steps: int | None = None, max_new_tokens: int = 256) -> Response:
        """`run` in a worker thread, with async tools on the caller's event loop."""
        return await self._arun(self._new_run(query, max_steps), max_new_tokens)

    def confirm(self) -> Response:
        """Execute the calls that the last run stopped to ask about, and continue that run."""
        [done] = deque(self._stream(self._unconfirmed_run(), self._latest_limit, tokens=False), maxlen=1)
        return done["response"]

    async def aconfirm(self) -> Response:
        """`confirm` as `arun` would do it."""
        return await self._arun(self._unconfirmed_run(), self._latest_limit)

    def complete(
        self,
        text: str,
        max_new_tokens: int = 256,
        *,
        tool_choice: str | None = None,
        return_signals: bool = False,
    ) -> Response:
        """One model turn; nothing is executed. After a call, JSON `text` is taken as the calls' results."""
        _check_text("text", text)
        if tool_choice is not None:
            self._check_choice(tool_choice)
        options = self._turn_options(max_new_tokens, return_signals=return_signals)
        self._drop_question()  # the caller may have executed the calls, and be giving their results
        [event] = self._turn(text, options, self._asking_run, tool_choice)
        return event["response"]

    def complete_batch(self, queries: Iterable[str], max_new_tokens: int = 256) -> list[Response]:
        """The first turn for each query, in order, decoded together. The conversation is left alone."""
        if isinstance(queries, str):
            raise TypeError("queries must be a list; for one query use complete()")
        options = self._turn_options(max_new_tokens)
        conversations = [self._start.extended(Message("user", _check_text("a query", q))) for q in queries]
        responses = dict(respond_all(self._backend, self._selector, conversations, options))
        return [without_internals(responses[index]) for index in range(len(responses))]

    def extract(self, text: str, schema: Any, max_new_tokens: int = 256) -> Any:
        """An instance of `schema` filled in from `text`, or None if the model gives no valid one."""
        options = self._turn_options(max_new_tokens, tool_choice="auto", as_written=True)
        target, convert = extraction_target(schema)
        conversation = Conversation(
            (target,), (Message("user", _check_text("text", text)),), self._start.system
        )
        [(_, response)] = respond_all(self._backend, self._selector, [conversation], options)
        if response["error_code"] in ("context_overflow", "bad_tools"):
            raise (ToolError if response["error_code"] == "bad_tools" else ContextError)(response["error"])
        if not response["function_calls"] or response["confidence"] < self._min_confidence:
            return None
        try:
            return convert(response["function_calls"][0]["arguments"])
        except ToolError:
            return None

    def reset(self) -> None:
        """Forget the conversation, and keep the tools."""
        self._drop_question()
        self._history = self._new_history()

    def to_row(self) -> dict[str, Any]:
        """The conversation so far, as a row for evaluation or training."""
        return self._history.conversation.to_row()

    def close(self) -> None:
        """Stop the MCP servers that this agent started. Its other tools stay usable."""
        if self._servers:
            self._servers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stream(self, run: Run, max_new_tokens: int, tokens: bool) -> Iterator[Event]:
        events = self._drive(run, max_new_tokens, wait_for, tokens)

        def next_event() -> Event | None:
            with self._exclusive():
                return next(events, None)

        return (event for event in iter(next_event, None))

    async def _arun(self, run: Run, max_new_tokens: int) -> Response:
        loop = asyncio.get_running_loop()
        pending: list[Any] = []
        cancelled = threading.Event()

        def wait(awaitable: Any) -> Any:
            pending[:] = [asyncio.run_coroutine_threadsafe(asyncio.wait_for(awaitable, None), loop)]
            if cancelled.is_set():  # the cancellation may have come before the line above had finished
                pending[0].cancel()
            return pending[0].result()

        events = self._drive(run, max_new_tokens, wait, tokens=False)
        with self._exclusive():
            while True:
                step = asyncio.ensure_future(asyncio.to_thread(next, events))
                try:
                    event = await asyncio.shield(step)
                except asyncio.CancelledError:
                    cancelled.set()
                    for future in pending:
                        future.cancel()
                    await asyncio.wait([step])  # the thread may still be writing to the conversation
                    raise
                if event["event"] == "done":
                    return event["response"]

    def _new_history(self) -> History:
        return History(self._start, self._backend, self._selector, self._executor.max_result_chars)

    def _new_run(self, query: str, max_steps: int | None) -> Run:
        max_steps = self._max_steps if max_steps is None else _check_count("max_steps", max_steps, 0)
        return Run(_check_text("query", query), max_steps, self._min_confidence, self._confirm_below)

    def _unconfirmed_run(self) -> Run:
        if not (self._latest_run and self._latest_run.needs_confirmation):
            raise NeedleError(
                'there is nothing to confirm: the last run did not stop with "needs_confirmation", '
                "or the conversation has gone on since"
            )
        return self._latest_run

    def _drop_question(self) -> Run | None:
        """The run that was waiting for an answer, which now cannot be confirmed."""
        run = self._latest_run
        if not (run and run.needs_confirmation):
            return None
        self._latest_run = None
        return run

    def _drive(self, run: Run, max_new_tokens: int, wait: Waiter, tokens: bool) -> Iterator[Event]:
        if run.needs_confirmation:
            run.confirm()
        elif unconfirmed := self._drop_question():
            self._history.leave_unconfirmed(unconfirmed.response["text"])
        self._latest_run, self._latest_limit = run, max_new_tokens
        for event in self._meet_needs(run, max_new_tokens, replace(self._executor, wait=wait), tokens):
            yield event
            if self._latest_run is not run:
                raise NeedleError("this run cannot continue, because another has since started on its agent")
        yield {"event": "done", "response": run.response | {"results": _own_results(run.outcomes)}}

    def _meet_needs(self, run: Run, max_new_tokens: int, executor: Executor, tokens: bool) -> Iterator[Event]:
        while need := run.need:
            if isinstance(need, TurnNeeded):
                for event in self._turn_events(need.text, max_new_tokens, tokens, run):
                    yield event
                run.receive_turn(event["response"])
                continue
            for call in need.calls:
                tool = self._tools.get(call.get("name"))
                read_only = tool is not None and is_read_only(tool, self._options.read_only)
                confidence = run.response.get("confidence")
                outcome = executor.execute(
                    call, run.rejection(call), confidence=confidence, read_only=read_only
                )
                yield {"event": "step", "step": run.receive_outcome(outcome), "result": outcome.returned}

    def _turn_events(
        self, text: str, max_new_tokens: int, tokens: bool, run: Run | None = None
    ) -> Iterator[Event]:
        """A subclass may override `complete` to script the model. Its words then come in one piece."""
        if tokens and getattr(self.complete, "__func__", None) is _OWN_COMPLETE:
            yield from self._turn(text, self._turn_options(max_new_tokens, stream_text=True), run)
            return
        self._asking_run = run
        try:
            response = self.complete(text, max_new_tokens)
        finally:
            self._asking_run = None
        if tokens and response.get("text") and response.get("success", True):
            yield {"event": "text", "text": response["text"]}
        yield {"event": "turn", "response": response}

    def _turn(
        self, text: str, options: TurnOptions, run: Run | None, tool_choice: str | None = None
    ) -> Iterator[Event]:
        history = self._history
        request = history.request(text, options, run, tool_choice)
        for event in self._backend.generate([request]):
            if isinstance(event, TextPiece):
                yield {"event": "text", "text": event.text}
            else:
                yield {"event": "turn", "response": history.record(request, event.response, run)}

    def _turn_options(self, max_new_tokens: int, **changes: Any) -> TurnOptions:
        return replace(
            self._options, max_new_tokens=_check_count("max_new_tokens", max_new_tokens, 1), **changes
        )

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with _starting:
            was_running, self._is_running = self._is_running, True
        if was_running:
            raise NeedleError(
                "this agent is already running a query. It holds one conversation, so wait for that run to "
                "end, or make one agent for each concurrent run (they share the weights)"
            )
        try:
            yield
        finally:
            self._is_running = False

    def _check_choice(self, tool_choice: str) -> str:
        modes = ("auto", "none", "required") if self._tools else ("auto", "none")
        if not isinstance(tool_choice, str) or not (tool_choice in modes or tool_choice in self._tools):
            raise ToolError(
                f"tool_choice {tool_choice!r} must be 'auto', 'none' or, given tools, "
                "'required' or a tool's name"
            )
        return tool_choice


_OWN_COMPLETE: Any = Needle.complete


def extract(
    text: str, schema: Any, system: str | None = None, max_new_tokens: int = 256, weights: Weights = None
) -> Any:
    """An instance of `schema` filled in from `text`, or None if the model gives no valid one."""
    return Needle(system=system, weights=weights).extract(text, schema, max_new_tokens)


def _own_results(outcomes: list[Outcome]) -> list[Any]:
    """The tools' own values, except that a collection which a later call changed gives way to its copy."""

    def has_changed(outcome: Outcome) -> bool:
        is_collection = isinstance(outcome.returned, list | dict | set | deque | MappingView)
        return is_collection and outcome is not outcomes[-1] and jsonable(outcome.returned) != outcome.result

    return [outcome.result if has_changed(outcome) else outcome.returned for outcome in outcomes]


def _check_text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {type(value).__name__}")
    return value


def _check_count(name: str, value: int, least: int) -> int:
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, got {value!r}")
    return int(value)
