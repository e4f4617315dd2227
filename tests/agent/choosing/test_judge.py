"""A judge on a tiny model that always calls, through the agent, training, evaluation and export."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tuning_support import LAMP, QUICK, lamp_rows

import needle
from needle import Needle
from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import FinishedTurn, TurnOptions, TurnRequest
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.choosing.declines import REASONS, TURN_REASONS
from needle.agent.choosing.evidence import ARGUMENT_STATES, MEASURES, TURN_STATES
from needle.agent.choosing.judge import Head, Judge, read_judge
from needle.agent.choosing.scorer import Scorer
from needle.errors import WeightsError
from needle.model.files.config import read_config
from needle.model.files.folder import JUDGE

OFF = {"name": "lamp", "arguments": {"on": False}}
LAYERS = (0, 1)


@pytest.fixture(scope="module")
def writer(tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    return needle.finetune(lamp_rows(), folder, weights=tiny_weights, steps=80, **QUICK).folder


@pytest.fixture
def judged_by(writer, tiny_weights, tmp_path):
    """Weights whose judge gives each named reason a fixed score, and the others none to speak of."""

    def copy(**scores):
        heads = {}
        for reason in REASONS:
            states = TURN_STATES if reason in TURN_REASONS else ARGUMENT_STATES
            size = states * len(LAYERS) * read_config(tiny_weights).hidden_size + MEASURES
            heads[reason] = Head(
                np.zeros(size), np.ones(size), np.append(np.zeros(size), scores.get(reason, -30))
            )
        folder = shutil.copytree(writer, tmp_path / "judged", dirs_exist_ok=True)
        Judge(LAYERS, heads).write(folder)
        return folder

    return copy


@pytest.mark.parametrize(("scores", "reason"), [({"no_tool": 3.0}, "no_tool"), ({}, None)])
def test_the_judge_gives_the_reason_for_words_that_the_model_wrote_by_itself(
    judged_by, dictate, scores, reason
):
    weights = judged_by(**scores)
    sure = {"words.first": 9.0}
    Scorer(candidates=6, weigh_below=0.6, confirm_below=0.6, first_look=sure, choice={}).write(weights)
    dictate("Not with these tools.", f"<tool_call>\n{json.dumps(OFF)}\n</tool_call>")
    response = Needle([LAMP], weights=weights).complete("3 up", 80)
    assert (response["text"], response["function_calls"]) == ("Not with these tools.", [])
    assert response.get("decline", {}).get("reason") == reason
    assert response.get("withdrawn_calls") == ([OFF] if reason else None)


def test_a_declined_call_is_not_executed_unless_one_is_required(judged_by):
    lit = []

    def lamp(on: bool):
        lit.append(on)

    weights = judged_by(missing_value=np.log(3))
    response = Needle([lamp], weights=weights).run("3 up", max_new_tokens=60)
    assert (response["type"], response["function_calls"], lit) == ("respond", [], [])
    assert response["decline"] == {"reason": "missing_value", "tool": "lamp", "parameter": "on"}
    assert response["withdrawn_calls"] == [OFF]
    assert response["text"] == "I need a value for on. What should it be?"
    assert response["confidence"] == pytest.approx(0.75)
    Needle([lamp], weights=weights, tool_choice="required").run("3 up", max_steps=1, max_new_tokens=60)
    assert lit == [False]


def test_the_judges_doubt_lowers_the_confidence_of_a_call(writer, judged_by):
    plain = Needle([LAMP], weights=writer).complete("3 up", 60)
    doubted = Needle([LAMP], weights=judged_by(negated=-np.log(3))).complete("3 up", 60)
    assert doubted["function_calls"] == [OFF] and "decline" not in doubted
    assert doubted["confidence"] == pytest.approx(0.75 * plain["confidence"], rel=1e-3)


def test_a_decline_is_streamed_and_has_no_tokens_of_the_model(judged_by):
    options = TurnOptions(60, stream_text=True, top_logprobs=0, return_details=True, stop=(" that can",))
    request = TurnRequest(Conversation((LAMP,), (Message("user", "3 up"),)), options)
    *pieces, finished = LocalBackend(judged_by(no_tool=9)).generate([request])
    assert "".join(piece.text for piece in pieces) == finished.response["text"] == "I have no tool"
    assert finished.response["logprobs"] == []
    assert finished.response["refusal_reason"].startswith("The judge found that no tool fits the request.")


def test_the_model_writes_the_decline_if_the_answer_has_a_schema(judged_by):
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    request = TurnRequest(
        Conversation((LAMP,), (Message("user", "3 up"),)), TurnOptions(60, answer_schema=schema)
    )
    [finished] = LocalBackend(judged_by(negated=9)).generate([request])
    assert isinstance(finished, FinishedTurn) and finished.response["text"].replace(" ", "") == "{}"
    assert finished.response["decline"]["reason"] == "negated"


def test_the_states_do_not_depend_on_drafts_or_on_the_batch(writer):
    backend = LocalBackend(writer)

    def states(queries, **changes):
        options = TurnOptions(
            60, return_generation=True, adapt_request=lambda r: replace(r, state_layers=LAYERS, **changes)
        )
        requests = [TurnRequest(Conversation((LAMP,), (Message("user", q),)), options, q) for q in queries]
        generations = {e.request.sender: e.response["generation"] for e in backend.generate(requests)}
        assert all(len(each.states) == len(each.output) for each in generations.values())
        return np.array(generations["3 up"].states)

    alone, batched = states(["3 up"], drafter=None), states(["10 down", "3 up", "5 up"])
    assert np.abs(alone - batched).max() < 0.05 * np.abs(alone).max()
    assert np.abs(alone[1:] - batched[:-1]).max() > 0.2 * np.abs(alone).max()


def test_finetuning_refits_the_judge_to_the_rows(judged_by, tmp_path):
    refusals = [
        {"query": f"{n} up never", "tools": [LAMP], "answers": [], "category": "negated"} for n in range(30)
    ]
    rows, start = lamp_rows(30) + refusals, judged_by(negated=1)
    assert "decline" in Needle([LAMP], weights=start).complete("33 up", 60)
    # So low a rate leaves the writer as it is, and only the judge can learn.
    run = needle.finetune(rows, tmp_path / "run", weights=start, steps=1, **QUICK | {"learning_rate": 1e-9})
    served, declined = Needle([LAMP], weights=run).complete_batch(["33 up", "33 up never"], 60)
    assert served["function_calls"] == [OFF]
    assert declined["decline"]["reason"] == "negated"
    [record] = needle.evaluate(refusals[:1], run, progress=False, max_new_tokens=60).records
    assert record["correct"] and record["decline"]["reason"] == "negated"


def test_an_exported_folder_keeps_the_judge_and_a_gguf_file_says_that_it_does_not(judged_by, tmp_path):
    weights = judged_by(no_tool=9)
    folder = needle.export(weights, tmp_path / "merged")
    assert Needle([LAMP], weights=folder).complete("3 up", 60)["decline"]["reason"] == "no_tool"
    with pytest.warns(UserWarning, match="cannot hold the judge"):
        needle.export(weights, tmp_path / "model.gguf", precision="f32")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("version", [2.0], "upgrade Needle"),
        ("layers", [0.0, 99.0], "reads the layers"),
        ("least_acceptance", [7.0], "from 0 to 1"),
        ("negated.weights", [0.0], "negated.weights .* has shape"),
        ("no_tool.mean", None, "no tensor no_tool.mean"),
    ],
)
def test_a_damaged_judge_is_named(judged_by, tiny_weights, name, value, message):
    folder = judged_by()
    tensors = load_file(folder / JUDGE) | {name: value and np.array(value)}
    save_file({key: array for key, array in tensors.items() if array is not None}, folder / JUDGE)
    with pytest.raises(WeightsError, match=message) as raised:
        read_judge(folder, read_config(tiny_weights))
    assert JUDGE in str(raised.value)
