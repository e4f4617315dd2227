"""An application's state as plain values, and what some calls change in it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from needle.agent.chat.conversation import Call
from needle.agent.execution import Executor
from needle.agent.results import jsonable, result_text
from needle.training.environments.applications import tools_of

State = dict[tuple[Any, ...], Any]  # each value by its path
_REMOVED = "<removed>"
_LEAST_SHARED_WORDS = 0.6


class Replay:
    """A new instance of an application, on which calls are executed again."""

    def __init__(self, application: type, calls: Iterable[Call] = ()):
        self._instance = application()
        self._executor = Executor(tools_of(self._instance))
        for call in calls:
            self.execute(call)

    def execute(self, call: Call) -> str:
        """Returns the result as the model would read it."""
        return result_text(self._executor.execute(call.to_dict()).result)

    def state(self) -> State:
        return dict(_leaves(jsonable(vars(self._instance)), ()))


def changes(before: State, after: State) -> State:
    return {
        path: value
        for path in before | after
        if (value := after.get(path, _REMOVED)) != before.get(path, _REMOVED)
    }


def is_same(first: Any, second: Any) -> bool:
    """Texts may differ in case, and a phrase in a word or two, as "Sore eye" does from "a sore eye"."""
    if not (isinstance(first, str) and isinstance(second, str)):
        return bool(first == second)
    ours, theirs = (set(re.findall(r"\w+", text.casefold())) for text in (first, second))
    if " " not in first or any(re.search(r"\d", word) for word in ours ^ theirs):
        return first.casefold().strip(" .") == second.casefold().strip(" .")
    return len(ours & theirs) >= _LEAST_SHARED_WORDS * len(ours | theirs)


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict):
        yield path, "{}"  # so that a new key with an empty value is a change
        for key, item in value.items():
            yield from _leaves(item, (*path, key.casefold()))
    elif isinstance(value, list):
        yield path, "[]"
        for place, item in enumerate(value):
            yield from _leaves(item, (*path, place))
    else:
        yield path, value
