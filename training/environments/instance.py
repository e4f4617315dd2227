"""One episode's instance of an environment. This is the only code that calls an environment's methods."""

import copy
import inspect
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from needle.agent.catalogue import Catalogue, build_catalogue
from needle.agent.chat.conversation import Conversation
from needle.agent.decoding.response import Response, empty_response, with_calls
from needle.agent.execution import STILL_RUNNING, Executor, Outcome, is_still_running, timeout_message
from needle.agent.results import MAX_RESULT_CHARS, excerpt, jsonable
from needle.errors import DataError
from needle.training.data.turns import read_call
from needle.training.data.values import text_field
from needle.training.environments.method_tools import REQUIRED, method_tools
from needle.training.environments.rewards import finite_number, reaches
from needle.training.environments.worker import TimedOut, Waiting, Worker

TIMEOUT = 60.0  # seconds, for each method of the environment

_Value = TypeVar("_Value")
_MOST_FAULT_CHARACTERS = 1_000


class Fault(Exception):
    """The environment failed, so the episode says nothing about the model."""


class Findings(NamedTuple):
    """What `get_reward` has noted about the episode. Each is None if it has not."""

    wrong_writes: list[str] | None
    right_writes: list[Any] | None
    false_answer: str | None


class Instance:
    """Each method runs the user's code on one thread. It raises Fault if that code fails or hangs."""

    def __init__(
        self, factory: Callable[[], Any], name: str, timeout: float, max_result_chars: int = MAX_RESULT_CHARS
    ):
        self._factory, self._name, self._worker = factory, name, Worker(timeout)
        self._max_result_chars, self._was_reset = max_result_chars, False
        self._abandoned: dict[str, Future[Any]] = {}  # each tool's latest call that timed out
        self._object: Any = None
        self._catalogue = Catalogue()

    def limit_time(self, seconds: float) -> None:
        self._worker.timeout = seconds

    def make(self, required: Sequence[str] = REQUIRED) -> Waiting[Any]:
        self._object = yield from self._call(f"{self._name}()", self._factory)
        reading = partial(method_tools, self._object, self._factory, required)
        self._catalogue = yield from self._call("reading the tools", reading)
        return self._object

    def reset(self, row: dict[str, Any]) -> Waiting[str]:
        """Returns the text to add to the query."""
        # The copy keeps an episode that changes a list in its row from changing the task's other episodes.
        returned = yield from self._call("reset", lambda: self._object.reset(**copy.deepcopy(row)))
        self._was_reset = True
        try:
            return "" if returned is None else text_field({"text": returned}, "text")
        except DataError:
            raise Fault(f"reset must return a string or None, but returned {_shown(returned)}") from None

    def tools(self) -> Waiting[tuple[dict[str, Any], ...]]:
        """The schemas of the tools that the next user turn may use."""
        if supply := getattr(self._object, "_task_tools", None):
            self._catalogue = yield from self._call("_task_tools", lambda: build_catalogue(supply()))
        return self._catalogue.schemas

    def execute(self, call: dict[str, Any], rejection: str | None) -> Waiting[Outcome]:
        """A tool's exception or timeout is a result for the model, and never a fault."""
        executor = Executor(
            self._catalogue.functions, wait=self._worker.resolved, max_result_chars=self._max_result_chars
        )
        name, started = call["name"], time.perf_counter()
        if is_still_running(self._abandoned.get(name)):
            return Outcome("error", {"error": STILL_RUNNING}, 0.0)
        try:
            return (yield from self._worker.call(partial(executor.execute, call, rejection)))
        except TimedOut as late:
            self._abandoned[name] = late.job
            error = timeout_message(self._worker.timeout)
            return Outcome("error", {"error": error}, time.perf_counter() - started)

    @property
    def read_only(self) -> dict[str, bool]:
        return self._catalogue.read_only

    def confirms(self, calls: list[dict[str, Any]], conversation: Conversation) -> Waiting[bool | None]:
        """The user's answer to a question, or None if the environment does not play the user."""
        if not (answer := getattr(self._object, "_confirms", None)):
            return None
        asking = partial(answer, copy.deepcopy(calls), conversation.to_row()["messages"])
        return bool((yield from self._call("_confirms", asking)))

    def findings(self) -> Waiting[Findings]:
        def listed(name: str) -> list[Any] | None:
            writes = getattr(self._object, name, None)
            if not isinstance(writes, list | tuple | set | None):
                raise Fault(f"{name} must be a list, but is {_shown(writes)}")
            return None if writes is None else list(writes)

        def read() -> Findings:
            wrong, answer = listed("_wrong_writes"), getattr(self._object, "_false_answer", None)
            return Findings(
                wrong and [excerpt(jsonable(str(each))) for each in wrong],
                jsonable(listed("_right_writes")),
                excerpt(jsonable(str(answer))) if answer else None,
            )

        return (yield from self._call("_wrong_writes", read))

    def end_user_turn(self, stop_reason: str) -> Waiting[bool]:
        """Whether the episode is to go on to the next user turn, if there is one."""
        if notify := getattr(self._object, "_user_turn_ended", None):
            return (yield from self._call("_user_turn_ended", partial(notify, stop_reason))) is not False
        return True

    def reward(self, answer: str, conversation: Conversation) -> Waiting[tuple[float, bool, str]]:
        """The reward, whether it counts as success, and the environment's explanation if it gives one."""

        def read() -> tuple[float, bool, str]:
            method = self._object.get_reward
            offered = {"answer": answer, "messages": conversation.to_row()["messages"]}
            wanted = {name: offered[name] for name in inspect.signature(method).parameters if name in offered}
            if (reward := finite_number(returned := self._worker.resolved(method(**wanted)))) is None:
                raise Fault(f"get_reward must return a finite number, but returned {_shown(returned)}")
            success = reaches(reward, getattr(self._object, "_success_reward", 1.0))
            return reward, success, excerpt(jsonable(str(getattr(self._object, "_explanation", "") or "")))

        return (yield from self._call("get_reward", read))

    def reference_turn(self, conversation: Conversation) -> Waiting[Response]:
        messages = conversation.to_row()["messages"]
        turn = yield from self._call("_reference_policy", lambda: self._object._reference_policy(messages))
        certain = empty_response() | {"confidence": 1.0}
        if isinstance(turn, str):
            return certain | {"text": turn}
        entries = [turn] if isinstance(turn, dict) else turn
        if not isinstance(entries, list | tuple) or not entries:
            raise Fault(
                f"_reference_policy must return a call, a list of calls or an answer, not {_shown(turn)}"
            )
        try:
            calls = [read_call(entry, conversation.tools, "") for entry in entries]
        except DataError as error:
            raise Fault(f"_reference_policy: {error}") from None
        response = with_calls(certain, calls, [1.0] * len(calls), conversation.tools)
        if response["error"]:
            raise Fault(f"_reference_policy: {response['error']}")
        return response

    def close(self) -> Waiting[None]:
        """The reward is known by now, so a failure here is only a warning."""
        try:
            # No thread runs once Python is exiting, so waiting for one would hang.
            if callable(close := getattr(self._object, "close", None)) and not sys.is_finalizing():
                yield from self._call("close", close)
        except Fault as fault:
            if self._was_reset:  # otherwise it may only have missed what `reset` opens
                warnings.warn(f"the environment {self._name}: {fault}", stacklevel=1)
        finally:
            self._worker.close()
            self._object, self._catalogue = None, Catalogue()

    def _call(self, what: str, function: Callable[[], _Value]) -> Waiting[_Value]:
        def guarded() -> _Value:
            try:
                return self._worker.resolved(function())
            except (Fault, KeyboardInterrupt):
                raise
            except BaseException as error:  # sys.exit() and a cancelled task do not raise an Exception
                raise Fault(f"{what} raised {_described(error)}") from error

        try:
            return (yield from self._worker.call(guarded))
        except TimedOut:
            raise Fault(f"{what} did not return within {self._worker.timeout:g} s") from None


def _shown(value: Any) -> str:
    return excerpt(jsonable(repr(value)), 100)


def _described(error: BaseException) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if last.filename == __file__ else f" ({last.filename}:{last.lineno})"
    return excerpt(" ".join(jsonable(error).split()), _MOST_FAULT_CHARACTERS) + place
