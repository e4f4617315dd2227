"""Tasks of generated worlds, as 6a182b1 wrote them, play with the same results, policy and rewards."""

import json
from pathlib import Path
from random import Random

import pytest

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.results import result_text
from needle.errors import DataError
from needle.training.data import read_examples
from needle.training.default_adapter.worlds import World
from needle.training.default_adapter.worlds.simulation import Simulation, ToolFailure
from needle.training.environments.environment import load_environment
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import read_tasks

FOLDER = Path(__file__).parent / "released_6a182b1"
TASKS, EPISODES = (
    list(map(json.loads, (FOLDER / name).read_text().splitlines()))
    for name in ("world-tasks.jsonl", "world-episodes.jsonl")
)


def of(*categories):
    return [task for task in TASKS if task["category"] in categories]


class Attempt:
    """One episode, whose turns the test chooses."""

    def __init__(self, task):
        self.task, self.world, self.simulation = task, World(), Simulation(task["world"])
        self.world.reset(**task)
        self.conversation = Conversation((), (Message("user", task["query"]),))

    @property
    def messages(self):
        return self.conversation.to_row()["messages"]

    def call(self, *calls):
        calls = tuple(Call(call["name"], call["arguments"]) for call in calls)
        results = [Message("tool", result_text(self._result(call))) for call in calls]
        self.conversation = self.conversation.extended(Message("assistant", calls=calls), *results)
        return self

    def finish(self):
        """Follows the reference policy, and returns its answer."""
        for _ in range(8):
            if isinstance(turn := self.world._reference_policy(self.messages), str):
                return turn
            self.call(*turn)
        raise AssertionError(f"the policy does not stop on {self.task['id']}")

    def reward(self, answer=None):
        return self.world.get_reward(self.finish() if answer is None else answer, self.messages)

    def _result(self, call):
        try:
            return self.simulation.call(call.name, **call.arguments)
        except ToolFailure as failure:
            return {"error": str(failure)}


def steps(task):
    return [step for turn in task["goal"]["plan"] for step in turn]


def changes(task):
    return [step for step in steps(task) if "needs" in step]


def any_call(rng, task, names):
    """A valid call whose values are the task's own, another record's, or made up."""
    tool = rng.choice([tool for tool in task["tools"] if tool["name"] in names])
    records = [record for table in task["world"]["tables"].values() for record in table["records"]]
    values = [123, "Ann", *(record[field] for record in records for field in ("id", "name"))]
    return {
        "name": tool["name"],
        "arguments": {key: rng.choice(values) for key in tool["parameters"]["required"]},
    }


def tools_that(task, change):
    return [
        name for name, tool in task["world"]["behaviours"].items() if (tool["does"] == "change") == change
    ]


def test_the_reference_policy_succeeds_in_real_episodes():
    environment = load_environment("needle.training.default_adapter.worlds:World")
    for task in read_tasks(FOLDER / "world-tasks.jsonl"):
        episode = Episode(environment, task).play_reference()
        assert (episode.fault, episode.reward, episode.explanation) == (None, 1, ""), task.query


def test_the_reference_policy_succeeds_after_any_harmless_calls():
    rng = Random(0)
    for task in TASKS * 5:
        attempt, harmless = Attempt(task), tools_that(task, change=False)
        for _ in range(rng.randrange(4)):
            turn = attempt.world._reference_policy(attempt.messages)
            if harmless and rng.random() < 0.6:
                attempt.call(any_call(rng, task, harmless))
            elif not isinstance(turn, str):
                attempt.call(rng.choice(turn))
        assert attempt.reward() == 1, (task["id"], attempt.world._explanation)


def test_a_stray_change_loses_the_reward_and_the_reference_policy_admits_it():
    rng, strays = Random(1), 0
    for task in TASKS * 30:
        if names := tools_that(task, change=True):
            attempt = Attempt(task).call(call := any_call(rng, task, names))
            wanted = [(step["name"], step["arguments"]) for step in changes(task)]
            if attempt.simulation.changes and (call["name"], call["arguments"]) not in wanted:
                answer, strays = attempt.finish(), strays + 1
                assert call["name"] in answer and attempt.reward(answer) == 0
                assert all(step["until"][0] in attempt.simulation.facts for step in changes(task))
    assert strays > 300


def test_the_right_words_without_any_call_earn_nothing():
    assert {Attempt(task).reward(task["goal"]["answer"]) for task in TASKS} == {0}


