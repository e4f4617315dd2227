"""What each release stored opens whole, and its unfinished runs resume. write_fixtures.py made the files."""

import json
from functools import partial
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

# The releases recorded no hash of the code that a run executed, so resuming one warns.
pytestmark = [
    pytest.mark.usefixtures("released"),
    pytest.mark.filterwarnings("ignore:.*(does not record|has changed)"),
]
# The first release had no judges, and neither trained nor evaluated on tasks.
since_6a182b1 = pytest.mark.parametrize("released", ["released_6a182b1"], indirect=True)

TRAINING = {"weights": "model", "recipe": "recipe.toml", "tools": "tools.py", "progress": False}
EVALUATION = {"tools": "tools.py", "episodes": True, "max_new_tokens": 64, "progress": False}
ON_TASKS = {"weights": "model", "environment": "lamps.py:Lamps", "progress": False}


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


@since_6a182b1
def test_a_judge_withdraws_the_same_calls_for_the_same_reasons():
    expected = stored("expected.json")["judged"]
    responses = needle.Needle(catalogue_from("tools.py"), weights="judged").complete_batch(expected)
    assert {bool(each["withdrawn_calls"]) for each in expected.values()} == {True, False}
    for response, before in zip(responses, expected.values(), strict=True):
        assert response["confidence"] == pytest.approx(before.pop("confidence"), abs=0.02)
        assert {key: response.get(key) for key in before} == before


def finetune(name, prefix=""):
    if name == "training":
        return needle.finetune("rows.jsonl", prefix + name, **TRAINING)
    train = partial(needle.finetune, "tasks.jsonl", prefix + name, recipe=f"{name}.toml", **ON_TASKS)
    with pytest.raises(needle.NeedleError, match="pass --max-length 4096"):  # The default has since grown.
        train()
    return train(max_length=4096)


each_training_run = pytest.mark.parametrize(
    ("released", "name"),
    [
        ("released", "training"),
        *(("released_6a182b1", name) for name in ("training", "imitate", "grpo", "dpo")),
    ],
    indirect=["released"],
)


@each_training_run
def test_a_finished_training_run_opens_and_is_not_trained_again(name):
    metrics, record = stored(f"{name}/metrics.jsonl"), stored(f"{name}/needle.json")
    adapter = Path(name, "adapter_model.safetensors").read_bytes()
    for run in needle.load_training(name), finetune(name):
        assert run.metrics == metrics and run.best_step == 4
        assert {"before": run.before, "after": run.after} == record["scores"]
        assert "4 steps" in str(run) and run.plot().axes
    assert Path(name, "adapter_model.safetensors").read_bytes() == adapter
    assert needle.Needle(catalogue_from("tools.py"), weights=run).complete("lamp 3 up")["function_calls"]


@each_training_run
def test_an_unfinished_training_run_resumes_from_its_checkpoint(name):
    earlier = stored(f"unfinished-{name}/metrics.jsonl")
    assert "unfinished" in str(needle.load_training(f"unfinished-{name}"))
    run = finetune(name, "unfinished-")
    kept = [entry for entry in earlier if entry["step"] <= 2]  # Their times show that they were not repeated.
    assert run.metrics[: len(kept)] == kept and run.metrics[-1] == {"event": "end", "step": 4}
    resumed, whole = (load_file(f"{folder}/adapter_model.safetensors") for folder in (run.folder, name))
    assert resumed.keys() == whole.keys() and all(tensor.any() for tensor in whole.values())
    for tensor in whole:
        np.testing.assert_allclose(resumed[tensor], whole[tensor], atol=1e-3)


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


@since_6a182b1
@pytest.mark.parametrize(("folder", "count"), [("task-evaluation", 8), ("unfinished-tasks", 3)])
def test_an_evaluation_on_tasks_opens_and_resumes(folder, count):
    episodes = stored(f"{folder}/task_episodes.jsonl")
    run = needle.load_evaluation(folder)
    assert len(run.episodes) == len(run.records) == count and run.summary["complete"] == (count == 8)
    for episode, before in zip(run.episodes, sorted(episodes, key=lambda each: each["index"]), strict=True):
        assert before.items() <= episode.items()
    assert run.summary["overall"]["success"]["value"] == pytest.approx(
        sum(each["success"] for each in episodes) / count, abs=1e-3
    )
    failed = next(each for each in episodes if not each["success"])
    assert failed["row"]["messages"][0]["content"] in run._repr_html_()
    with pytest.warns(UserWarning, match="does not record all the code"):
        resumed = needle.evaluate("tasks.jsonl", out=folder, max_new_tokens=64, **ON_TASKS)
    assert stored(f"{folder}/task_episodes.jsonl")[:count] == episodes
    assert resumed.summary["complete"] and len(resumed.records) == 8


@since_6a182b1
def test_an_evaluation_on_tasks_keeps_its_summary_and_can_be_compared():
    run = needle.load_evaluation("task-evaluation")
    assert stored("task-evaluation/summary.json")["overall"].items() <= run.summary["overall"].items()
    assert "50.0%" in str(run) and "50.0%" in str(needle.compare(run, run))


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
