"""Executes the model's calls. Whatever goes wrong inside a tool becomes a result that the model can read."""

import asyncio
import contextvars
import copy
import functools
import inspect
import io
import itertools
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Literal

from needle.agent.choosing.results import read_result
from needle.agent.mcp.redaction import Redactor
from needle.agent.records import with_column_names
from needle.agent.results import (
    MAX_RESULT_CHARS,
    MAX_RESULT_VALUES,
    MIN_RESULT_CHARS,
    as_text,
    jsonable,
    shortened,
)
from needle.agent.schema.signature import is_record, signature_of
from needle.errors import checked_count

Waiter = Callable[[Awaitable[Any]], Any]  # runs an awaitable to its end from ordinary code
Approver = Callable[[dict[str, Any]], Any]
Status = Literal["ok", "error", "refused"]

STILL_RUNNING = "not executed: an earlier call to this tool timed out, and may still take effect"
_CANCELLING_SECONDS = 0.1  # how long an async tool that has just timed out gets to finish being cancelled


@dataclass(frozen=True)
class Outcome:
    status: Status
    result: Any  # a whole JSON copy, made when the tool returned; after a failure it is {"error": why}
    seconds: float
    returned: Any = None  # the tool's own value, which later calls may change
    max_chars: int = MAX_RESULT_CHARS

    @functools.cached_property
    def _short(self) -> tuple[Any, bool]:
        return shortened(self.result, self.max_chars)

    @property
    def shown(self) -> Any:
        """The result, or as much of it as the model may read."""
        return self._short[0]

    @property
    def is_shortened(self) -> bool:
        return self._short[1]

    @property
    def text(self) -> str:
        return as_text(self.shown)

    @property
    def has_failed(self) -> bool:
        """Many tools report a failure in what they return, and do not raise."""
        return self.status != "ok" or read_result(self.text).failed


def wait_for(awaitable: Awaitable[Any]) -> Any:
    """Run an awaitable to its end on an event loop of its own."""

    async def wait() -> Any:
        return await awaitable

    def run() -> Any:
        # With a factory, the runner leaves the thread's current loop as it was.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(wait())

    # In a notebook this very call blocks the running loop, so the new loop needs another thread.
    return in_daemon_thread(run).result() if _loop_is_running() else run()


@dataclass(frozen=True)
class Executor:
    functions: Mapping[str, Callable[..., Any]]
    approve: Approver | None = None
    timeout: float | None = None  # in seconds, for each call
    wait: Waiter = wait_for
    max_result_chars: int = MAX_RESULT_CHARS  # the most that the model reads of each result
    # The calls that timed out and still run, with their tools' names. `replace` shares them.
    _abandoned: dict[Future[Any], str] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        check_result_cap(self.max_result_chars)

    def execute(self, call: dict[str, Any], rejection: str | None = None, **for_approval: Any) -> Outcome:
        """Run one call, unless `rejection` says why it must not run. `approve` also sees `for_approval`."""
        started = time.perf_counter()
        status, value = self._execute(
            call.get("name", ""), call.get("arguments") or {}, rejection, for_approval
        )
        returned, result = value if status == "ok" else ({"error": value}, {"error": jsonable(value)})
        return Outcome(status, result, time.perf_counter() - started, returned, self.max_result_chars)

    def _execute(
        self, name: str, arguments: dict[str, Any], rejection: str | None, for_approval: dict[str, Any]
    ) -> tuple[Status, Any]:
        if name not in self.functions:
            return "error", f"unknown tool: {name}"
        if rejection is not None:
            return "error", f"not executed: {rejection}"
        if is_still_running(*(job for job, tool in self._abandoned.copy().items() if tool == name)):
            return "error", STILL_RUNNING
        if self.approve is not None:
            # A fault in the user's hook must stop the run, and not be mistaken for the tool's.
            verdict = self.approve({"name": name, "arguments": copy.deepcopy(arguments), **for_approval})
            verdict = self.wait(verdict) if inspect.isawaitable(verdict) else verdict
            if isinstance(verdict, str) or not verdict:
                return "refused", f"refused: {verdict or 'the call was not approved'}"
        function = self.functions[name]
        attempt = functools.partial(self._attempt, function, copy.deepcopy(arguments))
        if self.timeout is None:
            return attempt()
        running = in_daemon_thread(attempt)
        try:
            return running.result(min(self.timeout, threading.TIMEOUT_MAX))
        except TimeoutError:  # Python cannot stop a thread, so the tool is abandoned
            self._abandoned[running] = name
            running.add_done_callback(self._abandoned.pop)
            return "error", timeout_message(self.timeout, function)

    def _attempt(self, function: Callable[..., Any], arguments: dict[str, Any]) -> tuple[Status, Any]:
        try:
            returned = invoke(
                function, arguments, lambda pending: self.wait(self._guarded(pending, function))
            )
            # The value may be state that the next call changes, or a row that only this thread may read.
            return "ok", (returned, _without_defaults(jsonable(returned), function))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit() and a cancelled task do not raise an Exception
            return "error", _without_defaults(_described(error), function)

    async def _guarded(self, pending: Awaitable[Any], function: Callable[..., Any]) -> Any:
        """Cancels an async tool at the timeout, and keeps its `sys.exit` from stopping the caller's loop."""
        try:
            async with asyncio.timeout(self.timeout) as limit:
                return await pending
        except SystemExit as error:
            raise RuntimeError(_described(error)) from None
        except TimeoutError as error:
            raise (
                RuntimeError(timeout_message(self.timeout, function)) if limit.expired() else error
            ) from None


