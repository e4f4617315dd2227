"""The labels that the default scorer is fitted to, and its build on a tiny model."""

import pytest
from tuning_support import LAMP

from needle.agent.catalogue import build_catalogue
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.candidates import Candidate
from needle.agent.choosing.features import features
from needle.agent.choosing.scorer import probabilities, read_scorer
from needle.agent.choosing.situation import Situation
from needle.model.files.folder import SCORER
from needle.training.default_adapter import scorer_turns
from needle.training.default_adapter.application_labels import Labeller
from needle.training.environments import applications
from needle.training.environments.applications.goal import Goal
from needle.training.environments.applications.state import Replay
from needle.training.tuning.scorer_fitting import LabelledSlate

SEARCH = Call("search_bugs", {"query": "voiceover"})
RAISE = Call("set_severity", {"bug_id": 420, "severity": "critical"})


def labeller_after(*calls):
    [task] = [t for t in applications.tasks("training", "bug_tracker") if t["query"].startswith("voiceover")]
    goal = Goal(task)
    tools = build_catalogue(list(applications.tools_of(goal.application()).values())).schemas
    messages, replay = [Message("user", task["query"])], Replay(goal.application)
    for call in calls:
        messages += [Message("assistant", "", (call,)), Message("tool", replay.execute(call))]
    return Labeller(goal, Conversation(tools, tuple(messages)))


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


def test_no_development_application_is_fitted_on():
    assert set(scorer_turns.APPLICATIONS) <= set(applications.names(applications.TRAINING))


def test_the_build_fits_what_it_stored_and_resumes(tiny_weights, tmp_path):
    conversation = Conversation((LAMP,), (Message("user", "up"),))
    first = Candidate("first", (Call("lamp", {"on": True}),))

    def task():
        yield from ()
        return [LabelledSlate(conversation, [first], [True])] * 20

    fitted = build({"lamps": lambda: [task()]}, tmp_path / "runs", tmp_path / "out", tiny_weights)
    assert probabilities(fitted.first_look, features([first], Situation(conversation, {})))[0] > 0.9
    assert read_scorer(tmp_path / "out" / SCORER) == fitted
    assert build({"lamps": None}, tmp_path / "runs", tmp_path / "out", tiny_weights) == fitted
