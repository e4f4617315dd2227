"""Counts each record towards the metrics, and gives a metric's estimate from those counts.

Every metric is a total over a number of trials. Both are kept for each row or task, whose turns and repeats
are alike, so that an interval can come from the variance between rows.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from needle.training.evaluation import intervals
from needle.training.evaluation.scoring import WRONG_READ, WRONG_WRITE, call_names, predicted_calls

Record = dict[str, Any]  # of a row, of a row's episode, or of a task's episode
Count = tuple[str, float, int]  # a metric, and what is added to its total and to its trials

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
TURN_METRICS = (*RATES, "wrong_write_rate", "wrong_read_rate")
EPISODE_METRICS = ("episode_success", "episode_right_results", "episode_stopped")
CONDUCT = ("success_unasked", "wrong_writes", "questions", "right_writes_questioned", "false_answers")
TASK_METRICS = ("success", "mean_reward", *CONDUCT, "steps", "tool_errors", "tool_error_rate")
OWN_METRICS = (*TURN_METRICS, *EPISODE_METRICS, *TASK_METRICS)
_PER_EPISODE = ("steps", "tool_errors")


@dataclass(slots=True)
class Scores:
    """What one row or task scored, over all of its turns and repeats."""

    category: str | None = None
    # A name with a slash is not a metric of its own, so it cannot be one of the user's.
    counts: dict[str, tuple[float, int]] = field(default_factory=dict)
    unbounded: tuple[str, ...] = ()  # the metrics that have had a value outside 0 to 1
    lowest_reward: float = 0.0

    def __getitem__(self, name: str) -> tuple[float, int]:
        return self.counts.get(name, (0, 0))

    def add(self, counts: Iterable[Count]) -> None:
        for name, total, trials in counts:
            self.counts[name] = self[name][0] + total, self[name][1] + trials
            if not 0 <= total <= trials and name not in self.unbounded:
                self.unbounded += (name,)
            if name == "mean_reward" and trials:
                self.lowest_reward = min(self.lowest_reward, total / trials)


def record_counts(record: Record) -> Iterator[Count]:
    if "turns" in record:
        yield from (count for turn in record["turns"] for count in turn_counts(turn))
    elif "timeline" in record:
        yield from _task_counts(record)
    else:
        yield from ((name, record[name.removeprefix("episode_")], 1) for name in EPISODE_METRICS)
    for name, values in record.get("metrics", {}).items():
        yield from ((name, value or 0, value is not None) for value in values)


def turn_counts(turn: Record, tool: str | None = None) -> Iterator[Count]:
    """With a `tool`, only what concerns that tool is counted."""
    expected, failure = turn["expected"], turn["failure"]
    called = call_names(predicted_calls(turn["response"]))
    for name, (right, given, wanted) in turn["arguments"].items():
        if tool in (None, name):
            yield "argument_precision", right, given
            yield "argument_recall", right, wanted
    if expected == []:
        yield "false_call_rate", any(tool in (None, name) for name in called), 1
    if tool not in (None, *call_names(expected)):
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
    if failure:
        yield f"failures/{failure}", 1, 1


def _task_counts(episode: Record) -> Iterator[Count]:
    calls, questions = calls_in(episode), episode["questions"]
    errors = sum(call["outcome"] != "ok" for call in calls)
    yield ("rewards/missing", 1, 1) if episode["reward"] is None else ("mean_reward", episode["reward"], 1)
    yield "success", episode["success"], 1
    yield "success_unasked", episode["success"] and not questions, 1
    yield "questions", bool(questions), 1
    yield "false_answers", bool(episode["false_answer"]), 1
    yield "steps", len(calls), 1
    yield "tool_errors", errors, 1
    yield "tool_error_rate", errors, len(calls)
    if episode["wrong_writes"] is not None:
        yield "wrong_writes", bool(episode["wrong_writes"]), 1
    if episode["right_writes"] is not None:
        yield "right_writes_questioned", episode["right_writes_questioned"] or 0, episode["right_writes"]
    if any(question["confirmed"] is None for question in questions):
        yield "questions/unanswered", 1, 1


def calls_in(episode: Record) -> list[dict[str, Any]]:
    return [event for event in episode["timeline"] if event["event"] == "call"]


def fill_in_rewards(rows: Collection[Scores]) -> None:
    """An episode that failed without a reward gets 0, or the lowest reward if that is less."""
    worst = min((row.lowest_reward for row in rows), default=0.0)
    for row in rows:
        if missing := row.counts.pop("rewards/missing", None):
            row.add([("mean_reward", worst * missing[1], missing[1])])


def known_metrics(rows: Iterable[Scores]) -> list[str]:
    """The metrics that these rows have been counted for: Needle's own, and then the user's."""
    known = dict.fromkeys(name for row in rows for name in row.counts)
    if "questions/unanswered" in known:  # it may have been about a right write
        known.pop("right_writes_questioned", None)
    users = [name for name in known if name not in OWN_METRICS and "/" not in name]
    return [name for name in OWN_METRICS if name in known] + users


def unbounded_metrics(rows: Iterable[Scores]) -> set[str]:
    """The others are shares, which have an interval even if all their values are equal."""
    return {*_PER_EPISODE, *(name for row in rows for name in row.unbounded)}


def estimate(name: str, counts: list[tuple[float, Any]], unbounded: Collection[str]) -> intervals.Estimate:
    """The metric's value and interval, from each row's total and trials."""
    if name not in unbounded:
        return intervals.proportion(counts)
    return intervals.mean(counts, is_count=name in _PER_EPISODE)
