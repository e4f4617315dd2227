"""The recipe of the default model, on a tiny model."""

import json
from statistics import fmean

import pytest
from tuning_support import LAMP, QUICK, adapter_tensors, lamp_rows

import needle
from needle.agent.backends.local import LocalBackend
from needle.training.data import read_examples
from needle.training.default_adapter.build import Data, build
from needle.training.default_adapter.development_sample import development_sample
from needle.training.tuning.judge_fitting import labelled_requests

# The choices let the judge consider all four reasons.
CHOOSY_LAMP = LAMP | {"parameters": LAMP["parameters"] | {"properties": {"on": {"enum": [True, False]}}}}


def as_chat(row):
    [example] = read_examples([row | {"tools": [CHOOSY_LAMP]}])
    return example.conversation.to_row()


def rows(numbers):
    calls = [row | {"category": "call"} for row in lamp_rows(numbers.stop)[numbers.start :]]
    negated = [
        row | {"query": row["query"] + " never", "answers": [], "category": "negated"} for row in calls
    ]
    return [{"id": row["query"], "category": row["category"], **as_chat(row)} for row in calls + negated]


def writer_rows():
    """The judge sees only turns with a call, and a tiny model may write none after an unseen word."""
    calls = lamp_rows(40)
    calls += [row | {"query": row["query"] + " never"} for row in calls[:4]]
    return list(map(as_chat, calls))


def test_one_command_gives_a_writer_and_a_judge_that_score_as_it_reports(tiny_weights, tmp_path, monkeypatch):
    writer = writer_rows()
    judge = list(labelled_requests(read_examples(rows(range(40, 70)))))
    data = Data(writer, writer[:3], judge, development_sample({"lamps": rows(range(70, 76))}))
    runs, out, options = tmp_path / "runs", tmp_path / "out", {"layers": (0, 1), "steps": 80, **QUICK}
    counts = build(data, runs, out, tiny_weights, **options)

    evaluation = needle.evaluate(runs / "development.jsonl", out, progress=False)
    error = 1 - fmean(record["confidence"] for record in evaluation.records)
    assert counts == {
        "lamps": {"requests": 6, "right": 6, "declined": 0},
        "negated": {"requests": 6, "right": 6, "true_reason": 6},
        "confidence": {"calibration_error": pytest.approx(error, abs=0.005)},
    }
    assert all(record["correct"] for record in evaluation.records)
    assert {str(array.dtype) for array in adapter_tensors(out).values()} == {"float16"}
    record = (out / "needle.json").read_text()
    assert str(runs) not in record and json.loads(record)["calibration"].keys() == {"call", "respond"}

    monkeypatch.delattr(LocalBackend, "generate")  # a repeated command decodes nothing again
    assert build(data, runs, tmp_path / "again", tiny_weights, **options) == counts
