"""The labels that the default scorer is fitted to."""

import pytest

from needle.agent.chat.conversation import Call, Message
from needle.agent.choosing.candidates import Candidate
from needle.training.default_adapter.application_labels import Labeller
from needle.training.environments import applications
from needle.training.environments.applications.goal import Goal
from needle.training.environments.applications.state import Replay

SEARCH = Call("search_bugs", {"query": "voiceover"})
RAISE = Call("set_severity", {"bug_id": 420, "severity": "critical"})


def labeller_after(*calls):
    [task] = [t for t in applications.tasks("training", "bug_tracker") if t["query"].startswith("voiceover")]
    goal = Goal(task)
    messages, replay = [Message("user", task["query"])], Replay(goal.application)
    for call in calls:
        messages += [Message("assistant", "", (call,)), Message("tool", replay.execute(call))]
    return Labeller(goal, goal.opening().extended(*messages))


@pytest.mark.parametrize(
    ("made", "calls", "is_right"),
    [
        ((), (SEARCH,), True),
        ((), (Call("list_bugs", {}),), True),
        ((), (Call("search_bugs", {"query": "zebra"}),), False),
        ((), (RAISE,), False),
        ((), (), False),
        ((SEARCH,), (RAISE,), True),
        ((SEARCH,), (Call("set_severity", RAISE.arguments | {"bug_id": 419}),), False),
        ((SEARCH,), (SEARCH,), False),
        ((SEARCH, RAISE), (), True),
        ((SEARCH, RAISE), (RAISE,), False),
    ],
)
def test_a_candidate_is_right_if_it_brings_the_goal_nearer(made, calls, is_right):
    assert labeller_after(*made).is_right(Candidate("", calls)) == is_right
