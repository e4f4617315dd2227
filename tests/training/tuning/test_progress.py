"""How long a run goes on, and which weights it keeps, given scripted held-out results."""

import json

import numpy as np
import pytest
from tuning_support import QUICK, adapter_tensors, lamp_rows

import needle
from needle.training.evaluation.intervals import wilson
from needle.training.tuning import held_out
from needle.training.tuning.progress import HeldOutResult, is_worse
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.result import ScoreDropWarning

pytestmark = pytest.mark.filterwarnings("error::needle.training.tuning.result.ScoreDropWarning")


@pytest.fixture
def train(tiny_weights, tmp_path, monkeypatch):
    """Each of `counts` is the right rows of one evaluation. An epoch has one step."""

    def train(counts, name="run", rows=20, **options):
        left = iter(counts)

        def score(*_, **__):
            if (right := next(left)) is None:
                raise KeyboardInterrupt
            outcomes = [[int(row < right), 1] for row in range(rows)]
            return HeldOutResult({"exact_match": wilson(right / rows, rows, rows)}, {}, outcomes)

        monkeypatch.setattr(held_out, "score", score)
        options = QUICK | {"held_out": 0.2, "checkpoint_every": 1} | options
        return needle.finetune(lamp_rows(5), tmp_path / name, weights=tiny_weights, **options)

    return train


def is_unchanged(folder):
    return not any(tensor.any() for name, tensor in adapter_tensors(folder).items() if "lora_B" in name)


@pytest.mark.parametrize(
    ("counts", "best"),
    [
        ([4, 10, 15, 18, 19, 19, 18], 5),  # it stops after a round with no new best
        ([0, 0, 0, 0, 0], 4),  # a slow start gets a second round
        ([4, 20, 20], 2),
        ([4, 10, 20, 20, 19], 3),
        ([0, 1, 2, 3, 4, 5, 6, 7, 8], 8),  # the limit
    ],
)
def test_by_default_it_trains_while_the_score_rises(train, counts, best):
    run = train(counts)
    assert (run.metrics[-1], run.best_step) == ({"event": "end", "step": len(counts) - 1}, best)


def test_a_stated_length_is_the_whole_length(train, tmp_path):
    assert train([0, 5, 10], epochs=2).metrics[-1]["step"] == 2
    (tmp_path / "own.toml").write_text("rank = 4")
    single = [(None, {"steps": 3}), (None, {"method": "full"}), ("grpo", {}), (tmp_path / "own.toml", {})]
    assert [load_recipe(*each).rounds for each in single] == [1] * 4
    assert load_recipe(None, {"epochs": 1, "rounds": 3}).rounds == 3


def test_a_run_resumes_in_a_later_round_with_the_same_weights(train):
    whole = train([0, 5, 10, 15, 16, 16, 16], "whole")
    with pytest.raises(KeyboardInterrupt):
        train([0, 5, 10, 15, None])
    resumed = train([16, 16, 16])
    np.testing.assert_equal(adapter_tensors(resumed.folder), adapter_tensors(whole.folder))
    rates = [entry["learning_rate"] for entry in resumed.metrics if entry["event"] == "step"]
    assert rates == rates[:2] * 3
    with pytest.raises(needle.NeedleError, match=r"rounds 4 in its training\.json, not 1"):
        train([], epochs=2)


def test_the_best_weights_are_kept_and_not_the_last(train):
    run = train([18, 4, 17, 8], steps=3, evaluations=3)
    assert (run.best_step, run.after["exact_match"]["value"]) == (2, 0.85) and not is_unchanged(run.folder)


def test_weights_that_are_worse_than_the_start_are_never_saved(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train([18, 6, None], steps=2)
    assert is_unchanged(tmp_path / "run")
    with pytest.warns(ScoreDropWarning, match="from 90.0% to 40.0%.*holds the starting weights"):
        run = train([8], steps=2)
    assert run.best_step == 0 and run.after == run.before and is_unchanged(run.folder)
    assert "warning: tuning lowered" in str(needle.load_training(run.folder))


def test_a_run_that_stored_no_outcomes_scores_its_start_again(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train([18, 17, None], steps=2)
    path = tmp_path / "run/metrics.jsonl"
    events = [json.loads(line) for line in path.read_text().splitlines()]
    old = [{key: each[key] for key in each if key not in ("outcomes", "worse")} for each in events]
    path.write_text("".join(json.dumps(each) + "\n" for each in old))
    with pytest.warns(ScoreDropWarning):
        assert is_unchanged(train([2, 18], steps=2).folder)


def test_one_of_four_rows_is_noise(train):
    run = train([4, 3], rows=4, steps=1)
    assert run.best_step == 1 and "warning" not in str(run)


def test_the_paired_test_seldom_calls_noise_a_loss_and_ignores_the_unit():
    rng = np.random.default_rng(0)
    draws = [[[[int(hit), 1] for hit in rng.random(20) < 0.7] for _ in range(2)] for _ in range(400)]
    assert sum(is_worse(*pair) for pair in draws) <= 0.05 * 400
    for high, low in (1, 0), (100, 10), (0, -1), (0.002, 0.001):
        assert is_worse([[low, 1]] * 6 + [[5, 1]], [[high, 1]] * 6 + [[0, 0]])
        assert not is_worse([[high, 1]] * 6, [[low, 1]] * 6)
    assert not is_worse([[0.6, 1]] * 50, [[0.6000000000000001, 1]] * 50)
    assert not is_worse([[0, 8], [8, 8], [8, 8]], [[8, 8]] * 3)  # eight relatives are one row
