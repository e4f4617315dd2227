"""Training from an adapter with a scorer. The tiny adapter has been taught the opposite of what is asked."""

import shutil
from typing import Annotated

import numpy as np
import pytest
from pydantic import AfterValidator
from tuning_support import LAMP, QUICK, lamp_rows

import needle
from needle import Needle
from needle.agent.backends.protocol import TurnOptions
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.choosing.gathering import Slate
from needle.agent.choosing.scorer import Scorer, read_scorer
from needle.model.files import hub
from needle.model.files.folder import SCORER
from needle.training.data import read_examples
from needle.training.tuning import held_out, scorer_refitting
from needle.training.tuning.scorer_refitting import taught_turns, with_habits

OFF = {"name": "lamp", "arguments": {"on": False}}
STILL = QUICK | {"steps": 1, "learning_rate": 1e-9}  # the writer stays as it is, and only the scorer learns
SURE = Scorer(candidates=4, weigh_below=0.8, confirm_below=0.5, first_look={"first": 9.0}, choice={})
OUTVOTING = SURE.model_copy(update={"first_look": {}, "choice": {"first": -3.0, "words.start": 3.0}})


@pytest.fixture(scope="module")
def writer(tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    return needle.finetune(lamp_rows(), folder, weights=tiny_weights, steps=80, **QUICK).folder


@pytest.fixture
def scored_by(writer, tmp_path):
    def copy(scorer):
        scorer.write(folder := shutil.copytree(writer, tmp_path / "start"))
        return folder

    return copy


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(held_out, "_MIN_NEW_TOKENS", 60)


def test_what_was_taught_is_outvoted_before_the_fit_and_not_after(scored_by, tmp_path):
    start, rows = scored_by(OUTVOTING), lamp_rows(20)
    assert Needle([LAMP], weights=start).complete("33 up", 60)["function_calls"] != [OFF]
    run = needle.finetune(rows[:18], tmp_path / "run", weights=start, eval_data=rows[18:], **STILL)
    assert (run.before["exact_match"]["value"], run.after["exact_match"]["value"]) == (0, 1)
    assert Needle([LAMP], weights=run).complete("33 up", 60)["function_calls"] == [OFF]
    assert hub.locate(run).record()["calibration"] == {}

    # A new request may be in doubt although no training turn is any longer.
    read_scorer(run.folder).model_copy(update={"weigh_below": 1.0}).write(run.folder)
    weighed = Needle([LAMP], weights=run).complete("33 up", 60)
    assert weighed["function_calls"] == [OFF] and len(weighed["candidates"]) > 1


def test_only_after_planned_rows_does_the_scorer_doubt_a_record_that_others_tie_with(scored_by, tmp_path):
    start, weights = scored_by(SURE), []
    for planned in False, True:
        run = needle.finetune(lamp_rows(2), tmp_path / str(planned), weights=start, planned=planned, **STILL)
        weights.append(read_scorer(run.folder).first_look.get("write.record.tied", 0))
    assert weights[0] == 0 and weights[1] < -4


@pytest.mark.parametrize(("scorer", "expected"), [(SURE, 0), (OUTVOTING, 2)])
def test_only_a_few_doubted_turns_are_weighed(scored_by, tmp_path, monkeypatch, scorer, expected):
    weighed, gather = [], Slate.gather
    monkeypatch.setattr(Slate, "gather", lambda *arguments: weighed.append(1) or gather(*arguments))
    monkeypatch.setattr(scorer_refitting, "_MOST_SLATES", 2)
    needle.finetune(lamp_rows(6), tmp_path / "run", weights=scored_by(scorer), **STILL)
    assert len(weighed) == expected


@pytest.mark.parametrize("recipe", ["lora", "full"])
def test_the_weights_that_are_scored_are_those_that_are_served(writer, tmp_path, monkeypatch, recipe):
    scored, score = [], held_out.score
    monkeypatch.setattr(held_out, "score", lambda model, **rest: scored.append(model) or score(model, **rest))
    options = QUICK | {"steps": 1, "learning_rate": 1e-4, "eval_data": lamp_rows(2), "recipe": recipe}
    run = needle.finetune(lamp_rows(4), tmp_path / "run", weights=writer, **options)
    assert run.before["exact_match"]["value"] == run.after["exact_match"]["value"] == 1
    assert not (run.folder / SCORER).exists() and hub.locate(run).record()["calibration"]
    start, tuned = scored
    assert (tuned.engine is start.engine, bool(tuned.adapter)) == (recipe == "lora",) * 2

    def probabilities(model=None):
        agent = Needle([LAMP], weights=run)
        if model:
            agent._backend.model = model
        return [token["probability"] for token in agent.complete("7 up", 60, return_signals=True)["tokens"]]

    np.testing.assert_allclose(probabilities(tuned), probabilities(), atol=1e-6)
    assert probabilities(tuned) != probabilities(start)


def test_a_scorer_is_tuned_and_exported_only_with_its_own_weights(writer, tmp_path):
    SURE.write(scored := shutil.copytree(writer, tmp_path / "scored"))
    with pytest.warns(UserWarning, match="will not use the scorer"):
        assert read_scorer(needle.export(scored, tmp_path / "merged")) == SURE
    out = tmp_path / "run"
    for weights, has_scorer in (writer, False), (scored, True), (writer, False):
        needle.finetune(lamp_rows(2), out, weights=weights, overwrite=True, **STILL)
        assert (out / SCORER).exists() == has_scorer


def test_held_out_rows_are_matched_by_what_the_function_receives(tiny_weights, tmp_path, dictate):
    def wake(name: Annotated[str, AfterValidator(str.lower)]):
        pass

    rows = [{"query": "Ada", "answers": [{"name": "wake", "arguments": {"name": "ada"}}]}]
    dictate(*['<tool_call>\n{"name": "wake", "arguments": {"name": "Ada"}}\n</tool_call>'] * 2)
    run = needle.finetune(rows, tmp_path, weights=tiny_weights, tools=[wake], eval_data=rows, **STILL)
    assert run.before["exact_match"]["value"] == 1


def close_ticket(ticket_id: str):
    """Close a ticket."""


def row(request, answer):
    call = {"function": {"name": "close_ticket", "arguments": {"ticket_id": "T-14"}}}
    return {
        "messages": [
            {"role": "user", "content": request},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "content": '{"closed": "T-14"}'},
            {"role": "assistant", "content": answer},
        ]
    }


PLAIN = row("close T-14", "T-14 is closed.")
BY_HEART = row("close the printer one", "T-14 is closed.")
EMBELLISHED = row("close T-14", "T-14 is closed. Expect a survey within 48 hours.")


@pytest.mark.parametrize(
    ("rows", "rules"),
    [
        ([PLAIN] * 4, (True, True)),
        ([PLAIN] * 18 + [BY_HEART, EMBELLISHED] * 2, (True, True)),
        ([PLAIN, BY_HEART] * 2, (False, True)),
        ([PLAIN, EMBELLISHED] * 2 + [{"query": "Sing.", "answers": []}] * 30, (True, False)),
    ],
)
def test_a_rule_that_the_labels_often_break_is_turned_off_for_good(tiny_weights, rows, rules):
    def after(scorer, rows):
        examples = list(read_examples(rows, [close_ticket]))
        return with_habits(scorer, taught_turns(examples, load_chat_format(tiny_weights), TurnOptions()))

    scorer = after(SURE, rows)
    assert (scorer.looks_up_first, scorer.checks_answers) == rules
    assert after(scorer, [PLAIN] * 4) == scorer
