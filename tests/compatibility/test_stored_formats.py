"""What the release stored opens whole, and its unfinished runs resume. write_fixtures.py made the files."""

import json
from pathlib import Path

import numpy as np
import pytest
from chat_server import chat_server, order_row
from safetensors.numpy import load_file

import needle
import needle.model
from needle.agent.catalogue import catalogue_from
from needle.agent.retrieval import embeddings
from needle.training.data import read_examples
from needle.training.tuning.recipe import load_recipe

pytestmark = pytest.mark.usefixtures("released")

TRAINING = {"weights": "model", "recipe": "recipe.toml", "tools": "tools.py", "progress": False}
EVALUATION = {"tools": "tools.py", "episodes": True, "max_new_tokens": 64, "progress": False}


def stored(name):
    text = Path(name).read_text("utf-8")
    return [json.loads(line) for line in text.splitlines()] if name.endswith(".jsonl") else json.loads(text)


def as_released(value):
    """Without the keys that evaluations have gained since."""
    if isinstance(value, dict):
        gained = "wrong_write_rate", "wrong_read_rate", "wrong_calls", "read_only"
        return {key: as_released(inner) for key, inner in value.items() if key not in gained}
    return list(map(as_released, value)) if isinstance(value, list) else value


def test_data_rows_are_read_as_the_release_read_them():
    examples = read_examples("rows.jsonl", catalogue_from("tools.py"))
    assert {row.id: row.conversation.to_row() for row in examples} == stored("expected.json")["rows"]


def test_a_recipe_gives_the_same_settings():
    recipe = load_recipe("recipe.toml", {}).model_dump(mode="json")
    assert stored("training/training.json")["recipe"].items() <= recipe.items()


@pytest.mark.parametrize("weights", ["model", "training"])
def test_a_model_and_an_adapter_give_the_same_logits_call_and_confidence(weights):
    expected = stored("expected.json")[weights]
    model, params, tokenizer = needle.model.load(weights, dtype="float32")
    assert isinstance(params, dict) and model.config.vocab_size == 400
    assert tokenizer.decode(tokenizer.encode("lamp up")) == "lamp up"
    np.testing.assert_allclose(model(np.array([[5, 300, 17]]))[0, -1, :16], expected["logits"], atol=1e-4)
    response = needle.Needle(catalogue_from("tools.py"), weights=weights).complete("lamp 3 up")
    assert response["function_calls"] == expected["function_calls"] != []
    assert response["confidence"] == pytest.approx(expected["confidence"], abs=0.02)  # It runs in bfloat16.


def test_a_finished_training_run_opens_and_is_not_trained_again():
    metrics, record = stored("training/metrics.jsonl"), stored("training/needle.json")
    adapter = Path("training/adapter_model.safetensors").read_bytes()
    for run in needle.load_training("training"), needle.finetune("rows.jsonl", "training", **TRAINING):
        assert run.metrics == metrics and run.best_step == 4
        assert {"before": run.before, "after": run.after} == record["scores"]
        assert "4 steps" in str(run) and run.plot().axes
    assert Path("training/adapter_model.safetensors").read_bytes() == adapter


def test_an_unfinished_training_run_resumes_from_its_checkpoint():
    earlier = stored("unfinished-training/metrics.jsonl")
    assert "unfinished" in str(needle.load_training("unfinished-training"))
    run = needle.finetune("rows.jsonl", "unfinished-training", **TRAINING)
    kept = [entry for entry in earlier if entry["step"] <= 2]  # Their times show that they were not repeated.
    assert run.metrics[: len(kept)] == kept and run.best_step == 4
    resumed, whole = (load_file(f"{name}/adapter_model.safetensors") for name in (run.folder, "training"))
    assert resumed.keys() == whole.keys()
    for name in whole:
        np.testing.assert_allclose(resumed[name], whole[name], atol=1e-3)


def test_a_finished_evaluation_opens_and_gives_the_same_summary_again():
    summary, run = stored("evaluation/summary.json"), needle.load_evaluation("evaluation")
    assert as_released(run.summary) == summary and len(run.records) == 14
    assert run.summary["overall"]["wrong_write_rate"]["n"] == 14
    assert run.episodes == stored("evaluation/episodes.jsonl")
    assert "Episode success" in str(run) and "Episode success" in run._repr_html_()
    assert needle.evaluate("rows.jsonl", "model", out="evaluation", **EVALUATION).summary == run.summary


@pytest.mark.parametrize(
    ("folder", "name"), [("unfinished-turns", "records"), ("unfinished-episodes", "episodes")]
)
def test_an_unfinished_evaluation_resumes(folder, name):
    earlier = stored(f"{folder}/{name}.jsonl")
    assert len(earlier) == 3 and not needle.load_evaluation(folder).summary["complete"]
    run, whole = (
        needle.evaluate("rows.jsonl", "model", out=folder, **EVALUATION),
        needle.load_evaluation("evaluation"),
    )
    assert as_released(stored(f"{folder}/{name}.jsonl")[:3]) == earlier and run.summary["complete"]
    assert [record["predicted"] for record in run.records] == [
        record["predicted"] for record in whole.records
    ]
    assert run.summary["episodes"] == whole.summary["episodes"]
    assert needle.compare(whole, run).summary["rows"] == 8


def test_a_tool_index_is_used_without_embedding_its_tools_again(monkeypatch):
    content, embedded = Path("tools.index").read_bytes(), []
    taxi = load_file("tools.index")["vectors"][1].astype(np.float32)

    class TaxiEncoder:
        def embed(self, texts):
            embedded.extend(texts)
            return np.tile(taxi, (len(texts), 1))

    monkeypatch.setattr(embeddings, "_encoder", lambda model: TaxiEncoder())
    tools = stored("expected.json")["indexed_tools"]
    agent = needle.Needle(tools, weights="model", max_tools=1, tool_index_path=Path("tools.index").resolve())
    assert agent.complete("a ride", 1)["shown_tools"] == ["order_taxi"]
    assert embedded == ["a ride"] and Path("tools.index").read_bytes() == content


def test_an_unfinished_synthesis_resumes():
    name = "unfinished-synthesis.jsonl"
    earlier = stored(name)
    with chat_server() as server:
        rows = needle.synth([order_row(99)], out=name, count=4, **server.options)
    assert len(earlier) == 2 and rows[:2] == earlier and len(server.requests) == 1
    assert stored(name) == rows and len(rows) == 4