def is_still_running(*jobs: Future[Any] | None) -> bool:
    return any(jobs) and bool(wait(list(filter(None, jobs)), _CANCELLING_SECONDS).not_done)


def check_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise ValueError(f"tool_timeout must be a number of seconds above 0, or None, got {seconds!r}")
    return seconds


def check_result_cap(chars: int) -> int:
    return checked_count("max_result_chars", chars, MIN_RESULT_CHARS)


def timeout_message(seconds: float | None, function: Any = None) -> str:
    provider = inspect.getattr_static(function, "_needle_provider", "the tool")  # an MCP server's name
    return f"timed out: {provider} did not return within {seconds:g} s"


def invoke(function: Callable[..., Any], arguments: dict[str, Any], wait: Waiter = wait_for) -> Any:
    """Convert JSON `arguments` and call. Bad ones raise ToolError, and the tool's exceptions pass through."""
    signature = signature_of(function)
    if is_record(function):
        return signature.convert(arguments)
    positional, keywords = signature.bind(arguments)
    result = function(*positional, **keywords)
    result = wait(result) if inspect.isawaitable(result) else result
    # A generator's body has not run yet, and a cursor has not read its rows.
    if isinstance(result, AsyncIterator):
        return wait(_drained_async(result))
    return _drained(result) if isinstance(result, Iterator) and not isinstance(result, io.IOBase) else result


def _drained(items: Iterator[Any]) -> list[Any]:
    def with_return_value() -> Iterator[Any]:
        if (last := (yield from with_column_names(items))) is not None:  # type: ignore[func-returns-value]
            yield last

    return _bounded(list(itertools.islice(with_return_value(), MAX_RESULT_VALUES + 1)))


async def _drained_async(items: AsyncIterator[Any]) -> list[Any]:
    found: list[Any] = []
    async for item in items:
        found.append(item)
        _bounded(found)
    return found


def _bounded(items: list[Any]) -> list[Any]:
    if len(items) > MAX_RESULT_VALUES:
        raise RuntimeError(f"the tool was stopped after it had yielded {MAX_RESULT_VALUES:,} values")
    return items


def _without_defaults(value: Any, function: Callable[..., Any]) -> Any:
    """A tool may repeat the credential in its default, as an HTTP error does when it quotes the URL."""
    if not (hidden := signature_of(function).hidden):
        return value
    redactor = Redactor()
    redactor.learn(hidden, [], "")
    return redactor.in_json(value)


def _described(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the tool tried to exit the program with status {error.code!r}"
    return str(error) or type(error).__name__


def in_daemon_thread(function: Callable[[], Any]) -> Future[Any]:
    """A daemon thread, unlike a pool's, does not keep the program from ending if it never returns."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
