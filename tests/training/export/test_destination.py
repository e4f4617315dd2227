"""An export replaces nothing, and leaves nothing half-written."""

from pathlib import Path

import pytest

import needle
from needle.errors import WeightsError
from needle.model.files import loading

MODEL_FILES = {
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
}


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("spelling", ["out", ".", "link"])
def test_a_folder_with_only_system_files_counts_as_empty(tiny_weights, tmp_path, monkeypatch, spelling):
    (out := tmp_path / "out").mkdir()
    (out / ".DS_Store").write_text("view")
    (tmp_path / "link").symlink_to(out)
    monkeypatch.chdir(out if spelling == "." else tmp_path)
    needle.export(tiny_weights, spelling)
    assert names(out) == MODEL_FILES | {".DS_Store"}
    assert (tmp_path / "link").is_symlink()


@pytest.mark.parametrize("during_export", [False, True])
@pytest.mark.parametrize("file", ["model.gguf", "out", "out/config.json", "out/.env"])
def test_a_users_file_is_kept(tiny_weights, tmp_path, monkeypatch, file, during_export):
    def save():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("mine")

    if during_export:
        load = loading.load_params
        monkeypatch.setattr(loading, "load_params", lambda *args, **options: save() or load(*args, **options))
    else:
        save()
    with pytest.raises(WeightsError, match="already exists"):
        needle.export(tiny_weights, tmp_path / Path(file).parts[0])
    assert {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == {
        tmp_path / file: "mine"
    }


@pytest.mark.parametrize("last", ["config.json", "model.gguf"])
def test_an_interrupted_export_leaves_nothing(tiny_weights, tmp_path, monkeypatch, last):
    replace = Path.replace

    def interrupt(source, target):
        if target == tmp_path / last:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        needle.export(tiny_weights, tmp_path / last if last == "model.gguf" else tmp_path)
    assert names(tmp_path) == set()
