"""Verdicts, metrics and their intervals."""

import json

import numpy as np
import pytest
from eval_support import ScriptedModel, call, response, run
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, mannwhitneyu

from needle.training.evaluation import intervals
from needle.training.evaluation.scoring import score_turn

ADD, SHOUT = call("add", a=1, b=2), call("shout", text="hi")


@pytest.mark.parametrize(
    ("expected", "actual", "failure"),
    [
        ([ADD, SHOUT], response(SHOUT, ADD), None),
        ([ADD], response(call("add", b=2.0, a=1.0)), None),
        ([], response(text="No."), None),
        (None, response(SHOUT), None),
        ([ADD], response(call("add", a=True, b=2)), "wrong_argument"),
        ([call("f", x=[{"y": 0}])], response(call("f", x=[{"y": False}])), "wrong_argument"),
        ([ADD, ADD], response(ADD, call("add", a=1, b=3)), "wrong_argument"),
        ([ADD], response(call("add", a=1)), "missing_argument"),
        ([ADD], response(call("add", a=1, b=2, c=3)), "extra_argument"),
        ([ADD], response(SHOUT), "wrong_tool"),
        ([ADD], response(SHOUT, SHOUT), "wrong_tool"),
        ([ADD], response(ADD, ADD), "wrong_call_count"),
        ([], response(ADD), "should_have_declined"),
        ([], response(error_code="invalid_call", rejected_calls=[call("x")]), "should_have_declined"),
        ([ADD], response(), "should_have_called"),
        (None, response(), "should_have_called"),
        ([ADD], response(error_code="truncated"), "truncated"),
        ([], response(error_code="malformed_call"), "format_failure"),
        ([], response(error_code="context_overflow"), "not_run"),
    ],
)
def test_failure_classes(expected, actual, failure):
    verdict = score_turn(expected, actual)
    assert (verdict["correct"], verdict["failure"]) == (failure is None, failure)


def test_calls_are_paired_for_the_most_right_arguments():
    expected = [call("f", a=1, b=1, c=1), call("f", a=1, b=2, c=2)]
    actual = response(call("f", a=1, b=2, c=9), call("f", a=9, b=1), call("g", x=1))
    assert score_turn(expected, actual)["arguments"] == {"f": [3, 5, 6], "g": [0, 1, 0]}


arguments = st.dictionaries(st.sampled_from("abc"), st.sampled_from([0, 1, True, "1", None, [1]]))
calls = st.lists(st.fixed_dictionaries({"name": st.sampled_from("fg"), "arguments": arguments}), max_size=3)


@settings(derandomize=True, deadline=None)
@given(calls, calls)
def test_a_turn_is_right_exactly_when_the_calls_are_the_same(expected, actual):
    def canonical(group):
        return sorted(json.dumps(each, sort_keys=True) for each in group)

    assert score_turn(expected, response(*reversed(expected)))["correct"]
    assert score_turn(expected, response(*actual))["correct"] == (canonical(expected) == canonical(actual))


def test_the_summary_counts_overall_by_tool_and_by_category(monkeypatch):
    table = [
        ("easy", [ADD], response(ADD, confidence=0.95)),
        ("easy", [ADD], response(call("add", a=1, b=3), confidence=0.45)),
        ("easy", [SHOUT], response(ADD, confidence=0.15)),
        ("hard", [SHOUT], response(confidence=0.85)),
        ("hard", [], response(SHOUT, confidence=0.25)),
        ("hard", [], response(confidence=0.75)),
        ("hard", [], response(error_code="malformed_call")),
    ]
    ScriptedModel(monkeypatch).reply = lambda prompt: table[int(prompt.messages[0].content)][2]
    summary = run(
        {"query": str(i), "category": row[0], "answers": row[1]} for i, row in enumerate(table)
    ).summary

    def assert_figures(group, **wanted):
        for name, (value, n) in wanted.items():
            assert (group[name]["value"], group[name]["n"]) == (pytest.approx(value, abs=1e-6), n), name

    assert_figures(
        summary["overall"],
        exact_match=(2 / 7, 7),
        tool_name_accuracy=(2 / 4, 4),
        argument_precision=(3 / 7, 7),
        argument_recall=(3 / 6, 6),
        false_call_rate=(1 / 3, 3),
        missed_call_rate=(1 / 4, 4),
        format_failure_rate=(1 / 7, 7),
        auroc=(7 / 8, 6),
        calibration_error=((0.05 + 0.45 + 0.15 + 0.85 + 0.25 + 0.25) / 6, 6),
    )
    assert_figures(summary["tools"]["add"], exact_match=(0.5, 2), argument_precision=(0.5, 6))
    assert_figures(summary["tools"]["add"], false_call_rate=(0, 3))
    assert_figures(summary["tools"]["shout"], false_call_rate=(1 / 3, 3), auroc=(None, 2))
    assert_figures(summary["categories"]["easy"], exact_match=(1 / 3, 3), false_call_rate=(None, 0))
    assert summary["overall"]["failures"]["wrong_tool"]["count"] == 1
    assert {"expected": "shout", "predicted": "add", "count": 1} in summary["confusion"]
    json.dumps(summary, allow_nan=False)


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (0, 10), (3, 10), (200, 200), (141, 200)])
def test_single_turn_rows_get_wilsons_interval(hits, n):
    estimate = intervals.proportion((i < hits, 1) for i in range(n))
    reference = binomtest(hits, n).proportion_ci(method="wilson")
    assert (estimate["low"], estimate["high"]) == pytest.approx(tuple(reference), abs=1e-6)


