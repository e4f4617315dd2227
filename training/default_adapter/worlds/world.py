"""The environment that plays a generated task."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from needle.agent.catalogue import Catalogue, build_catalogue
from needle.errors import DataError
from needle.training.default_adapter.worlds.goal import Goal
from needle.training.default_adapter.worlds.simulation import Simulation, ToolFailure

VERSION = 1  # of the rows' "world" and "goal"
WRONG_ANSWER_REWARD = 0.5

# The agent itself gives these results, for calls that never reach a tool.
_NOT_EXECUTED = tuple(f'{{"error": "{cause}:' for cause in ("not executed", "unknown tool"))


class World:
    """Its tools, state and goal all come from the task's row."""

    def reset(self, **task: Any) -> None:
        if not isinstance(task.get("world"), dict) or task["world"].get("version") != VERSION:
            raise DataError(f'the task has no "world" of version {VERSION}')
        self._task, self._goal = task, Goal(**task["goal"])
        self._simulation = Simulation(task["world"])

    def get_reward(
        self, answer: str | None = None, messages: Sequence[dict[str, Any]] | None = None
    ) -> float:
        """1 for the right actions and answer, 0.5 if only the answer is wrong, and otherwise 0."""
        # Only the messages show which calls were written in the same turn.
        simulation = self._replayed(messages) if messages else self._simulation
        self._explanation = self._goal.action_problem(simulation)
        if self._explanation:
            return 0.0
        if answer is not None:
            self._explanation = self._goal.answer_problem(answer, self._task["query"], simulation)
        return WRONG_ANSWER_REWARD if self._explanation else 1.0

    def _task_tools(self) -> Catalogue:
        schemas = build_catalogue(self._task["tools"]).schemas
        return Catalogue(
            schemas, {tool["name"]: partial(self._simulation.call, tool["name"]) for tool in schemas}
        )

    def _reference_policy(self, messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]] | str:
        """It reads only the messages, so it can correct any point of an episode, even after the episode."""
        return self._goal.next_turn(self._replayed(messages))

    def _replayed(self, messages: Sequence[dict[str, Any]]) -> Simulation:
        simulation = Simulation(self._task["world"])
        unanswered: list[dict[str, Any]] = []
        for message in messages:
            if message["role"] == "assistant":
                unanswered = [call["function"] for call in message.get("tool_calls") or ()]
                simulation.start_turn()
            elif message["role"] == "tool":
                call = unanswered.pop(0)
                if not message["content"].startswith(_NOT_EXECUTED):
                    with suppress(ToolFailure):
                        simulation.call(call["name"], **json.loads(call["arguments"]))
        return simulation
