"""Formats metrics as text, for both the terminal and the HTML report."""

from collections.abc import Iterator, Sequence
from typing import Any

from needle.training.evaluation.intervals import Estimate
from needle.training.evaluation.scores import OWN_METRICS
from needle.training.evaluation.scoring import FAILURES

_LABELS = {name: name.replace("_", " ").capitalize() for name in (*OWN_METRICS, *FAILURES)} | {
    "auroc": "Confidence AUROC",
    "calibration_error": "Calibration error",
    "false_call_rate": "False calls",
    "missed_call_rate": "Missed calls",
    "wrong_write_rate": "Wrong writes",
    "wrong_read_rate": "Wrong reads",
    "format_failure_rate": "Format failures",
    "invalid_call_rate": "Invalid calls",
    "category_mean": "Mean of categories",
    "episode_right_results": "Episode: right results",
    "episode_stopped": "Episode: stopped when done",
    "success_unasked": "Success with no question",
    "steps": "Calls per episode",
    "tool_errors": "Tool errors per episode",
}
# The user's metrics have no known unit, so they are shown like a reward.
_STYLES = dict.fromkeys((*OWN_METRICS, "category_mean"), ".1%") | {
    "mean_reward": ".3f",
    "steps": ".2f",
    "tool_errors": ".2f",
}
_MOST_CATEGORIES_PRINTED = 30
_BESIDE_SUCCESS = ("wrong_writes", "questions", "mean_reward")  # in the table of categories


def label(name: str) -> str:
    return _LABELS.get(name, name)


def cells(estimate: Estimate, metric: str = "exact_match", sign: str = "") -> tuple[str, str, str]:
    """The value, the interval and n as text. `sign` is "+" for a difference."""
    style = sign + (".1%" if metric.startswith(("pass@", "pass^")) else _STYLES.get(metric, ".3f"))
    value, low, high = (estimate[key] for key in ("value", "low", "high"))
    interval = "" if low is None else f"{low:{style}} to {high:{style}}"  # the mean of one row has none
    return "n/a" if value is None else format(value, style), interval, f"{estimate['n']:,}"


def main_metrics(summary: dict[str, Any]) -> list[str]:
    """The keys of `overall`, without the failure classes, and with pass@k and pass^k for the largest k."""
    samples = summary.get("samples", 1)
    passes = [f"pass{sign}{samples}" for sign in "@^" if samples > 1]
    return [
        name for name in summary["overall"] if name in passes or (name.isidentifier() and name != "failures")
    ]


def headline(summary: dict[str, Any], names: list[str]) -> list[tuple[str, ...]]:
    """A table's rows for these metrics, with those of a run on rows that are not in `overall`."""
    figures = [(name, summary["overall"][name]) for name in names]
    if summary.get("category_mean"):
        figures.insert(1, ("category_mean", summary["category_mean"]))
    if isinstance(summary["episodes"], dict):
        figures += [(f"episode_{name}", estimate) for name, estimate in summary["episodes"].items()]
    return [(label(name), *cells(estimate, name)) for name, estimate in figures]


def size_text(summary: dict[str, Any], settings: dict[str, Any]) -> str:
    if "tasks" in summary:
        scored = f"{summary['tasks']:,} tasks, {summary['episodes']:,} episodes scored"
        planned = f"{settings['rows'] * summary['samples']:,} episodes"
    else:
        scored = f"{summary['rows']:,} rows, {summary['turns']:,} turns"
        planned = f"{settings['rows']:,} rows"
        scored += f" in {summary['samples']:,} samples" if "samples" in summary else ""
    return scored if summary["complete"] else f"{scored} (unfinished: the run has {planned})"


def summary_text(summary: dict[str, Any], settings: dict[str, Any]) -> Iterator[str]:
    """The paragraphs that a run prints."""
    overall, on_tasks = summary["overall"], "tasks" in summary
    yield size_text(summary, settings)
    yield text_table([("Metric", "value", "95% interval", "n"), *headline(summary, main_metrics(summary))])
    if 0 < len(summary["categories"]) <= _MOST_CATEGORIES_PRINTED:
        brief = [name for name in (*_BESIDE_SUCCESS, *settings.get("metrics", ())) if name in overall]
        main = "success" if on_tasks else "exact_match"
        rows = [
            (name, *(cells(group[each], each)[0] for each in brief), *cells(group[main]))
            for name, group in summary["categories"].items()
        ]
        yield text_table([("Category", *map(label, (*brief, main)), "95% interval", "n"), *rows])
    failures = sorted(overall.get("failures", {}).items(), key=lambda entry: -entry[1]["count"])
    if counts := [(label(name), f"{each['count']:,}") for name, each in failures if each["count"]]:
        yield text_table([("Failure", "turns"), *counts])
    if on_tasks and summary["stop_reasons"].keys() - {"answered"}:
        counts = [(name, f"{count:,}") for name, count in summary["stop_reasons"].items()]
        yield text_table([("Stop reason", "user turns"), *counts])


def printable(text: str) -> str:
    """Escapes text from the data, so that it cannot break a line or send commands to the terminal."""
    return text if text.isprintable() else ascii(text)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """A table padded with spaces. The first column is aligned left, and the others right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows)
