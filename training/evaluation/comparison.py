"""Compares two runs on the rows that both have scored."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from needle.errors import DataError
from needle.training.evaluation.conduct import CONDUCT
from needle.training.evaluation.folder import EPISODES, RECORDS, RunFolder, is_task_run, scoring_of
from needle.training.evaluation.harm import WRONG_WRITE, harm, known_effects, wrong_calls
from needle.training.evaluation.intervals import Ratio
from needle.training.evaluation.result import Evaluation
from needle.training.evaluation.scoring import score_turn
from needle.training.evaluation.tables import cells, printable, task_label, text_table
from needle.training.evaluation.task_comparison import compare_tasks

_MOST_ROWS_PRINTED = 20
_COLUMNS = ("", "A", "B", "B - A", "95% interval", "n")
_OTHER_MATCHING = (
    ".\nAn earlier Needle scored one run, so the calls of both are matched only as they are written, and\n"
    "episodes are left out. Repeat that run's command to give it today's scores."
)
_OTHER_SUCCESS = (
    ".\nAn earlier Needle scored one run. It left out every fault, allowed no rounding in a success, and\n"
    "did not record all of the environment's code. Evaluate that model again before you trust the difference."
)

EvaluationOrPath = Evaluation | str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Comparison:
    """`summary` has both scores and their difference. `fixed` and `broken` list the turns that changed.

    `now_harmful` and `now_harmless` list those that fail in both runs, with a wrong write in only one.
    """

    _HARM_TITLES = "Still wrong, and now harmful", "Still wrong, but now harmless"

    summary: dict[str, Any]
    fixed: list[dict[str, Any]]
    broken: list[dict[str, Any]]
    now_harmful: list[dict[str, Any]] = field(default_factory=list)
    now_harmless: list[dict[str, Any]] = field(default_factory=list)

    def __str__(self) -> str:
        summary = self.summary
        groups = [("Exact match", summary["overall"])]
        groups += [(f"  {name}", figures) for name, figures in summary["categories"].items()]
        groups.append(("Wrong writes", summary["wrong_write_rate"]))
        if summary["episodes"]:
            groups.append(("Episode success", summary["episodes"]))
        caution = "" if summary["same_scoring"] else _OTHER_MATCHING
        parts = [
            f"{summary['rows']:,} rows in common "
            f"({summary['only_a']:,} only in A, {summary['only_b']:,} only in B){caution}",
            text_table([_COLUMNS, *(_table_row(*group) for group in groups)]),
            _listing("Fixed", self.fixed, lambda change: _turn_note(change, "was")),
            _listing("Broken", self.broken, lambda change: _turn_note(change, "now")),
        ]
        parts += self._harm_listings(lambda change: _turn_note(change, "now"))
        return "\n\n".join(parts)

    __repr__ = __str__

    def _harm_listings(self, note: Callable[[dict[str, Any]], str]) -> list[str]:
        listings = zip(self._HARM_TITLES, (self.now_harmful, self.now_harmless), strict=True)
        return [_listing(title, changes, note) for title, changes in listings if changes]


class TaskComparison(Comparison):
    """For runs on tasks, `fixed` and `broken` list the tasks whose share of successes rose and fell.

    `now_harmful` and `now_harmless` list those whose share of episodes with a wrong write rose and fell.
    """

    _HARM_TITLES = "More wrong writes", "Fewer wrong writes"

    def __str__(self) -> str:
        summary = self.summary
        rows = [_table_row("Success", summary["overall"])]
        rows += [_table_row(f"  {name}", figures) for name, figures in summary["categories"].items()]
        rows.append(_table_row("Mean reward", summary["mean_reward"], "mean_reward", "reward_difference"))
        rows += [_table_row(task_label(name), summary[name]) for name in CONDUCT if name in summary]
        caution = "" if summary["same_environment"] else ". The environment's code differs between the runs."
        caution = caution if summary["same_scoring"] else _OTHER_SUCCESS
        parts = [
            f"{summary['tasks']:,} tasks in common "
            f"({summary['only_a']:,} only in A, {summary['only_b']:,} only in B){caution}",
            text_table([_COLUMNS, *rows]),
            _listing("Better", self.fixed, _task_note),
            _listing("Worse", self.broken, _task_note),
            *self._harm_listings(_task_note),
        ]
        return "\n\n".join(parts)

    __repr__ = __str__


@dataclass
class _Paired:
    a: Ratio = field(default_factory=Ratio)
    b: Ratio = field(default_factory=Ratio)
    gain: Ratio = field(default_factory=Ratio)

    def add(self, hits_in_a: int, hits_in_b: int, trials: int) -> None:
        self.a.add(hits_in_a, trials)
        self.b.add(hits_in_b, trials)
        self.gain.add(hits_in_b - hits_in_a, trials)

    def figures(self) -> dict[str, Any]:
        return {"a": self.a.proportion(), "b": self.b.proportion(), "difference": self.gain.difference()}


def compare(a: EvaluationOrPath, b: EvaluationOrPath) -> Comparison:
    """Compares two runs on the row ids that they share.

    Their system prompts and tools may differ, but their queries and expected calls must be the same.
    """
    first, second = (RunFolder(run.folder if isinstance(run, Evaluation) else run) for run in (a, b))
    on_tasks = [is_task_run(run.settings()) for run in (first, second)]
    if all(on_tasks):
        return TaskComparison(**compare_tasks(first, second))
    if any(on_tasks):
        raise DataError(f"only one of {first.path} and {second.path} is a run on tasks in an environment")
    return _compare_rows(first, second)


class _Verdicts(NamedTuple):
    """What a comparison needs of one row's record."""

    question: bytes
    failures: list[str | None]  # for each turn
    wrong_calls: list[list[str]]
    effects: dict[str, bool]

    def wrong_writes(self, other: "_Verdicts") -> list[bool]:
        """What the other run knows of a tool is better than a guess from its name."""
        return [harm(names, other.effects | self.effects) == WRONG_WRITE for names in self.wrong_calls]


