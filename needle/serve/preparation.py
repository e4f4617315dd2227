"""Runs the work that comes before a request's turn, such as indexing its tools, off the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from needle.agent.cancellation import cancellation_check
from needle.serve.errors import shutting_down

_Value = TypeVar("_Value")


class Preparer:
    """There is a thread for every place, so that a request with much to prepare holds up no other."""

    def __init__(self, places: int):
        self._threads = ThreadPoolExecutor(places, "needle-preparer")
        self._closed = threading.Event()

    async def run(self, work: Callable[[], _Value]) -> _Value:
        """If the caller is cancelled or the server closes, `work` ends at its next `stop_if_cancelled`."""
        abandoned = threading.Event()

        def check() -> None:
            if abandoned.is_set() or self._closed.is_set():
                raise shutting_down()  # only a client that is still here reads it

        check()
        context = contextvars.copy_context()
        context.run(cancellation_check.set, check)
        try:
            return await asyncio.wrap_future(self._threads.submit(context.run, work))
        finally:
            abandoned.set()

    def close(self) -> None:
        self._closed.set()

    def join(self) -> None:
        self._threads.shutdown()
