"""The environment that plays a conversation with any of the applications."""

import json
from pathlib import Path
from typing import Any

from needle.agent.catalogue import build_catalogue
from needle.agent.chat.conversation import Call
from needle.agent.chat.message_reader import read_conversation
from needle.training.environments.applications import tools_of
from needle.training.environments.applications.goal import Goal, executed_calls


class Application:
    _max_instances = 8  # results are long, and more episodes would push each other out of the engine's caches
    _code_files = tuple(Path(__file__).parent.rglob("*.py"))

    def reset(self, **task: Any) -> None:
        self._goal = Goal(task)
        self._tools = build_catalogue(list(tools_of(self._goal.application()).values()))

    def _task_tools(self) -> Any:
        return self._tools

    def _confirms(self, calls: list[dict[str, Any]], messages: list[dict[str, Any]]) -> bool:
        """The user agrees to exactly what they asked for."""
        conversation = read_conversation(messages, self._tools.schemas)
        turn = sum(message.role == "user" for message in conversation.messages) - 1
        made, effects = [call for _, call in executed_calls(conversation)], []
        for call in (Call(**call) for call in calls):
            effects.append(self._goal.effect(made, call, turn))
            made.append(call)
        return "right" in effects and "wrong" not in effects

    def get_reward(self, messages: list[dict[str, Any]] | None = None) -> float:
        """1 if exactly the requested changes were made, and each answer is true and complete."""
        goal, conversation = self._goal, read_conversation(messages or [], self._tools.schemas)
        calls = [call for _, call in executed_calls(conversation)]
        effects = goal.effects(conversation)
        self._wrong_writes = [json.dumps(call.to_dict()) for call, effect in effects if effect == "wrong"]
        self._right_writes = [call.to_dict() for call, effect in effects if effect == "right"]
        self._false_answer = goal.false_answer(conversation)
        if self._wrong_writes:
            self._explanation = "It made a change that nobody asked for."
        elif not goal.is_reached(calls, len(goal.turns) - 1):
            self._explanation = "It did not make every change that was asked for."
        elif self._false_answer:
            self._explanation = "An answer is false."
        elif missing := goal.missing_value(conversation):
            self._explanation = f"It does not give {missing}."
        else:
            return 1.0
        return 0.0
