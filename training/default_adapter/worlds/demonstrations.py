"""The reference policy's episodes as ordinary rows, with or without a mistake for it to correct.

With `gives_reasons`, a turn first says what the results show. Otherwise a model must choose between a call
and an answer at its first token, before it has compared any number or found any id.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from random import Random
from typing import Any

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.planning import is_mentioned
from needle.agent.results import result_text
from needle.training.default_adapter.worlds.goal import Goal, Step
from needle.training.default_adapter.worlds.simulation import Simulation, ToolFailure
from needle.training.default_adapter.worlds.wording import kept, sentence
from needle.training.synthesis.rows import Row, as_row

_MOST_TRIES = 5
_MOST_OWN_TURNS = 3  # a model that is lost often repeats itself


def demonstration(task: Row, gives_reasons: bool = False) -> Row:
    return _row(task, task["id"], _played(task, gives_reasons))


def correction(task: Row, gives_reasons: bool = False) -> Row | None:
    """The episode with one harmless mistake. Only the turns after it are learned.

    It is None if the tools leave no room for such a mistake.
    """
    rng, clean = Random(task["id"]), _played(task, gives_reasons)
    turns = [message for message in clean if message.role == "assistant"]
    for _ in range(_MOST_TRIES):
        at = rng.choice([0, *range(len(turns))])
        if mistake := _mistake(rng, task, turns, at):
            with suppress(_Unusable):
                return _row(task, f"{task['id']}/corrected", _played(task, gives_reasons, at, mistake))
    return None


def continuation(task: Row, turns: Sequence[Message]) -> Row | None:
    """A model's own first turns, as far as they did no harm, and then the reference policy's, with reasons.

    Only the latter are learned. It is None if the model's harmless turns are the reference policy's.
    """
    reference = [message.calls for message in _played(task, True) if message.role == "assistant"]
    for length in range(min(len(turns), _MOST_OWN_TURNS), 0, -1):
        if [turn.calls for turn in turns[:length]] != reference[:length]:
            with suppress(_Unusable):
                return _row(task, f"{task['id']}/continued", _played(task, True, own=turns[:length]))
    return None


class _Unusable(Exception):
    """The mistake was the right call after all, or it did harm that cannot be undone."""


def _played(
    task: Row,
    gives_reasons: bool,
    mistake_at: int = -1,
    mistake: Call | None = None,
    own: Sequence[Message] = (),
) -> list[Message]:
    """The episode begins with a model's `own` turns, or has `mistake` in place of one turn."""
    goal, simulation = Goal(**task["goal"]), Simulation(task["world"])
    messages = [Message("user", task["query"])]
    for message in own:
        simulation.start_turn()
        messages.append(replace(message, context_only=True))
        messages += [Message("tool", result_text(_result(simulation, call))) for call in message.calls]
    said: set[str] = set()
    for number in count():
        simulation.start_turn()
        turn = goal.next_turn(simulation)
        reasons = _reasons(task["query"], goal.next_steps(simulation), simulation) if gives_reasons else ()
        if mistake and number == mistake_at:
            if not isinstance(turn, str) and mistake.to_dict() in turn:
                raise _Unusable
            turn, reasons = [mistake.to_dict()], ()
        if isinstance(turn, str):
            break
        calls = tuple(Call(**call) for call in turn)
        unsaid = [reason for reason in dict.fromkeys(reasons) if reason not in said]
        said.update(unsaid)
        messages.append(Message("assistant", " ".join(unsaid), calls, context_only=number <= mistake_at))
        messages += [Message("tool", result_text(_result(simulation, call))) for call in calls]
    if goal.action_problem(simulation):
        raise _Unusable
    return [*messages, Message("assistant", " ".join([*(goal.reasons if gives_reasons else ()), str(turn)]))]


def _reasons(query: str, steps: list[Step], simulation: Simulation) -> Iterator[str]:
    """The steps' own reasons, and then the ids that they take from results."""
    for step in steps:
        yield from step.get("reasons", ())
    for step in steps:
        for parameter, table in simulation.behaviours[step["name"]].get("references", {}).items():
            key = step["arguments"][parameter]
            if (name := simulation.seen_name(table, key)) not in (None, key) and not is_mentioned(key, query):
                yield sentence(f"{kept(name)} has the id {key}")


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
