"""Requests to the worlds' forms, each paired with one that must be declined."""

from collections.abc import Sequence

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.training.default_adapter.public.declines import Context
from needle.training.default_adapter.public.labelled import TRAINING, Labelled
from needle.training.default_adapter.public.sets import Size, as_rows, paired
from needle.training.synthesis.rows import Row


def world_pairs(tasks: Sequence[Row]) -> list[Row]:
    """They give declines the same style of tools as the worlds' calls, so the style says nothing."""
    items = [first_turn(task) for task in tasks if task["category"] == "optional_arguments"]
    return as_rows("pair", paired(Context(items, (), TRAINING), Size(len(items), len(items) // 4)))


def first_turn(task: Row) -> Labelled:
    calls = tuple(Call(step["name"], step["arguments"]) for step in task["goal"]["plan"][0])
    messages = Message("user", task["query"]), Message("assistant", calls=calls)
    requirable = tuple(task["world"]["behaviours"][calls[0].name].get("requirable", ()))
    return Labelled(Conversation(tuple(task["tools"]), messages, task.get("system")), requirable=requirable)
