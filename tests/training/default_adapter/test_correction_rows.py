"""The second stage learns the reference policy's turns after the writer's own."""

import pytest

from needle.agent.chat.conversation import Call, Message
from needle.agent.local_backend import LocalBackend
from needle.training.data import read_examples
from needle.training.default_adapter.correction_rows import GROUP, correction_rows, unseen_tasks, world_rows
from needle.training.default_adapter.worlds import World
from needle.training.default_adapter.worlds.demonstrations import continuation, correction, demonstration
from needle.training.default_adapter.worlds.tasks import several_call_world

TASKS = unseen_tasks()


def turns_of(row):
    [example] = read_examples([row])
    return [message for message in example.conversation.messages if message.role == "assistant"]


def mistaken_turns(task):
    row = correction(task)
    return [turn for turn in turns_of(row) if not turn.is_target] if row else []


def reward(task, row):
    world = World()
    world.reset(**task)
    return world.get_reward(row["messages"][-1]["content"], row["messages"])


def test_a_continuation_keeps_the_models_turns_as_context_and_earns_full_reward():
    continued = 0
    for task in TASKS:
        own = mistaken_turns(task)
        if 0 < len(own) <= 3 and (row := continuation(task, own)):
            turns = turns_of(row)
            assert [turn.calls for turn in turns if not turn.is_target] == [turn.calls for turn in own]
            assert turns[-1].is_target and reward(task, row) == 1
            continued += 1
    assert continued > 150


def test_a_continuation_stops_before_a_turn_that_did_harm():
    checked = 0
    for task in TASKS:
        behaviours = task["world"]["behaviours"]
        wanted = {call.name for turn in turns_of(demonstration(task)) for call in turn.calls}
        harms = [
            Message("assistant", "", (Call(tool["name"], {}),))
            for tool in task["tools"]
            if behaviours[tool["name"]]["does"] == "change"
            and not tool["parameters"]["properties"]
            and tool["name"] not in wanted
        ]
        if harms and not task["world"]["failures"] and len(own := mistaken_turns(task)) == 1:
            assert continuation(task, harms[:1]) is None
            assert continuation(task, [*own, harms[0]]) == continuation(task, own)
            checked += 1
    assert checked > 20


def test_the_reference_policys_own_turns_need_no_continuation():
    assert not any(continuation(task, turns_of(demonstration(task, True))[:-1]) for task in TASKS)


@pytest.mark.parametrize("failures", [0, 2, 8])
def test_a_world_gives_one_step_that_begins_with_its_failed_tasks(failures):
    tasks = several_call_world(0)
    failed = tasks[len(tasks) - failures :]
    episodes = {task["id"]: {"success": task not in failed, "row": demonstration(task)} for task in tasks}
    names = [row["id"] for row in world_rows(tasks, episodes)]
    assert len(names) == (GROUP if failures else 0)
    assert names[:failures] == [task["id"] for task in failed][:GROUP]


def test_the_rows_come_from_played_episodes_which_a_repeated_call_keeps(tiny_weights, tmp_path, monkeypatch):
    tasks = several_call_world(0)[:2]
    rows = correction_rows(tasks, tiny_weights, tmp_path)
    assert all(demonstration(task, True) in rows for task in tasks)
    monkeypatch.delattr(LocalBackend, "generate")
    assert correction_rows(tasks, tiny_weights, tmp_path) == rows
