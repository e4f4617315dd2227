"""Computes the summary from a stream of records, keeping only a few bytes for each turn."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from needle.training.evaluation import intervals
from needle.training.evaluation.harm import WRONG_READ, WRONG_WRITE, turns_with_harm
from needle.training.evaluation.intervals import Ratio
from needle.training.evaluation.scoring import FAILURES, call_names, predicted_calls

RATES = (
    "exact_match",
    "tool_name_accuracy",
    "argument_precision",
    "argument_recall",
    "false_call_rate",
    "missed_call_rate",
    "format_failure_rate",
    "invalid_call_rate",
)
_HARM_RATES = ("wrong_write_rate", "wrong_read_rate")
METRICS = (*RATES, *_HARM_RATES, "auroc", "calibration_error")
EPISODE_METRICS = ("success", "right_results", "stopped")

TurnRecord = dict[str, Any]


class _Tally:
    """Accumulates the metrics of one group, which is the whole run, a category or the tool `tool`."""

    def __init__(self, tool: str | None = None) -> None:
        self.tool = tool
        self.ratios: dict[str, Ratio] = defaultdict(Ratio)
        self.confidences, self.verdicts, self.rows = array("d"), array("b"), array("I")

    def add(self, index: int, turns: list[TurnRecord]) -> None:
        totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        for turn in turns:
            for name, hits, trials in self._observations(turn):
                totals[name][0] += hits
                totals[name][1] += trials
            if self._covers(turn) and _has_confidence(turn):
                self.confidences.append(turn["response"]["confidence"])
                self.verdicts.append(turn["correct"])
                self.rows.append(index)
        for name, (hits, trials) in totals.items():
            self.ratios[name].add(hits, trials)

    def _covers(self, turn: TurnRecord) -> bool:
        return self.tool is None or self.tool in call_names(turn["expected"])

    def _observations(self, turn: TurnRecord) -> Iterator[tuple[str, int, int]]:
        expected, failure = turn["expected"], turn["failure"]
        called = call_names(predicted_calls(turn["response"]))
        for name, (right, given, wanted) in turn["arguments"].items():
            if self.tool in (None, name):
                yield "argument_precision", right, given
                yield "argument_recall", right, wanted
        if expected == []:
            yield "false_call_rate", any(self.tool in (None, name) for name in called), 1
        if not self._covers(turn):
            return
        yield "exact_match", turn["correct"], 1
        yield "wrong_write_rate", turn["harm"] == WRONG_WRITE, 1
        yield "wrong_read_rate", turn["harm"] == WRONG_READ, 1
        yield "format_failure_rate", failure in ("truncated", "format_failure"), 1
        yield "invalid_call_rate", turn["response"]["error_code"] == "invalid_call", 1
        if expected != []:
            yield "missed_call_rate", failure in ("should_have_called", "tool_not_shown") and not called, 1
        if expected:
            yield "tool_name_accuracy", called == call_names(expected), 1
        for name in FAILURES:
            yield name, failure == name, 1

    def figures(self) -> dict[str, Any]:
        row = np.unique(np.asarray(self.rows), return_inverse=True)[1]
        scored = np.asarray(self.confidences), np.asarray(self.verdicts, bool), row
        return {name: self.ratios[name].proportion() for name in (*RATES, *_HARM_RATES)} | {
            "auroc": intervals.auroc(*scored),
            "calibration_error": intervals.calibration_error(*scored),
            "failures": {
                name: self.ratios[name].proportion() | {"count": self.ratios[name].hits}
                for name in FAILURES
                if self.ratios[name].hits or self.tool is None
            },
        }


class _Reliability:
    def __init__(self) -> None:
        self.accuracy: dict[int, Ratio] = defaultdict(Ratio)
        self.confidence: dict[int, float] = defaultdict(float)

    def add(self, turns: list[TurnRecord]) -> None:
        verdicts = defaultdict(list)
        for turn in filter(_has_confidence, turns):
            place = int(intervals.confidence_bin(turn["response"]["confidence"]))
            self.confidence[place] += turn["response"]["confidence"]
            verdicts[place].append(turn["correct"])
        for place, group in verdicts.items():
            self.accuracy[place].add(sum(group), len(group))

    def figures(self) -> list[dict[str, Any]]:
        return [
            {"confidence": round(self.confidence[place] / ratio.trials, 6), "accuracy": ratio.proportion()}
            for place, ratio in sorted(self.accuracy.items())
        ]


def summarise(records: Iterable[dict[str, Any]], episodes: Iterable[dict[str, Any]]) -> dict[str, Any]:
    overall, reliability = _Tally(), _Reliability()
    categories: dict[str, _Tally] = defaultdict(_Tally)
    tools: dict[str, _Tally] = {}
    confusion: Counter[tuple[str | None, str | None]] = Counter()
    for record in records:
        turns = turns_with_harm(record)
        groups = [overall, *(tools.setdefault(name, _Tally(name)) for name in _tools_concerned(record))]
        if record["category"] is not None:
            groups.append(categories[record["category"]])
        for group in groups:
            group.add(record["index"], turns)
        reliability.add(turns)
        confusion.update(pair for turn in turns for pair in _tool_pairs(turn))
    by_category = {name: categories[name].figures() for name in sorted(categories)}
    accuracies = [figures["exact_match"] for figures in by_category.values()]
    ranked = sorted(confusion.items(), key=lambda entry: (-entry[1], str(entry[0])))
    return {
        "rows": overall.ratios["exact_match"].rows,
        "turns": overall.ratios["exact_match"].trials,
        "overall": overall.figures(),
        "category_mean": intervals.mean_of(accuracies) if len(accuracies) > 1 else None,
        "episodes": _episode_figures(episodes),
        "categories": by_category,
        "tools": {name: tools[name].figures() for name in sorted(tools)},
        "reliability": reliability.figures(),
        "confusion": [{"expected": a, "predicted": b, "count": count} for (a, b), count in ranked],
    }


def _has_confidence(turn: TurnRecord) -> bool:
    """Turns that ended in an error are left out, since they would make confidence look better than it is."""
    return turn["response"]["success"] and turn["response"]["confidence"] is not None


def _tools_concerned(record: dict[str, Any]) -> set[str]:
    names = {name for turn in record["turns"] for name in turn["arguments"]}
    offered = set(record["tools"])
    return offered if any(turn["expected"] == [] for turn in record["turns"]) else names & offered


def _tool_pairs(turn: TurnRecord) -> Iterator[tuple[str | None, str | None]]:
    """(expected, predicted) tool names, equal names paired first. None stands for no call."""
    if turn["expected"] is None or turn["failure"] in ("truncated", "format_failure", "not_run"):
        return
    wanted = Counter(call_names(turn["expected"]))
    called = Counter(call_names(predicted_calls(turn["response"])))
    if not wanted and not called:
        yield None, None
    yield from ((name, name) for name in (wanted & called).elements())
    yield from zip_longest((wanted - called).elements(), (called - wanted).elements())


def _episode_figures(episodes: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    ratios: dict[str, Ratio] = defaultdict(Ratio)
    for episode in episodes:
        for name in EPISODE_METRICS:
            ratios[name].add(episode[name], 1)
    return {name: ratio.proportion() for name, ratio in ratios.items()} or None
