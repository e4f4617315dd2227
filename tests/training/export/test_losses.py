"""Every format says what it leaves out."""

import json
import warnings

import pytest
from tiny_models import write_model

import needle
from needle.cli import main
from needle.model.files.folder import JUDGE, RECORD, SCORER

RECORDED = {
    "least_support": {"opening": 0.5, "allowed": 0.2, "required": 0.1},
    "calibration": {"call": [1, 0]},
}
PARTS = "judge", "scorer", *RECORDED


def write_weights(folder, parts):
    write_model(folder)
    record = {"version": 1, "least_support": None, "calibration": {}}
    (folder / RECORD).write_text(json.dumps(record | {k: v for k, v in RECORDED.items() if k in parts}))
    for part, name in ("judge", JUDGE), ("scorer", SCORER):
        if part in parts:
            (folder / name).write_bytes(b"An export only copies this file.")
    return folder


@pytest.mark.parametrize("out", ["merged", "model.gguf"])
@pytest.mark.parametrize("parts", [(), *((part,) for part in PARTS)])
def test_a_warning_names_only_what_the_weights_have(parts, out, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        needle.export(write_weights(folder / "weights", parts), folder / out)
    said = [str(warning.message) for warning in caught if warning.category is UserWarning]
    assert len(said) == len(parts) and tuple(part for part in PARTS if part in "".join(said)) == parts


@pytest.mark.parametrize("options", [["merged"], ["model.gguf"], ["model.gguf", "--ollama"]])
def test_the_command_says_it_in_one_line(options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(write_weights(tmp_path / "weights", PARTS)), "--out", *options]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"needle: warning: {options[0]} ") and "seldom decline" in line
    assert all(part in line for part in PARTS)