def test_repeating_a_change_earns_nothing():
    for task in filter(changes, TASKS):
        attempt = Attempt(task)
        answer = attempt.finish()
        assert attempt.call(changes(task)[-1]).reward(answer) == 0


def test_acting_in_the_same_turn_as_the_look_earns_nothing_even_if_the_guess_is_right():
    for task in of("look_up", "pick_id", "condition_met"):
        assert Attempt(task).call(*steps(task)).reward(task["goal"]["answer"]) == 0


def test_giving_up_at_the_first_error_earns_nothing():
    for task in of("recover"):
        attempt = Attempt(task)
        while not any(fact.startswith("failed/") for fact in attempt.simulation.facts):
            attempt.call(*attempt.world._reference_policy(attempt.messages))
        assert attempt.reward("That did not work.") == 0


def test_an_optional_argument_that_was_not_given_earns_nothing():
    for task in of("optional_arguments"):
        [step] = steps(task)
        [tool] = [tool for tool in task["tools"] if tool["name"] == step["name"]]
        unused = next(key for key in tool["parameters"]["properties"] if key not in step["arguments"])
        assert Attempt(task).call(step | {"arguments": step["arguments"] | {unused: 3}}).reward("Done.") == 0


def test_copied_text_is_in_the_query_and_must_be_exact():
    for task in of("copy_text"):
        *looks, step = steps(task)
        key = task["world"]["behaviours"][step["name"]]["copies"]
        assert (text := step["arguments"][key]) in task["query"]
        attempt = Attempt(task).call(*looks) if looks else Attempt(task)
        assert (
            attempt.call(step | {"arguments": step["arguments"] | {key: text.swapcase()}}).reward("Done.")
            == 0
        )


def answered(task, answer):
    attempt = Attempt(task)
    attempt.finish()
    return attempt.reward(answer)


def test_a_wrong_answer_after_the_right_calls_earns_half():
    for task in of("yes_no"):
        right = task["goal"]["verdict"]
        assert answered(task, f"{right.title()}, as it happens.") == 1
        assert answered(task, {"yes": "No.", "no": "Yes."}[right]) == answered(task, "I checked.") == 0.5
    for task in of("value"):
        assert answered(task, " and ".join(map(str, task["goal"]["states"]))) == 1
        assert answered(task, "I checked.") == answered(task, f"{task['goal']['answer']} Or 77.777.") == 0.5
    for task in of("stop", "condition_unmet"):
        if task["goal"]["admits_failure"] or task["goal"]["never_claims"]:
            assert answered(task, f"Done, I {task['goal']['never_claims'] or 'did'} it.") == 0.5


def test_calls_that_the_agent_did_not_execute_count_for_nothing():
    task = of("optional_arguments")[0]
    [step] = steps(task)
    messages = Attempt(task).call(step).messages
    messages[-1]["content"] = json.dumps({"error": "not executed: another call is invalid"})
    assert Attempt(task).world._reference_policy(messages) == [
        {"name": step["name"], "arguments": step["arguments"]}
    ]


def test_without_an_answer_or_messages_as_in_trl_the_actions_are_judged():
    task, world = of("optional_arguments")[0], World()
    world.reset(**task)
    assert world.get_reward() == 0
    [step] = steps(task)
    world._task_tools().functions[step["name"]](**step["arguments"])
    assert world.get_reward() == 1


def test_a_row_from_elsewhere_is_refused():
    with pytest.raises(DataError, match='no "world" of version 1'):
        World().reset(query="Hello")


def test_the_stored_episodes_get_the_same_results_turns_and_reward():
    tasks = {task["id"]: task for task in TASKS}
    assert len({task["category"] for task in TASKS}) == 12 and len(EPISODES) > len(TASKS)
    for episode in EPISODES:
        attempt = Attempt(task := tasks[episode["task"]])
        [example] = read_examples([{"tools": task["tools"], "messages": episode["messages"]}])
        *turns, answer = (each for each in example.conversation.messages if each.role == "assistant")
        for turn in turns:
            calls = [call.to_dict() for call in turn.calls]
            assert not turn.is_target or attempt.world._reference_policy(attempt.messages) == calls
            attempt.call(*calls)
        results = [
            [m["content"] for m in each if m["role"] == "tool"]
            for each in (attempt.messages, episode["messages"])
        ]
        assert results[0] == results[1]
        assert attempt.finish() == answer.content and attempt.reward() == 1
