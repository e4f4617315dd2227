"""The recipe of the first default adapter, on a tiny model."""

import json

from tuning_support import LAMP, QUICK, adapter_tensors, lamp_rows, write_rows

import needle
from needle.training.default_adapter.first_model import LEAST_SUPPORT, MAX_RANK, package, train


def settings(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_the_runs_give_one_adapter_that_calls_and_passes_its_setting_on(tiny_weights, tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "packaged"
    public = write_rows(tmp_path / "public.jsonl", [lamp_rows()[0] | {"query": "Turn on the lamp"}])
    data = dict.fromkeys(("train", "mixed", "contrast"), lamp_rows())
    train(runs, [public], tiny_weights, data, steps=20, **QUICK)
    package(runs, out, str(write_rows(tmp_path / "rows.jsonl", lamp_rows(4))))

    assert settings(runs / "first", "adapter_config")["r"] < settings(out, "adapter_config")["r"] <= MAX_RANK
    assert {str(array.dtype) for array in adapter_tensors(out).values()} == {"float16"}
    assert settings(runs / "last", "needle")["recipe"]["replay"] == str(runs / "replay.jsonl")
    assert str(runs) not in (out / "needle.json").read_text()

    response = needle.Needle([LAMP], weights=out).complete("3 up", 60)
    assert response["function_calls"] == [{"name": "lamp", "arguments": {"on": False}}]
    run = needle.finetune(lamp_rows(4), tmp_path / "more", weights=out, steps=1, **QUICK)
    assert settings(run.folder, "needle")["least_support"] == LEAST_SUPPORT._asdict()
