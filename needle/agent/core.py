"""`Needle`, the agent that users hold, and `extract`."""

import asyncio
import copy
import os
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, MappingView
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import starmap
from numbers import Integral
from typing import Any, Self

from needle.agent.agent_history import AgentHistory
from needle.agent.backends.endpoint import endpoint_backend
from needle.agent.backends.local import MAX_CONTEXT, LocalBackend
from needle.agent.backends.protocol import Backend, FinishedTurn, TextPiece, TurnOptions
from needle.agent.backends.routines import Routine, respond_all, run_routines
from needle.agent.catalogue import build_catalogue, catalogue_from
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.choosing.confirmation import check_choice_settings
from needle.agent.choosing.effects import is_read_only
from needle.agent.decoding.json_grammar import check_writable
from needle.agent.decoding.response import Response
from needle.agent.decoding.thinking import checked_budget
from needle.agent.display import display_in_notebooks
from needle.agent.execution import Approver, Executor, Outcome, Waiter, wait_for
from needle.agent.extraction import ExtractionValidationError, Output, extraction_target
from needle.agent.grounding import Grounding
from needle.agent.opening import opening, with_today
from needle.agent.results import MAX_RESULT_CHARS, jsonable
from needle.agent.retrieval import Selector
from needle.agent.run import MAX_STEPS, Event, Run
from needle.agent.triggers import check_triggers
from needle.errors import ContextError, NeedleError, ToolError, checked_count
from needle.model.engine.request import Sampling
from needle.model.files.hub import Weights

_EXTRACTION_ERRORS = {"context_overflow": ContextError, "bad_tools": ToolError, "endpoint_error": NeedleError}

_starting = threading.Lock()  # shared, because an agent that held a lock could not be copied


