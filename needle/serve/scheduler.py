"""Runs one backend in a thread of its own, and lets requests on the event loop join and leave its batch."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from needle.agent.backends.protocol import Backend, FinishedTurn, TextPiece, TurnRequest
from needle.serve.errors import ApiError, shutting_down

_log = logging.getLogger(__name__)


class Update(NamedTuple):
    choice: int  # the position of the turn among those that were submitted together
    event: TextPiece | FinishedTurn


@dataclass(eq=False)
class _Client:
    loop: asyncio.AbstractEventLoop
    inbox: asyncio.Queue[Update | ApiError] = field(default_factory=asyncio.Queue)
    gone: threading.Event = field(default_factory=threading.Event)

    def deliver(self, item: Update | ApiError) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self.inbox.put_nowait, item)

    async def updates(self, unfinished: int) -> AsyncIterator[Update]:
        while unfinished:
            if isinstance(item := await self.inbox.get(), ApiError):
                raise item
            unfinished -= isinstance(item.event, FinishedTurn)
            yield item


class _Sender(NamedTuple):
    client: _Client
    choice: int


class Scheduler:
    """Turns wait here, in the order that they came, until the backend has room and reads the next one."""

    def __init__(self, backend: Backend):
        self._backend = backend
        self._changed = threading.Condition()  # guards the three fields below
        self._waiting: dict[_Sender, TurnRequest] = {}
        self._running: set[_Sender] = set()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="needle-scheduler", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Fail every unfinished turn at once. The thread ends after its current step."""
        with self._changed:
            self._is_closed = True
            _fail([*self._waiting, *self._running], shutting_down())
            self._waiting.clear()
            self._changed.notify()

    def join(self) -> None:
        self._thread.join()

    @contextmanager
    def submit(self, turns: Sequence[TurnRequest]) -> Iterator[AsyncIterator[Update]]:
        """The updates of `turns`, until all have finished. Leaving the block cancels those that have not."""
        client = _Client(asyncio.get_running_loop())
        senders = [_Sender(client, choice) for choice in range(len(turns))]
        with self._changed:
            if self._is_closed:
                raise shutting_down()
            for sender, turn in zip(senders, turns, strict=True):
                self._waiting[sender] = replace(turn, sender=sender, cancelled=client.gone)
            self._changed.notify()
        try:
            yield client.updates(len(turns))
        finally:
            client.gone.set()
            with self._changed:
                for sender in senders:
                    self._waiting.pop(sender, None)

    def _work(self) -> None:
        while self._wait_for_a_turn():
            try:
                for event in self._backend.generate(self._turns()):
                    sender = event.request.sender
                    if isinstance(event, FinishedTurn):
                        with self._changed:
                            self._running.discard(sender)
                    sender.client.deliver(Update(sender.choice, event))
            except BaseException:  # a panic in a Rust library is not an Exception
                _log.exception("The model failed, and its batch was dropped.")
                with self._changed:
                    # If it failed before it read a turn, it would fail in the same way again at once.
                    error = ApiError(500, "the model failed; the server's log has the cause")
                    _fail(list(self._running or self._waiting), error)
                    (self._running or self._waiting).clear()

    def _wait_for_a_turn(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            return not self._is_closed

    def _turns(self) -> Iterator[TurnRequest | None]:
        """Never blocks, so that running turns go on. It ends when there is nothing to do."""
        while True:
            with self._changed:
                turn = None
                if sender := next(iter(self._waiting), None):
                    turn = self._waiting.pop(sender)
                    self._running.add(sender)
                elif not self._running:
                    return
            yield turn


def _fail(senders: Sequence[_Sender], error: ApiError) -> None:
    for client in {sender.client for sender in senders}:
        client.deliver(error)
        client.gone.set()
