"""Run folders: resuming, sampling, sharding, comparing and reporting."""

import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from eval_support import TOOLS, ScriptedModel, call, response, run, sums, wrong_on
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent.tools import build_schema
from needle.cli import main
from needle.errors import DataError
from needle.training.data import read_examples
from needle.training.evaluation import compare, load_evaluation, merge
from needle.training.evaluation.cases import CheckedCases, case_of


@pytest.fixture
def model(monkeypatch):
    return ScriptedModel(monkeypatch)


def ids(records):
    return [record["id"] for record in records]


def test_a_multi_turn_row_is_scored_at_each_assistant_turn(model):
    messages = [
        {"role": "user", "content": "1"},
        {"role": "assistant", "tool_calls": [{"type": "function", "function": call("add", a=1, b=1)}]},
        {"role": "tool", "content": "2"},
        {"role": "assistant", "content": "It is 2."},
    ]
    result = run([{"messages": messages}, *sums(2)])
    assert [(r["id"], r["turn"], r["failure"]) for r in result.records] == [
        ("1", 1, None),
        ("1", 2, "should_have_declined"),
        ("2", 1, None),
        ("3", 1, None),
    ]
    assert sorted(len(prompt.messages) for prompt in model.asked) == [1, 1, 1, 3]
    assert "3 rows, 4 turns" in str(result)


def test_rows_with_the_same_tools_are_asked_together():
    add, shout = map(build_schema, TOOLS)
    catalogues = [[add], [add, shout], [add], [shout, add], [add, shout]]
    rows = [row | {"tools": tools} for row, tools in zip(sums(5), catalogues, strict=True)]
    checked = CheckedCases(map(case_of, read_examples(rows)), io.BytesIO(), 0, None)
    for wanted, order in ([1, 1, 1, 1, 1], [0, 2, 1, 4, 3]), ([0, 0, 1, 1, 1], [2, 4, 3]):
        asked = [(at, case.id, list(case.conversation.tools)) for at, case in checked.cases(np.bool_(wanted))]
        assert asked == [(at, str(at + 1), catalogues[at]) for at in order]


def test_a_run_resumes_in_the_precision_in_which_it_began(tiny_weights, tmp_path, monkeypatch):
    def precision(out, **options):
        run(sums(1), weights=tiny_weights, out=tmp_path / out, max_new_tokens=1, **options)
        return json.loads((tmp_path / out / "settings.json").read_text())["options"]["quantize"]

    assert precision("earlier") is None
    monkeypatch.setattr("needle.model.files.loading.usual_quantization", lambda files: "int8")
    assert [precision("earlier"), precision("new"), precision("told", quantize="none")] == [
        None,
        "int8",
        None,
    ]
    with pytest.raises(DataError, match="quantize"):
        precision("earlier", quantize="int8")


