"""A scorer with chosen weights, on a tiny adapter that always calls the lamp."""

import json
import shutil

import pytest
from tuning_support import LAMP, QUICK, lamp_rows

import needle
from needle import Needle
from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.scorer import Scorer
from needle.agent.retrieval import Selector
from needle.errors import WeightsError
from needle.model.files.folder import SCORER

OFF = {"name": "lamp", "arguments": {"on": False}}
LISTING = {"name": "list_lamps", "description": "", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture(scope="module")
def writer(tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    return needle.finetune(lamp_rows(), folder, weights=tiny_weights, steps=80, **QUICK).folder


@pytest.fixture
def scored_by(writer, tmp_path):
    def copy(first_look=(), choice=(), confirm_below=0.5):
        folder = shutil.copytree(writer, tmp_path / "scored", dirs_exist_ok=True)
        weights = {"first_look": dict(first_look), "choice": dict(choice)}
        Scorer(candidates=6, weigh_below=0.8, confirm_below=confirm_below, **weights).write(folder)
        return folder

    return copy


def test_a_sure_call_is_not_weighed(scored_by):
    response = Needle([LAMP], weights=scored_by({"first": 5.0})).complete("3 up", 60)
    assert response["function_calls"] == [OFF] and "candidates" not in response
    assert response["confidence"] == pytest.approx(0.9933, abs=1e-4)


def test_another_tool_can_win_and_a_batch_agrees(scored_by):
    agent = Needle([LAMP, LISTING], weights=scored_by(choice={"read.bare": 9.0, "several_calls": -9.0}))
    options = {"max_new_tokens": 80}
    first = agent.complete("3 up", tool_choice="lamp", **options)
    assert first["function_calls"][0]["name"] == "lamp"
    agent.reset()
    [batched] = agent.complete_batch(["3 up"], **options)
    alone = agent.complete("3 up", return_signals=True, **options)
    assert alone["function_calls"] == batched["function_calls"] == [{"name": "list_lamps", "arguments": {}}]
    assert "list_lamps" in "".join(token["text"] for token in alone["tokens"])
    shown = json.loads(json.dumps(alone["candidates"]))
    assert shown[0]["calls"] == alone["function_calls"] and shown[0]["probability"] == alone["confidence"]
    assert {"first", "words"} <= {each["source"] for each in shown}


def test_one_candidate_and_sampling_take_what_the_model_wrote(scored_by):
    weights = scored_by(choice={"words.start": 9.0})
    for options in {"candidates": 1}, {"temperature": 0.01}:
        response = Needle([LAMP], weights=weights, **options).complete("3 up", 60)
        assert response["function_calls"] == [OFF] and "candidates" not in response


def test_words_can_win_and_are_streamed_as_they_end_up(scored_by):
    agent = Needle([LAMP], weights=scored_by(choice={"words.start": 9.0}))
    events = list(agent.stream("3 up", max_new_tokens=60, tokens=True))
    response = events[-1]["response"]
    assert (response["stop_reason"], response["withdrawn_calls"]) == ("answered", [OFF])
    assert "".join(event["text"] for event in events if event["event"] == "text") == response["text"] != ""


def test_a_false_comparison_is_put_right_before_the_model_acts_on_it(tiny_weights, tmp_path):
    def row(request, *reply):
        looked = Message("assistant", "", (Call("list_lamps", {}),), context_only=True), Message("tool", "9")
        return Conversation(
            (LAMP, LISTING), (Message("user", request), *looked, Message("assistant", *reply))
        )

    false, true = (
        row("off if under 2", "9, under 2.", (Call(**OFF),)),
        row("dim if under 2", "9, not under 2, so no."),
    )
    rows = [false.to_row(), true.to_row()] * 4
    folder = needle.finetune(
        rows, tmp_path, weights=tiny_weights, **QUICK | {"steps": 120, "held_out": 0}
    ).folder
    Scorer(candidates=6, weigh_below=0, confirm_below=0, first_look={}, choice={}).write(folder)

    def reply(**options):
        [(_, response)] = respond_all(
            LocalBackend(folder), Selector(), [false.before(3)], TurnOptions(60, **options)
        )
        return response["text"], response["function_calls"]

    assert reply(as_written=True) == ("9, under 2.", [OFF])
    assert reply() == ("9, not under 2, so no.", [])


def test_the_weights_own_threshold_makes_a_run_ask(scored_by):
    lit = []

    def lamp(on: bool):
        lit.append(on)

    agent = Needle([lamp], weights=scored_by(confirm_below=0.6), candidates=1)
    assert agent.run("3 up", max_steps=1, max_new_tokens=60)["text"] == "Shall I lamp with on false?"
    assert lit == []
    agent.confirm()
    assert lit == [False]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "upgrade Needle"),
        ({"choice": {"first": "x"}}, "choice"),
        ({"candidates": 0}, "candidates"),
    ],
)
def test_a_damaged_or_newer_scorer_is_named(scored_by, change, cause):
    path = scored_by() / SCORER
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(WeightsError, match=cause):
        Needle([LAMP], weights=path.parent).complete("3 up", 60)
