"""Formats metrics as text, for both the terminal and the HTML report."""

from collections.abc import Sequence
from typing import Any

from needle.training.evaluation.conduct import CONDUCT
from needle.training.evaluation.intervals import Estimate
from needle.training.evaluation.summary import METRICS

_LABELS = {
    "auroc": "Confidence AUROC",
    "false_call_rate": "False calls",
    "missed_call_rate": "Missed calls",
    "wrong_write_rate": "Wrong writes",
    "wrong_read_rate": "Wrong reads",
    "format_failure_rate": "Format failures",
    "invalid_call_rate": "Invalid calls",
    "category_mean": "Mean of categories",
    "success": "Episode success",
    "right_results": "Episode: right results",
    "stopped": "Episode: stopped when done",
}
_TASK_LABELS = {
    "success_unasked": "Success with no question",
    "steps": "Calls per episode",
    "tool_errors": "Tool errors per episode",
}
_STYLES = {
    "auroc": ".3f",
    "calibration_error": ".3f",
    "difference": "+.1%",
    "mean_reward": ".3f",
    "reward_difference": "+.3f",
    "steps": ".2f",
    "tool_errors": ".2f",
}


def task_label(name: str) -> str:
    return name if name.startswith("pass") else _TASK_LABELS.get(name, name.replace("_", " ").capitalize())


def label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " ").capitalize())


def cells(estimate: Estimate, metric: str = "") -> tuple[str, str, str]:
    """The value, the interval and n as text."""
    if estimate["value"] is None:
        return "n/a", "", f"{estimate['n']:,}"
    style = _STYLES.get(metric, ".1%")
    if estimate["low"] is None or estimate["high"] is None:  # the mean of a single task has no interval
        return format(estimate["value"], style), "", f"{estimate['n']:,}"
    value, low, high = (format(estimate[key], style) for key in ("value", "low", "high"))
    return value, f"{low} to {high}", f"{estimate['n']:,}"


def headline(summary: dict[str, Any]) -> list[tuple[str, Estimate]]:
    rows = [(name, summary["overall"][name]) for name in METRICS if name in summary["overall"]]
    if summary["category_mean"]:
        rows.insert(1, ("category_mean", summary["category_mean"]))
    return rows + list((summary["episodes"] or {}).items())


def task_headline(summary: dict[str, Any]) -> list[str]:
    """The names of the main metrics of a run on tasks."""
    passes = [f"pass{sign}{summary['samples']}" for sign in "@^" if summary["samples"] > 1]
    names = ["mean_reward", "success", *passes, *CONDUCT, "steps", "tool_errors", "tool_error_rate"]
    return [name for name in names if name in summary["overall"]]


def printable(text: str) -> str:
    """Escapes text from the data, so that it cannot break a line or send commands to the terminal."""
    return text if text.isprintable() else ascii(text)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """A table padded with spaces. The first column is aligned left, and the others right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows)