class Needle:
    """A model, some tools and one conversation. The weights load on first use. See docs/agent.md."""

    def __init__(
        self,
        tools: Any = None,
        system: str | None = None,
        weights: Weights = None,
        tool_index_path: str | os.PathLike[str] | None = None,
        *,
        messages: Iterable[dict[str, Any]] | None = None,
        endpoint: str | None = None,
        model: str | None = None,
        api_key_env: str | None = None,
        timeout: float = 120,
        concurrency: int = 8,
        max_steps: int = MAX_STEPS,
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
        auto_date: bool = False,
        stateless: bool = False,
        strict: bool = False,
        buffer_size: int | None = None,
    ):
        if system is not None:
            _check_text("system", system)
        if not 0 <= min_confidence <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, got {min_confidence!r}")
        if not isinstance(seed, int | Integral):
            raise ValueError(f"seed must be a whole number, got {seed!r}")
        self._max_steps = checked_count("max_steps", max_steps, 0)
        check_choice_settings(confirm_below, candidates)
        self._min_confidence, self._auto_date, self._strict = min_confidence, auto_date, strict
        self._confirm_below = confirm_below if approve is None else 0
        sampling = Sampling(temperature, top_k, top_p)
        budget = checked_budget(thinking, thinking_budget)
        self._selector = Selector(max_tools, pinned_tools, tool_index_path)
        max_context = checked_count("max_context", max_context, 1)
        remote = endpoint_backend(
            endpoint, model, api_key_env, timeout, concurrency, weights, quantize, candidates, constrained
        )
        self._backend: Backend = remote or LocalBackend(
            weights, constrained=constrained, quantize=quantize, max_context=max_context
        )
        catalogue = build_catalogue(catalogue_from(tools))
        self._servers = None if catalogue is tools else catalogue.servers  # whoever opened them closes them
        try:
            for tool in catalogue.schemas:
                check_writable(tool)
            for name, triggers in catalogue.triggers.items():
                check_triggers(name, triggers)
            self._tools = {tool["name"]: tool for tool in catalogue.schemas}
            self._selector.check_pinned(self._tools)
            self._check_choice(tool_choice)
            self._start = opening(catalogue.schemas, system, messages)
            self._executor = Executor(
                dict(catalogue.functions), approve, tool_timeout, max_result_chars=max_result_chars
            )
        except BaseException:
            self.close()
            raise
        self._options = TurnOptions(
            saves_tools=True,
            tool_choice=tool_choice,
            sampling=sampling,
            seed=int(seed),
            thinking_budget=budget,
            candidates=candidates,
            read_only=catalogue.read_only,
        )
        self._new_history = partial(
            AgentHistory,
            self._start,
            self._backend,
            self._selector,
            max_result_chars,
            triggers=catalogue.triggers,
            auto_date=auto_date,
            stateless=stateless,
        )
        self._history = self._new_history()
        self._is_running = False
        self._latest_limit = 0  # of new tokens, in the latest run
        display_in_notebooks()

    def run(
        self,
        query: str,
        max_steps: int | None = None,
        max_new_tokens: int = 256,
        *,
        output: Any = None,
        strict: bool | None = None,
    ) -> Response:
        """Answer `query`, executing the model's calls. Returns its last response, with `results` attached.

        With `output`, a schema as in `extract`, the response's "output" is the answer in that form.
        """
        return _last_response(self._stream(self._new_run(query, max_steps, output, strict), max_new_tokens))

    def stream(
        self,
        query: str,
        max_steps: int | None = None,
        max_new_tokens: int = 256,
        *,
        tokens: bool = False,
        output: Any = None,
        strict: bool | None = None,
    ) -> Iterator[Event]:
        """The events of a run. Nothing further is executed until the next one is asked for.

        With `tokens`, the model's words also come piece by piece, as "text" events.
        """
        return self._stream(self._new_run(query, max_steps, output, strict), max_new_tokens, tokens)

    async def arun(
        self,
        query: str,
        max_steps: int | None = None,
        max_new_tokens: int = 256,
        *,
        output: Any = None,
        strict: bool | None = None,
    ) -> Response:
        """`run` in a worker thread, with async tools on the caller's event loop."""
        return await self._arun(self._new_run(query, max_steps, output, strict), max_new_tokens)

    def run_batch(
        self,
        queries: Iterable[str],
        max_steps: int | None = None,
        max_new_tokens: int = 256,
        *,
        output: Any = None,
        strict: bool | None = None,
    ) -> list[Response]:
        """A run of its own for each query, in order, decoded together. The conversation is left alone."""
        options = self._turn_options(max_new_tokens)
        runs = [self._new_run(query, max_steps, output, strict) for query in _check_queries(queries)]

        def play(run: Run) -> Routine[Response]:
            return self._new_history().play(run, options, partial(self._execute, self._executor, run))

        list(run_routines(self._backend, map(play, runs)))
        return [_with_own_results(run, is_alone=False) for run in runs]

    def confirm(self) -> Response:
        """Execute the calls that the last run stopped to ask about, and continue that run."""
        return _last_response(self._stream(self._unconfirmed_run(), self._latest_limit))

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
        options = self._turn_options(max_new_tokens, return_signals=return_signals)
        if tool_choice is not None:
            self._check_choice(tool_choice)
        if not self._is_running:  # unless the run itself is asking, the conversation goes on without it
            self._history.leave_run(text)
        request = self._history.request(text, options, tool_choice)
        [turn] = (event for event in self._backend.generate([request]) if isinstance(event, FinishedTurn))
        return self._history.record(request, turn.response)

    def prompt_ids(self, text: str, max_new_tokens: int = 256) -> list[int]:
        """The token ids that `complete` would feed the model. The conversation is left alone."""
        history = copy.copy(self._history)
        history.leave_run(_check_text("text", text))
        request = history.request(text, self._turn_options(max_new_tokens))
        return list(self._backend.prompt_ids(request))

    def complete_batch(self, queries: Iterable[str], max_new_tokens: int = 256) -> list[Response]:
        """The first turn for each query, in order, decoded together. The conversation is left alone."""
        options = self._turn_options(max_new_tokens)

        def first_turn(index: int, query: str) -> Routine[tuple[int, Response]]:
            return index, (yield from self._new_history().take_turn(query, options))

        responses = dict(run_routines(self._backend, starmap(first_turn, enumerate(_check_queries(queries)))))
        return [responses[index] for index in range(len(responses))]

    def extract(
        self, text: str, schema: Any, max_new_tokens: int = 256, *, strict: bool | None = None
    ) -> Any:
        """An instance of `schema` filled in from `text`, or None if the model gives no valid one."""
        options = self._turn_options(max_new_tokens, tool_choice="auto", as_written=True)
        target, convert = extraction_target(schema)
        system = (with_today(self._start) if self._auto_date else self._start).system
        conversation = Conversation((target,), (Message("user", _check_text("text", text)),), system)
        [(_, response)] = respond_all(self._backend, self._selector, [conversation], options)
        if error := _EXTRACTION_ERRORS.get(response["error_code"]):
            raise error(response["error"])
        confidence = response["confidence"]  # another program's server gives none
        if not response["function_calls"] or (confidence is not None and confidence < self._min_confidence):
            return None
        call, strict = response["function_calls"][0], self._strict if strict is None else strict
        if strict and (refusal := Grounding(conversation).refusal(call)):
            raise ExtractionValidationError(refusal)
        try:
            return convert(call["arguments"])
        except ToolError:
            return None

    def reset(self) -> None:
        """Go back to how the agent was built: its tools, its system prompt and its `messages` stay."""
        if not self._is_running:
            self._history.run = None
        self._history.reset()

    def to_row(self) -> dict[str, Any]:
        """The conversation so far, as a row for evaluation or training."""
        return self._history.settled.to_row()

    def close(self) -> None:
        """Stop the MCP servers that this agent started. Its other tools stay usable."""
        if self._servers:
            self._servers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stream(self, run: Run, max_new_tokens: int, tokens: bool = False) -> Iterator[Event]:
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

    def _new_run(self, query: str, max_steps: int | None, output: Any, strict: bool | None) -> Run:
        return Run(
            _check_text("query", query),
            self._max_steps if max_steps is None else checked_count("max_steps", max_steps, 0),
            self._min_confidence,
            self._confirm_below,
            None if output is None else Output(output),
            may_call=bool(self._tools) and self._options.tool_choice != "none",
            strict=self._strict if strict is None else strict,
        )

    def _unconfirmed_run(self) -> Run:
        if not ((run := self._history.run) and run.needs_confirmation):
            raise NeedleError(
                'there is nothing to confirm: the last run did not stop with "needs_confirmation", '
                "or the conversation has gone on since"
            )
        return run

    def _drive(self, run: Run, max_new_tokens: int, wait: Waiter, tokens: bool) -> Iterator[Event]:
        if not run.needs_confirmation:
            self._history.begin(run)
        self._latest_limit = max_new_tokens
        take_turn = partial(self._take_turn, max_new_tokens=max_new_tokens, tokens=tokens)
        execute = partial(self._execute, replace(self._executor, wait=wait), run)
        for event in run.play(take_turn, execute, report=lambda event: [event]):
            yield event
            if self._history.run is not run:
                raise NeedleError(
                    "this run cannot continue, because another has since started on its agent, "
                    "or the conversation has gone on without it"
                )
        yield {"event": "done", "response": _with_own_results(run)}

    def _take_turn(self, text: str, max_new_tokens: int, tokens: bool) -> Generator[Event, None, Response]:
        """A subclass may override `complete` to script the model. Its words then come in one piece."""
        if not tokens or getattr(self.complete, "__func__", None) is not Needle.complete:
            response = self.complete(text, max_new_tokens)
            if tokens and response.get("text") and response.get("success", True):
                yield {"event": "text", "text": response["text"]}
            return response
        request = self._history.request(text, self._turn_options(max_new_tokens, stream_text=True))
        for event in self._backend.generate([request]):
            if isinstance(event, TextPiece):
                yield {"event": "text", "text": event.text}
            else:
                response = self._history.record(request, event.response)
        return response

    def _execute(self, executor: Executor, run: Run, call: dict[str, Any], rejection: str | None) -> Outcome:
        tool = self._tools.get(call.get("name"))
        read_only = tool is not None and is_read_only(tool, self._options.read_only)
        confidence = run.response.get("confidence")
        return executor.execute(call, rejection, confidence=confidence, read_only=read_only)

    def _turn_options(self, max_new_tokens: int, **changes: Any) -> TurnOptions:
        return replace(
            self._options, max_new_tokens=checked_count("max_new_tokens", max_new_tokens, 1), **changes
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

    def _check_choice(self, tool_choice: str) -> None:
        modes = ("auto", "none", "required") if self._tools else ("auto", "none")
        if not isinstance(tool_choice, str) or not (tool_choice in modes or tool_choice in self._tools):
            raise ToolError(
                f"tool_choice {tool_choice!r} must be 'auto', 'none' or, given tools, "
                "'required' or a tool's name"
            )


def extract(
    text: str,
    schema: Any,
    system: str | None = None,
    max_new_tokens: int = 256,
    weights: Weights = None,
    *,
    strict: bool = False,
) -> Any:
    """An instance of `schema` filled in from `text`, or None if the model gives no valid one."""
    return Needle(system=system, weights=weights, strict=strict).extract(text, schema, max_new_tokens)


def _last_response(events: Iterator[Event]) -> Response:
    [done] = deque(events, maxlen=1)
    return done["response"]


def _with_own_results(run: Run, is_alone: bool = True) -> Response:
    """The tools' own values, except that a collection which a later call changed gives way to its copy."""
    outcomes = run.outcomes
    last = outcomes[-1] if outcomes and is_alone else None  # in a batch, another run's call may be later

    def has_changed(outcome: Outcome) -> bool:
        is_collection = isinstance(outcome.returned, list | dict | set | deque | MappingView)
        return is_collection and outcome is not last and jsonable(outcome.returned) != outcome.result

    return run.response | {
        "results": [each.result if has_changed(each) else each.returned for each in outcomes]
    }


def _check_queries(queries: Iterable[str]) -> list[str]:
    if isinstance(queries, str):
        raise TypeError("queries must be a list; for one query use run() or complete()")
    return [_check_text("a query", query) for query in queries]


def _check_text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {type(value).__name__}")
    return value
