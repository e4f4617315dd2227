"""The reference policy's episodes as ordinary rows, with or without a mistake for it to correct."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from random import Random
from typing import Any

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.results import result_text
from needle.training.default_adapter.worlds.goal import Goal
from needle.training.default_adapter.worlds.simulation import Simulation, ToolFailure
from needle.training.synthesis.rows import Row, as_row

_MOST_TRIES = 5


def demonstration(task: Row) -> Row:
    return _row(task, task["id"], _played(task))


def correction(task: Row) -> Row | None:
    """The episode with one harmless mistake. Only the turns after it are learned.

    It is None if the tools leave no room for such a mistake.
    """
    rng, clean = Random(task["id"]), _played(task)
    turns = [message for message in clean if message.role == "assistant"]
    for _ in range(_MOST_TRIES):
        at = rng.choice([0, *range(len(turns))])
        if mistake := _mistake(rng, task, turns, at):
            with suppress(_Unusable):
                return _row(task, f"{task['id']}/corrected", _played(task, at, mistake))
    return None


class _Unusable(Exception):
    """The mistake was the right call after all, or it did harm that cannot be undone."""


def _played(task: Row, mistake_at: int = -1, mistake: Call | None = None) -> list[Message]:
    goal, simulation = Goal(**task["goal"]), Simulation(task["world"])
    messages = [Message("user", task["query"])]
    for number in count():
        simulation.start_turn()
        turn = goal.next_turn(simulation)
        if mistake and number == mistake_at:
            if not isinstance(turn, str) and mistake.to_dict() in turn:
                raise _Unusable
            turn = [mistake.to_dict()]
        if isinstance(turn, str):
            break
        calls = tuple(Call(**call) for call in turn)
        messages.append(Message("assistant", calls=calls, context_only=number <= mistake_at))
        messages += [Message("tool", result_text(_result(simulation, call))) for call in calls]
    if goal.action_problem(simulation):
        raise _Unusable
    return [*messages, Message("assistant", str(turn))]


def _result(simulation: Simulation, call: Call) -> Any:
    try:
        return simulation.call(call.name, **call.arguments)
    except ToolFailure as failure:
        return {"error": str(failure)}


def _mistake(rng: Random, task: Row, turns: list[Message], at: int) -> Call | None:
    """A call with a guessed id, a search for the wrong words, or a look that is not needed."""
    behaviours, tools = task["world"]["behaviours"], {tool["name"]: tool for tool in task["tools"]}
    names = [record["name"] for record in task["world"]["tables"]["items"]["records"]]
    named = [name for name in names if name.lower() in task["query"].lower()]
    mistakes = []
    for call in (call for turn in turns[at:] for call in turn.calls):
        behaviour = behaviours[call.name]
        for key in behaviour.get("references", ()):
            is_number = isinstance(call.arguments[key], int)
            guess = (
                rng.choice((1, 123, 12345, 1001))
                if is_number
                else rng.choice(["1", "12345", "id_1", *named * 3])
            )
            mistakes += [replace(call, arguments=call.arguments | {key: guess})] * 3
        if key := behaviour.get("searches"):
            noun = task["world"]["tables"][behaviour["table"]]["noun"]
            mistakes.append(replace(call, arguments={key: f"the {noun} {call.arguments[key]}"}))
    mistakes += [
        call for turn in turns[:at] for call in turn.calls if behaviours[call.name]["does"] != "change"
    ]
    for name, behaviour in behaviours.items():
        if behaviour["does"] != "change" and not tools[name]["parameters"]["required"]:
            mistakes.append(Call(name, {}))
    return rng.choice(mistakes) if mistakes else None


def _row(task: Row, name: str, messages: list[Message]) -> Row:
    return as_row(
        name, task["category"], Conversation(tuple(task["tools"]), tuple(messages), task.get("system"))
    )