def test_turns_that_always_agree_add_no_certainty():
    single, repeated = (intervals.proportion((size * (i < 14), size) for i in range(20)) for size in (1, 5))
    assert repeated == single | {"n": 100}


def test_a_paired_difference_gets_bonett_and_prices_interval():
    estimate = intervals.paired_gain([(1, 1)] * 9 + [(-1, 1)] * 3 + [(0, 1)] * 38)
    gained, lost = 10 / 52, 4 / 52
    reach = 1.959964 * ((gained + lost - (gained - lost) ** 2) / 52) ** 0.5
    assert estimate["value"] == 0.12
    assert (estimate["low"], estimate["high"]) == pytest.approx((6 / 52 - reach, 6 / 52 + reach), abs=1e-5)


def test_a_difference_with_other_trials_in_each_run_is_paired_and_covers_the_truth():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        chance, trials = rng.beta(0.5, 0.5, 60), rng.integers(0, 5, (2, 60))
        hits = rng.binomial(trials, [chance, 0.8 * chance])
        estimate = intervals.difference(*np.stack([hits, trials], -1))
        assert estimate["value"] == pytest.approx(np.diff(hits.sum(1) / trials.sum(1))[0], abs=1e-6)
        covered += estimate["low"] <= -0.1 <= estimate["high"]
    assert covered >= 276
    same = [(1, 1)] * 30 + [(0, 1)] * 30
    assert intervals.difference(same, same) == intervals.paired_gain([(0, 1)] * 60)
    assert intervals.difference([(0, 0)], [(1, 2)])["value"] is None


def test_auroc_counts_ties_as_halves():
    rng = np.random.default_rng(0)
    confidence, correct = rng.random(200).round(1), rng.random(200) < 0.6
    wins = mannwhitneyu(confidence[correct], confidence[~correct]).statistic
    area = intervals.auroc(confidence, correct, np.arange(200))["value"]
    assert area == pytest.approx(wins / correct.sum() / (~correct).sum(), abs=1e-6)


@pytest.mark.parametrize(("power", "area", "error"), [(1, 5 / 6, 0), (2, 7 / 8, 1 / 6)])
def test_intervals_cover_the_truth_when_a_rows_turns_are_related(power, area, error):
    """Confidence is uniform and a turn is right with probability confidence ** power."""
    rng, covered, trials = np.random.default_rng(power), np.zeros(3), 300
    for _ in range(trials):
        row = np.repeat(np.arange(80), rng.integers(1, 5, 80))
        confidence = rng.random(80)[row]
        correct = rng.random(80)[row] < confidence**power
        estimates = [
            (
                1 / (power + 1),
                intervals.proportion(zip(np.bincount(row, correct), np.bincount(row), strict=True)),
            ),
            (area, intervals.auroc(confidence, correct, row)),
            (error, intervals.calibration_error(confidence, correct, row)),
        ]
        covered += [estimate["low"] <= truth <= estimate["high"] for truth, estimate in estimates]
    assert (covered / trials > 0.92).all(), covered / trials