def _compare_rows(first: RunFolder, second: RunFolder) -> Comparison:
    same_scoring = scoring_of(first.settings()) == scoring_of(second.settings())
    unpaired = {record["id"]: _verdicts(record, same_scoring) for record in first.read(RECORDS)}
    overall, writes, only_b = _Paired(), _Paired(), 0
    categories: dict[str, _Paired] = defaultdict(_Paired)
    changes = []
    for record in second.read(RECORDS):
        if record["id"] not in unpaired:
            only_b += 1
            continue
        a, b = unpaired.pop(record["id"]), _verdicts(record, same_scoring)
        if a.question != b.question:
            raise DataError(
                f"the runs used different data: row {record['id']!r} has another query or answer in each"
            )
        for group in [overall] if record["category"] is None else [overall, categories[record["category"]]]:
            group.add(a.failures.count(None), b.failures.count(None), len(b.failures))
        harmed_a, harmed_b = a.wrong_writes(b), b.wrong_writes(a)
        writes.add(sum(harmed_a), sum(harmed_b), len(harmed_b))
        turns = zip(record["turns"], a.failures, b.failures, harmed_a, harmed_b, strict=True)
        for number, (turn, old, new, was_harmful, is_harmful) in enumerate(turns, 1):
            if (old is None) != (new is None):
                kind = "broken" if new else "fixed"
            elif was_harmful != is_harmful:
                kind = "now_harmful" if is_harmful else "now_harmless"
            else:
                continue
            change = {"id": record["id"], "turn": number, "query": turn["query"], "failure": new or old}
            changes.append(
                (record["index"], kind, change | {"wrong_write": is_harmful if new else was_harmful})
            )
    if not overall.a.rows:
        raise DataError(f"{first.path} and {second.path} have no row id in common")
    summary = {
        "rows": overall.a.rows,
        "only_a": len(unpaired),
        "only_b": only_b,
        "overall": overall.figures(),
        "wrong_write_rate": writes.figures(),
        "categories": {name: categories[name].figures() for name in sorted(categories)},
        "episodes": _paired_episodes(first, second) if same_scoring else None,
        "same_scoring": same_scoring,
    }
    comparison = Comparison(summary, [], [])
    for _, kind, change in sorted(changes, key=lambda entry: entry[0]):
        getattr(comparison, kind).append(change)
    return comparison


def _verdicts(record: dict[str, Any], same_scoring: bool) -> _Verdicts:
    turns = record["turns"]
    asked = [(turn["query"], turn["after_results"], turn["expected"]) for turn in turns]
    question = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).digest()
    # Records lack the schemas that today's matching needs, so only the earlier one applies to any run.
    if not same_scoring:
        turns = [score_turn(turn["expected"], turn["response"]) for turn in turns]
    failures = [turn["failure"] for turn in turns]
    return _Verdicts(question, failures, list(map(wrong_calls, turns)), known_effects(record))


def _paired_episodes(first: RunFolder, second: RunFolder) -> dict[str, Any] | None:
    before = {episode["id"]: episode["success"] for episode in first.read(EPISODES)}
    paired = _Paired()
    for episode in second.read(EPISODES):
        if episode["id"] in before:
            paired.add(before[episode["id"]], episode["success"], 1)
    return paired.figures() if paired.a.rows else None


def _table_row(
    name: str, figures: dict[str, Any], metric: str = "", change: str = "difference"
) -> tuple[str, ...]:
    return (
        name,
        cells(figures["a"], metric)[0],
        cells(figures["b"], metric)[0],
        *cells(figures["difference"], change),
    )


def _turn_note(change: dict[str, Any], tense: str) -> str:
    turn = f" turn {change['turn']}" if change["turn"] > 1 else ""
    return f"{turn} ({tense} {change['failure']}{', a wrong write' * change['wrong_write']})"


def _task_note(change: dict[str, Any]) -> str:
    return f" ({change['a']:.0%} to {change['b']:.0%})"


def _listing(title: str, changes: list[dict[str, Any]], note: Callable[[dict[str, Any]], str]) -> str:
    lines = [f"{title}: {len(changes):,}"]
    for change in changes[:_MOST_ROWS_PRINTED]:
        query = printable(" ".join(change["query"].split())[:60])
        lines.append(f"  {printable(change['id'])}{note(change)}: {query}")
    if len(changes) > _MOST_ROWS_PRINTED:
        lines.append(f"  and {len(changes) - _MOST_ROWS_PRINTED:,} more")
    return "\n".join(lines)
