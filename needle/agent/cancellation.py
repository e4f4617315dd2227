"""Lets a caller stop long work, such as indexing thousands of tools, with no argument to pass down to it."""

from collections.abc import Callable
from contextvars import ContextVar

# A caller that may give up sets this, in the context of its work, to a function that then raises.
cancellation_check: ContextVar[Callable[[], None]] = ContextVar("cancellation_check", default=lambda: None)


def stop_if_cancelled() -> None:
    """Call this between the small steps of any work that grows with a client's input."""
    cancellation_check.get()()
