"""A damaged file in a run folder gives an error that names it, and nothing is lost."""

import json
import shutil
from copy import deepcopy

import pytest
from eval_support import ScriptedModel, run, sums, wrong_on

from needle.errors import DataError
from needle.training.evaluation import compare, load_evaluation, merge


@pytest.fixture
def model(monkeypatch):
    model = ScriptedModel(monkeypatch)
    model.reply = wrong_on(0)
    return model


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "desktop.ini", "._run"])
def test_a_folder_with_only_a_file_managers_file_counts_as_empty(model, tmp_path, name):
    for folder in "shard", "whole":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_bytes(b"view")
    shard = run(sums(2), out=tmp_path / "shard", shard="1/1").folder
    assert merge([shard], tmp_path / "whole").summary["rows"] == 2
    assert (tmp_path / "whole" / name).read_bytes() == b"view"


def with_one_field_damaged(value):
    """Copies of a JSON value, in each of which one field is removed or has another type."""
    for key in value if isinstance(value, dict) else range(min(len(value), 1)):
        inner = with_one_field_damaged(value[key]) if isinstance(value[key], dict | list) else ()
        for wrong in (None, "x", -1, [{}], *inner):
            damaged = deepcopy(value)
            damaged[key] = wrong
            yield damaged
        damaged = deepcopy(value)
        del damaged[key]
        yield damaged


@pytest.mark.parametrize("name", ["settings.json", "records.jsonl"])
def test_damage_to_any_field_is_named_or_harmless(model, tmp_path, name):
    run(sums(1), out=tmp_path)
    (tmp_path / "summary.json").unlink()
    stored, refused = json.loads((tmp_path / name).read_text()), 0
    for damaged in with_one_field_damaged(stored):
        (tmp_path / name).write_text(json.dumps(damaged) + "\n")
        try:
            result = load_evaluation(tmp_path)
            assert "1 rows" in str(result) and len(result.records) == 1
            assert compare(tmp_path, tmp_path).summary["rows"] == 1
        except DataError as error:
            assert name in str(error)
            refused += 1
    assert refused > 40


@pytest.mark.parametrize("name", ["settings.json", "records.jsonl"])
@pytest.mark.parametrize("content", [b"[]\n", b"\xff\xfe\xfd\n", b'{"format": "needle-evaluation"}\n'])
def test_resuming_or_merging_a_damaged_run_changes_nothing(model, tmp_path, name, content):
    folder = run(sums(2), out=tmp_path / "shard", shard="1/1").folder
    (folder / name).write_bytes(content)
    before = contents(folder)
    with pytest.raises(DataError, match=f"{name}(:1)? is damaged"):
        run(sums(2), out=folder, shard="1/1")
    with pytest.raises(DataError, match=f"{name}(:1)? is damaged"):
        merge([folder], tmp_path / "whole")
    assert contents(folder) == before and not (tmp_path / "whole").exists()


def test_a_damaged_summary_is_worked_out_again(model, tmp_path):
    summary = run(sums(2), out=tmp_path).summary
    (tmp_path / "summary.json").write_text("{oops")
    assert load_evaluation(tmp_path).summary == summary == run(sums(2), out=tmp_path).summary
    assert json.loads((tmp_path / "summary.json").read_text()) == summary and len(model.asked) == 2


def test_a_damaged_episode_is_named(model, tmp_path):
    run(sums(1), out=tmp_path)
    (tmp_path / "episodes.jsonl").write_text('{"index": 0, "id": "1", "queries": [], "success": "yes"}\n')
    with pytest.raises(DataError, match=r"episodes\.jsonl:1 is damaged: 'success' cannot be 'yes'"):
        compare(tmp_path, tmp_path)


def test_a_finished_run_that_has_lost_records_keeps_its_summary(model, tmp_path):
    whole = run(sums(3), out=tmp_path)
    records = tmp_path / "records.jsonl"
    records.write_bytes(records.read_bytes()[:-40])
    damage = r"records\.jsonl is damaged: it has 2 of the run's 3 rows"
    with pytest.warns(UserWarning, match=damage):
        left = load_evaluation(tmp_path)
    assert (left.summary, str(left)) == (whole.summary, str(whole))
    for read in lambda: left.records, lambda: compare(left, left):
        with pytest.raises(DataError, match=damage):
            read()
    assert len(run(sums(3), out=tmp_path).records) == 3 and len(model.asked) == 4


def test_shards_that_share_rows_are_not_merged(model, tmp_path):
    first, second = (run(sums(4), out=tmp_path / str(i), shard=(i, 2)).folder for i in (1, 2))
    shutil.copy(first / "records.jsonl", second)
    with pytest.raises(DataError, match=r"records\.jsonl is damaged"):
        merge([first, second], tmp_path / "whole")
    assert not (tmp_path / "whole").exists()


def test_records_that_an_editor_saved_resume_without_loss(model, tmp_path):
    whole = run(sums(3), out=tmp_path).records
    records = tmp_path / "records.jsonl"
    records.write_text("\r\n\r\n".join(records.read_text().splitlines()[:2]), "utf-8-sig", newline="")
    assert run(sums(3), out=tmp_path).records == whole and len(model.asked) == 4
