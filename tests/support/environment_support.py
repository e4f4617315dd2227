"""A small environment, and a scripted model that works in it."""

import json

from scripted_backend import ScriptedBackend, response

from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import run_routines
from needle.agent.retrieval import Selector
from needle.training.environments.environment import load_environment
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import read_tasks


class Locker:
    """The code must be looked up before the locker can be opened."""

    def reset(self, code=7, **task):
        self._code, self._is_open, self._task = code, False, task

    def read_code(self) -> int:
        """Read the locker's code."""
        return self._code

    def enter(self, code: int) -> str:
        """Enter a code."""
        if code != self._code:
            raise ValueError("wrong code")
        self._is_open = True
        return "open"

    def get_reward(self):
        return float(self._is_open)

    def _reference_policy(self, messages):
        if self._is_open:
            return "It is open."
        if any(message["content"] == str(self._code) for message in messages):
            return {"name": "enter", "arguments": {"code": self._code}}
        return [{"name": "read_code", "arguments": {}}]


def careful(conversation):
    last = conversation.messages[-1]
    if last.role == "user":
        return response({"name": "read_code", "arguments": {}})
    if last.content.isdigit():
        return response({"name": "enter", "arguments": {"code": json.loads(last.content)}})
    return response(text="Done.")


def guessing(conversation):
    if conversation.messages[-1].role == "user":
        return response({"name": "enter", "arguments": {"code": 0}})
    return response(text="I could not.")


def play_all(cls, rows, reply=careful, samples=1, **options):
    """The episodes in the order that they end."""
    backend = reply if hasattr(reply, "generate") else ScriptedBackend(reply)
    environment = load_environment(cls)
    episodes = [Episode(environment, task, n) for task in read_tasks(rows) for n in range(samples)]
    return list(
        run_routines(backend, (e.play(backend, Selector(), TurnOptions(), **options) for e in episodes))
    )


def play(cls, reply=careful, row=None, **options):
    [episode] = play_all(cls, [row or {"query": "Open it."}], reply, **options)
    return episode
