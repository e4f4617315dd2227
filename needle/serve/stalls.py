"""Drops connections whose clients keep the server waiting. uvicorn would keep them open for ever."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from needle.serve.body import MAX_BODY_SECONDS

MAX_HEADER_SECONDS = 10
MAX_UNREAD_SECONDS = 60
# Each stalled connection holds a file descriptor, of which a process often has only 1,024.
MAX_STALLED = 512
_CROWDED_SECONDS = 1.0  # enough for a client that is merely one of many to arrive at once


class _Stall(NamedTuple):
    """It is the same stall for as long as all of these stay the same."""

    connection: Any  # uvicorn's protocol
    request: Any
    unread_bytes: int
    limit: float  # seconds


class Stalls:
    def __init__(self) -> None:
        self._since: dict[_Stall, float] = {}

    def drop_overdue(self, connections: Iterable[Any], now: float) -> None:
        self._since = {stall: self._since.get(stall, now) for stall in filter(None, map(_stall, connections))}
        newest_first = sorted(self._since.items(), key=lambda entry: entry[1], reverse=True)
        for rank, (stall, since) in enumerate(newest_first):
            if now - since > (stall.limit if rank < MAX_STALLED else _CROWDED_SECONDS):
                stall.connection.transport.abort()


def drop_unfinished_requests(connections: Iterable[Any]) -> None:
    for connection in connections:
        if connection.cycle and connection.cycle.more_body:
            connection.transport.abort()


def _stall(connection: Any) -> _Stall | None:
    request = connection.cycle
    if unread := connection.transport.get_write_buffer_size():
        return _Stall(connection, request, unread, MAX_UNREAD_SECONDS)
    if request is None or request.response_complete:
        return _Stall(connection, request, 0, MAX_HEADER_SECONDS)
    if request.more_body:  # its route answers with a 408 first
        return _Stall(connection, request, 0, 2 * MAX_BODY_SECONDS)
    return None
