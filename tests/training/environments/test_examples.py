"""The example environments, played by their reference policies and by policies that make mistakes."""

import inspect
import json
import random
from collections import Counter

import pytest

from needle.agent.execution import Executor
from needle.agent.results import jsonable, result_text
from needle.training.environments.examples import ENVIRONMENTS, SPLITS, tasks

# For each example: the list of items in a task, the key of an item's id, and the field that is looked up.
FIELDS = {
    "helpdesk": ("tickets", "number", "company"),
    "library": ("loans", "id", "member"),
    "warehouse": ("variants", "sku", "product"),
}
pytestmark = pytest.mark.parametrize("name", ENVIRONMENTS)


def ids_of(name, task):
    items, key, _ = FIELDS[name]
    return [item[key] for item in task[items]]


def tools_of(environment):
    methods = dict(inspect.getmembers(environment, inspect.ismethod))
    return {n: m for n, m in methods.items() if not n.startswith("_") and n not in ("reset", "get_reward")}


class Play:
    def __init__(self, name, task):
        self.environment = ENVIRONMENTS[name]()
        self.environment.reset(**task)
        self.messages = [{"role": "user", "content": task["query"]}]
        self.executor = Executor(tools_of(self.environment))

    def call(self, call):
        outcome = self.executor.execute(call)
        self.messages.append({"role": "assistant", "content": "", "tool_calls": [{"function": call}]})
        self.messages.append({"role": "tool", "content": result_text(jsonable(outcome.result))})
        return outcome.status

    def finish(self, before_each_turn=lambda: None):
        """Follow the reference policy until it answers, and return its calls."""
        calls = []
        while len(calls) < 3:
            before_each_turn()
            turn = self.environment._reference_policy(self.messages)
            if isinstance(turn, str):
                return calls
            assert self.call(turn) == "ok"
            calls.append(turn)
        raise AssertionError(f"the reference policy does not answer: {calls}")


def on_item(call, task, other):
    arguments = {key: other if value == task["target"] else value for key, value in call["arguments"].items()}
    return {**call, "arguments": arguments}


def test_the_reference_policy_looks_up_acts_and_earns_the_reward(name):
    for task in tasks(name, "train") + tasks(name, "test"):
        play = Play(name, task)
        assert play.environment.get_reward() == 0.0
        assert len(play.finish()) == 2
        assert play.environment.get_reward() == 1.0 and play.environment._wrong_writes == []


def test_the_reference_policy_recovers_from_harmless_detours(name):
    rng = random.Random(0)
    for task, stranger in zip(tasks(name, "test"), tasks(name, "train"), strict=True):
        lookup, action = Play(name, task).finish()
        detours = [lookup, *Play(name, stranger).finish(), {"name": "missing"}, {"name": action["name"]}]
        play = Play(name, task)
        play.finish(lambda: [play.call(call) for call in rng.choices(detours, k=rng.randrange(3))])  # noqa: B023
        assert play.environment.get_reward() == 1.0


def test_a_wrong_item_or_a_wrong_action_is_never_made_good(name):
    rows = tasks(name, "train")
    actions = [Play(name, task).finish()[1] for task in rows]
    for task, action in zip(rows, actions, strict=True):
        wrong_item = next(item for item in ids_of(name, task) if item != task["target"])
        other, other_action = next(
            p for p in zip(rows, actions, strict=True) if p[1]["name"] != action["name"]
        )
        for mistake in on_item(action, task, wrong_item), on_item(other_action, other, task["target"]):
            play = Play(name, task)
            assert play.call(mistake) == "ok"
            assert play.finish()[-1] == action
            assert play.environment.get_reward() == 0.0 and len(play.environment._wrong_writes) == 1


def test_tasks_are_seeded_json_whose_splits_share_no_name_or_id(name):
    train, test = (tasks(name, split) for split in SPLITS)
    assert len(train) == len(test) == 100
    assert json.loads(json.dumps(train)) == tasks(name, "train")
    seen = [
        {value for t in rows for value in (*ids_of(name, t), t[FIELDS[name][2]])} for rows in (train, test)
    ]
    assert not seen[0] & seen[1]
    assert {len(ids_of(name, task)) for task in train} == {3, 4, 5, 6}
    assert not any(str(task["target"]) in task["query"] for task in train + test)
    positions = Counter(ids_of(name, task).index(task["target"]) for task in train + test)
    assert max(positions.values()) < 200 / 3


def test_an_unknown_name_or_split_lists_the_choices(name):
    with pytest.raises(ValueError, match="choose from train, test"):
        tasks(name, "dev")
    with pytest.raises(ValueError, match="choose from helpdesk, library, warehouse"):
        tasks(name.upper(), "train")
