"""The rows of the second stage, which corrects the writer at the states that it reaches on its own."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from needle.agent.chat.conversation import Call, Message
from needle.training.default_adapter.worlds import World
from needle.training.default_adapter.worlds.demonstrations import continuation, demonstration
from needle.training.default_adapter.worlds.tasks import several_call_world
from needle.training.default_adapter.writer_rows import SEVERAL_CALL_WORLDS
from needle.training.evaluation.runner import evaluate
from needle.training.synthesis.rows import Row

WORLDS = 34
GROUP = 6  # rows on one catalogue, which make one step


def unseen_tasks() -> list[Row]:
    """Tasks in training worlds that the first stage has not learned."""
    return [task for n in range(WORLDS) for task in several_call_world(SEVERAL_CALL_WORLDS + n)]


def correction_rows(tasks: Sequence[Row], weights: Path, folder: Path) -> list[Row]:
    """Plays the tasks with `weights`. The episodes are kept in `folder`, so that the build resumes."""
    played = evaluate(tasks, weights, environment=World, out=folder)
    episodes = {episode["id"]: episode for episode in played.episodes}
    worlds = groupby(tasks, key=lambda task: task["tools"])
    return [row for _, world in worlds for row in world_rows(list(world), episodes)]


def world_rows(tasks: Sequence[Row], episodes: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    """The failed tasks come first. Solved ones fill the step, so that the writer does not overcorrect."""
    failed = [task for task in tasks if not episodes[task["id"]]["success"]]
    if not failed:
        return []
    rows = [row for task in failed for row in _corrected(task, episodes[task["id"]]["row"]["messages"])]
    solved = [demonstration(task, True) for task in tasks if task not in failed]
    return [*rows[: GROUP - 1], *solved, *rows[GROUP - 1 :]][:GROUP]


def _corrected(task: Row, messages: Sequence[Mapping[str, Any]]) -> Iterator[Row]:
    yield demonstration(task, True)
    turns = [_turn(message) for message in messages if message.get("tool_calls")]
    if row := continuation(task, turns):
        yield row


def _turn(message: Mapping[str, Any]) -> Message:
    functions = (call["function"] for call in message["tool_calls"])
    calls = tuple(Call(each["name"], json.loads(each["arguments"])) for each in functions)
    return Message("assistant", message.get("content") or "", calls)