def test_a_system_prompt_serves_rows_that_have_none(model):
    first, second = sums(2)
    run([first | {"system": "own"}, second], system="shared")
    assert {prompt.messages[0].content: prompt.system for prompt in model.asked} == {
        "0": "own",
        "1": "shared",
    }


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([*sums(9), {"query": "x", "answer": []}], {"limit": 1}, "answer"),
        ([row | {"id": "same"} for row in sums(2)], {}, "'same' is already used"),
        ([], {}, "no rows"),
        (sums(2), {"shard": "0/2"}, "i from 1 to n"),
        (sums(2), {"limit": 0}, "limit must be"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(model, tmp_path, rows, options, message):
    with pytest.raises(DataError, match=message):
        run(rows, out=tmp_path / "run", **options)
    assert not model.asked and not (tmp_path / "run").exists()


KILLED_RUN = """
import os, signal, sys, pytest
from eval_support import *
model = ScriptedModel(pytest.MonkeyPatch())
model.reply = lambda c: wrong_on()(c) if len(model.asked) <= 7 else os.kill(os.getpid(), signal.SIGKILL)
run(sums(20), out=sys.argv[1])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_run_resumes_without_repeating_a_row(model, tmp_path):
    script = f"import sys; sys.path.append({str(Path(__file__).parents[2] / 'support')!r}){KILLED_RUN}"
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert "7 rows, 7 turns (unfinished" in str(load_evaluation(tmp_path))
    resumed = run(sums(20), out=tmp_path)
    assert len(model.asked) == 13
    assert ids(resumed.records) == [str(number) for number in range(1, 21)]


@settings(derandomize=True, deadline=None, max_examples=10)
@given(share=st.floats(0, 1))
def test_records_cut_at_any_byte_resume_to_the_same_run(tmp_path_factory, share):
    folder = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        model = ScriptedModel(patch)
        model.reply = lambda prompt: wrong_on(2, 5)(prompt) | {"text": "提醒\u2028\ud83d"}
        whole = run(sums(8), out=folder)
        records, content = whole.records, (folder / "records.jsonl").read_bytes()
        kept = content[: round(share * len(content))]
        (folder / "records.jsonl").write_bytes(kept)
        resumed = run(sums(8), out=folder)
    assert (resumed.records, resumed.summary) == (records, whole.summary)
    assert len(model.asked) == 16 - kept.count(b"\n")


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (4, {}, "other data"),
        (3, {"system": "Be brief."}, "other data"),
        (3, {"weights": "tuned"}, "other weights"),
        (3, {"constrained": False}, r"other settings \(constrained True, not False\)"),
    ],
)
def test_a_run_resumes_only_as_it_began(model, tmp_path, count, options, message):
    before = run(sums(3), out=tmp_path).records
    with pytest.raises(DataError, match=message):
        run(sums(count), out=tmp_path, **options)
    assert load_evaluation(tmp_path).records == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "mine", "not an evaluation run"),
        ("settings.json", '{"theme": "dark"}', "not an evaluation run"),
        ("settings.json", '{"format": "needle-evaluation", "version": 3}', "upgrade Needle"),
    ],
)
def test_other_folders_are_left_alone(model, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        run(sums(1), out=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


def test_a_second_writer_is_refused(model, tmp_path):
    model.reply = lambda _: run(sums(1), out=tmp_path)
    with pytest.raises(DataError, match="another process is writing"):
        run(sums(1), out=tmp_path)


def test_a_damaged_record_is_named(model, tmp_path):
    run(sums(2), out=tmp_path)
    with (tmp_path / "records.jsonl").open("a") as records:
        records.write("{oops\n")
    with pytest.raises(DataError, match=r"records\.jsonl:3 is damaged"):
        run(sums(2), out=tmp_path)


def test_samples_are_seeded_and_nested(model):
    small, large, other = (
        set(ids(run(sums(50), limit=n, seed=s).records)) for n, s in [(5, 0), (20, 0), (5, 1)]
    )
    assert (len(small), len(large)) == (5, 20)
    assert small < large and small != other and small != set("12345")


@pytest.mark.parametrize("limit", [2, 10])
def test_merged_shards_equal_the_whole_run(model, tmp_path, limit):
    model.reply = wrong_on(1, 4, 6, 9)
    shards = [run(sums(12), out=tmp_path / str(i), shard=f"{i}/3", limit=limit).folder for i in (3, 1, 2)]
    assert len(model.asked) == limit
    merged, whole = merge(shards, tmp_path / "merged"), run(sums(12), limit=limit)
    assert (merged.records, merged.summary, merged.settings) == (whole.records, whole.summary, whole.settings)
    assert merge(shards, tmp_path / "merged").summary == whole.summary


def test_merge_needs_every_shard_of_one_run_finished(model, tmp_path):
    first, second = (run(sums(6), out=tmp_path / str(i), shard=(i, 2)).folder for i in (1, 2))
    tuned = run(sums(6), out=tmp_path / "tuned", shard="2/2", weights="tuned").folder
    (second / "records.jsonl").write_text("")
    (second / "summary.json").unlink()
    for folders, message in [
        ([first], "2/2 is missing"),
        ([first, first], "1/2 is given twice"),
        ([first, tuned], "other weights"),
        ([first, second], "unfinished"),
    ]:
        with pytest.raises(DataError, match=message):
            merge(folders, tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


def test_compare_pairs_rows_and_lists_the_changes(model):
    model.reply = wrong_on(0, 1, 2, 3)
    before = run(sums(20))
    model.reply = wrong_on(3, 7)
    comparison = compare(before, run(sums(20), system="Add carefully."))
    assert (ids(comparison.fixed), ids(comparison.broken)) == (["1", "2", "3"], ["8"])
    difference = comparison.summary["overall"]["difference"]
    assert difference["low"] < 0 < difference["value"] == 0.1 < difference["high"]
    assert "+10.0%" in str(comparison)
    sampled = compare(before, run(sums(20), limit=5)).summary
    assert (sampled["rows"], sampled["unpaired"]) == (5, {"A": 15, "B": 0})


def test_compare_pairs_any_number_of_runs_with_the_first(model):
    rows, runs = [row | {"category": "sums"} for row in sums(10)], {}
    for name, wrong, count in ("base", (0, 1, 9), 10), ("short", (), 8), ("worse", (0, 1, 2, 3), 10):
        model.reply = wrong_on(*wrong)
        runs[name] = run(rows[:count])
    comparison = compare(runs)
    table = pandas.DataFrame(comparison.table).query("metric == 'exact_match' and category == 'overall'")
    assert table.run.tolist() == list(runs) and table.value.tolist() == [0.75, 1, 0.5]
    assert table.difference.tolist()[1:] == [0.25, -0.25] and table.n.tolist() == [8] * 3
    assert [(change["run"], change["id"]) for change in comparison.broken] == [("worse", "3"), ("worse", "4")]
    assert "worse - base" in str(comparison) and "Fixed: 2 in short, 0 in worse" in str(comparison)
    pair = compare(a=runs["base"], b=runs["short"]).summary["overall"]["difference"]
    assert (pair["low"], pair["high"]) == tuple(table.iloc[1][["difference_low", "difference_high"]])
    for wrong in [], {}, 3:
        with pytest.raises(DataError, match="compare takes"):
            compare(wrong)


def test_pandas_groups_every_line_of_a_comparison(model):
    rows = [row | {"category": name} for row, name in zip(sums(3), ["overall", "b", "b"], strict=True)]
    table = pandas.DataFrame(compare(run(rows)).table).query("metric == 'exact_match'")
    assert table.groupby("category").n.sum().to_dict() == {"overall": 3, "b": 2, "category overall": 1}


def test_repeats_are_pooled_and_add_no_certainty_where_they_agree(model, tmp_path):
    model.reply = wrong_on(0, 1, 2)
    once = run(sums(10), episodes=True)
    model.requests.clear()
    often = run(sums(10), samples=3, episodes=True, out=tmp_path)
    assert len({request.options.seed for request in model.requests}) == 3
    assert often.summary["overall"]["exact_match"] == once.summary["overall"]["exact_match"] | {"n": 30}
    assert (often.summary["rows"], len(often.episodes), often.settings["version"]) == (10, 30, 2)
    assert [(r["id"], r["sample"]) for r in often.records[2:4]] == [("1", 2), ("2", 0)]
    records = tmp_path / "records.jsonl"
    records.write_text("".join(records.read_text().splitlines(keepends=True)[:14]))
    model.requests.clear()
    assert run(sums(10), samples=3, episodes=True, out=tmp_path).summary == often.summary
    assert len(model.requests) == 16
    assert compare(once, often).table == compare(once, once).table == compare([once, often], once).table
    model.reply = wrong_on(0)
    pooled = compare(once, [once, run(sums(10))])
    assert pooled.summary["overall"]["b"]["value"] == 0.8 and "2 (0% to 50%, was wrong_argument" in str(
        pooled
    )
    assert "80.0%" in str(compare([once, run(sums(10))]))


def test_the_seed_of_sampling_leaves_the_rows_alone(model, tmp_path):
    options = {"limit": 5, "seed": 3, "temperature": 1}
    first, second = (
        run(sums(50), out=tmp_path, **options),
        run(sums(50), sampling_seed=np.int64(4), **options),
    )
    assert ids(first.records) == ids(second.records)
    assert [request.options.seed for request in model.requests] == [3] * 5 + [4] * 5
    with pytest.raises(DataError, match=r"other settings \(sampling_seed"):
        run(sums(50), out=tmp_path, sampling_seed=4, **options)


def test_compare_refuses_different_data(model):
    with pytest.raises(DataError, match="different data"):
        compare(run(sums(4)), run(sums(4)[::-1]))
    with pytest.raises(DataError, match="no row id in common"):
        compare(run(sums(1)), run([sums(1)[0] | {"id": "other"}]))


def test_the_report_stands_alone_and_keeps_text_as_text(model):
    markup = "<script>alert(1)</script>{{ 7*7 }}"
    model.reply = lambda _: response(call(markup, text=markup))
    result = run([{"id": markup, "category": markup, "query": markup, "answers": [call("add", a=1, b=2)]}])
    page = (result.folder / "report.html").read_text("utf-8")
    assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7*7 }}" in page
    assert '<article class="wrong_tool">' in page and "add(a=1, b=2)" in page and "<svg" in page
    assert not any(part in page for part in ("<script", "src=", "href=", "url("))
    assert result._repr_html_().count("<") == 2


def test_the_report_stays_small_with_many_tools_and_failures(model, tmp_path):
    rows = [
        {"query": "go", "tools": [{"name": f"t{i}", "parameters": {}}], "answers": [call(f"t{i}")]}
        for i in range(400)
    ]
    model.reply = lambda _: response()
    page = (run(rows, out=tmp_path).folder / "report.html").read_text("utf-8")
    assert "16 most confused of 400 tools" in page
    assert page.count("<article") == 150 and "Should have called 400" in page


def test_the_commands(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, sums(6))))
    Path("tools.py").write_text("def add(a: int, b: int): return a + b")

    def needle(line):
        assert main(line.split()) == 0
        return capsys.readouterr()

    assert "6/6" in needle("eval rows.jsonl --tools tools.py --out a").err
    model.reply = wrong_on(4)
    for number in (1, 2):
        assert (
            "report.html"
            in needle(f"eval rows.jsonl --tools tools.py --shard {number}/2 --out b{number}").out
        )
    assert json.loads(needle("merge b1 b2 --out b --json").out)["rows"] == 6
    assert ids(json.loads(needle("compare a b --json").out)["broken"]) == ["5"]
    assert json.loads(needle("compare a b b1,b2 --json").out)["table"][2]["difference"] == -0.166667
    assert main(["compare", "a", "nowhere"]) == 1
    assert "not an evaluation run" in capsys.readouterr().err
