"""`teach` on a tiny model, with a mock server that writes the requests."""

import json
from functools import partial

import pytest
from planning_support import Boatyard, request_server

import needle
from needle.cli import main
from needle.errors import NeedleError
from needle.training.data import read_examples
from needle.training.evaluation import evaluate
from needle.training.teaching import scoring

ROW = {"query": "B-12 has sailed", "answers": [{"name": "launch", "arguments": {"boat_id": "B-12"}}]}


@pytest.fixture
def teach(monkeypatch, tiny_weights, tmp_path, quick_compilation):
    monkeypatch.setattr(scoring, "evaluate", partial(evaluate, limit=2, max_new_tokens=4))
    brief = {"count": 10, "steps": 1, "batch_size": 1, "kl_weight": 0, "held_out": 0, "progress": False}
    with request_server() as server:
        run = partial(needle.teach, out=tmp_path / "app", environment=Boatyard, weights=tiny_weights)
        run = partial(run, **server.options, **brief)
        run.server = server
        yield run


def test_a_run_is_weights_with_rows_and_a_report_and_edited_rows_are_never_lost(teach):
    result = teach(examples=[ROW])
    rows, report = result.folder / "rows.jsonl", " ".join(str(result).split())
    assert [row.id for row in read_examples(rows)][10:] == ["example-1"]
    assert needle.load_training(result).best_step == 1 and needle.Needle(weights=result)
    assert (result.folder / "report.txt").read_text() == f"{result}\n"
    for words in (
        "with a wrong write",
        "unrelated tools",
        "flatter",
        "seemed only to read: fleet",
        "11 model-labelled",
    ):
        assert words in report
    tested = {repr(row.conversation) for row in read_examples(result.folder / "test.jsonl")}
    assert tested and tested.isdisjoint(repr(row.conversation) for row in read_examples(rows))

    asked = len(teach.server.requests)
    assert str(teach(examples=[ROW])) == str(result)
    rows.write_text(edited := "".join(rows.read_text().splitlines(keepends=True)[-2:]))
    with pytest.raises(NeedleError, match="--overwrite"):
        teach(examples=[ROW])
    with pytest.raises(NeedleError, match=r"planned with other system: .* delete its rows\.jsonl"):
        teach(examples=[ROW], system="Be brief.", overwrite=True)
    assert teach(examples=[ROW], overwrite=True).training.settings["data"]["rows"] == 2
    assert "Your rows, right" in str(teach(examples=[ROW], eval_data=[ROW | {"query": "B-12 is off"}]))
    assert rows.read_text() == edited and len(teach.server.requests) == asked


def test_a_test_file_that_is_kept_is_never_trained_on(teach, tmp_path, monkeypatch):
    monkeypatch.setattr("needle.training.teaching.api.Scoring", lambda *_: pytest.fail("planned"))
    for count in 60, 30:
        (tmp_path / "app/rows.jsonl").unlink(missing_ok=True)
        with pytest.raises(pytest.fail.Exception, match="planned"):
            teach(count=count)
    tested, trained = (
        {row.conversation.messages[0].content for row in read_examples(tmp_path / f"app/{name}.jsonl")}
        for name in ("test", "rows")
    )
    assert len(tested) > 3 and len(trained) > 20 and tested.isdisjoint(trained)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": None}, "give the folder"),
        ({"count": 3}, "count"),
        ({"epoch": 2}, "did you mean 'epochs'"),
        ({"examples": [ROW["query"]], "eval_data": [ROW]}, "in both the examples and the rows to score"),
        ({"weights": "absent"}, "neither a folder"),
        ({"eval_data": "bfcl:simple_python"}, "BFCL is test data"),
        ({"eval_data": [{"query": "Sell it", "answers": [{"name": "sell", "arguments": {}}]}]}, "sell"),
    ],
)
def test_bad_input_is_refused_before_any_work(teach, tmp_path, options, cause):
    with pytest.raises(NeedleError, match=cause):
        teach(**options)
    assert not teach.server.requests and not (tmp_path / "app").exists()


def test_the_command_refuses_a_folder_of_other_files(tmp_path, capsys):
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROW))
    assert main(["teach", "--environment", "planning_support:Boatyard", "--out", str(tmp_path)]) == 1
    assert "is not a run of teach" in capsys.readouterr().err
