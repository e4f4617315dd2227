"""The thread on which all the methods of one environment instance run, each with a time limit."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar

from needle.agent.execution import is_still_running

_Value = TypeVar("_Value")
_Job = tuple[Callable[[], Any], Future[Any]]

# Work that waits for other threads. It yields each future that it cannot continue without.
Waiting = Generator[Future[Any], Any, _Value]

_QUICK_SECONDS = 0.01  # a call that ends this soon is not worth leaving its episode's place in the batch for


class TimedOut(Exception):
    """A job passed the worker's limit. Unlike TimeoutError, it cannot come from the job's own code."""

    def __init__(self, job: Future[Any]):
        self.job = job


class Worker:
    """Objects such as SQLite connections and async clients belong to one thread and one event loop.

    Python cannot stop a thread. If a job that timed out still holds it, later jobs get a new one.
    """

    def __init__(self, timeout: float):
        self.timeout = timeout
        self._jobs: queue.SimpleQueue[_Job | None] | None = None
        self._latest: Future[Any] | None = None
        self._thread_state = threading.local()
        self._awaited: asyncio.Task[Any] | None = None
        self._is_late = False

    def call(self, function: Callable[[], _Value]) -> Waiting[_Value]:
        """What `function` returns or raises on the worker's thread. Raises TimedOut past the limit."""
        job = self._submit(function)
        if not wait([job], min(_QUICK_SECONDS, self.timeout)).done:
            yield self._end_or_deadline(job)
            if self._is_late:
                raise TimedOut(job)
        return job.result()

    def resolved(self, value: Any) -> Any:
        """`value`, awaited if it is awaitable. Only a job may call this."""
        return self._thread_state.runner.run(self._await(value)) if inspect.isawaitable(value) else value

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)
        self._jobs = self._latest = None

    def _submit(self, function: Callable[[], _Value]) -> Future[_Value]:
        if is_still_running(self._latest):
            self.close()
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            # A daemon thread does not keep the program from ending if a method never returns.
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(self._serve, self._jobs), daemon=True).start()
        self._latest = Future()
        self._jobs.put((function, self._latest))
        return self._latest

    def _end_or_deadline(self, job: Future[Any]) -> Future[None]:
        settled: Future[None] = Future()
        self._is_late = False

        def settle(_: object = None) -> None:
            timer.cancel()
            with suppress(InvalidStateError):
                settled.set_result(None)

        def give_up() -> None:
            self._is_late = not job.done()
            if task := self._awaited:
                with suppress(RuntimeError):  # the loop has closed
                    task.get_loop().call_soon_threadsafe(task.cancel)
            settle()

        timer = threading.Timer(min(self.timeout, threading.TIMEOUT_MAX), give_up)
        timer.daemon = True
        timer.start()
        job.add_done_callback(settle)
        return settled

    def _serve(self, jobs: "queue.SimpleQueue[_Job | None]") -> None:
        # The runner makes its event loop on first use, so an environment with no async method has none.
        runner = self._thread_state.runner = asyncio.Runner()
        for function, future in iter(jobs.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
        runner.close()

    async def _await(self, pending: Awaitable[Any]) -> Any:
        self._awaited = asyncio.current_task()
        return await pending


def blocking(steps: Generator[Any, Any, _Value]) -> Generator[Any, Any, _Value]:
    """`steps`, with each future waited for on the spot. Whatever else it yields is passed on."""
    reply = None
    try:
        while True:
            need = steps.send(reply)
            reply = need.result() if isinstance(need, Future) else (yield need)
    except StopIteration as stop:
        return stop.value
    finally:
        steps.close()


def finished(work: Waiting[_Value]) -> _Value:
    """The value of `work`, for a caller that has nothing else to do meanwhile."""
    try:
        while True:
            next(work).result()
    except StopIteration as stop:
        return stop.value
