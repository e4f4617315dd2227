"""The results of a run on tasks."""

from functools import cached_property
from typing import Any

from needle.training.evaluation.conduct import with_findings
from needle.training.evaluation.folder import TASK_EPISODES, UNSCORED, RunFolder
from needle.training.evaluation.report import render_task_report
from needle.training.evaluation.result import MOST_CATEGORIES_PRINTED, Evaluation
from needle.training.evaluation.tables import cells, task_headline, task_label, text_table
from needle.training.evaluation.task_summary import calls_in, summarise_tasks, tool_errors_in
from needle.training.evaluation.unscored import unscored_counts, unscored_text

_BESIDE_SUCCESS = ("wrong_writes", "questions", "mean_reward")  # in the table of categories


class TaskEvaluation(Evaluation):
    """The `summary`, `settings`, `records`, `episodes` and `unscored` episodes of a run on tasks."""

    _NEWEST_METRIC, _COUNT = "success_unasked", "episodes"

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each scored episode, in the data's order: `pandas.DataFrame(result.records)`."""
        return [
            {
                **{key: record[key] for key in ("id", "sample", "category")},
                "query": record["timeline"][0]["text"],
                **{key: record[key] for key in ("reward", "success")},
                "success_unasked": record["success"] and not record["questions"],
                "wrong_writes": None if record["wrong_writes"] is None else len(record["wrong_writes"]),
                "questions": len(record["questions"]),
                **{key: record[key] for key in ("right_writes", "right_writes_questioned", "false_answer")},
                "steps": len(calls_in(record)),
                "tool_errors": tool_errors_in(record),
                "stop_reason": record["stop_reasons"][-1],
            }
            for record in self.episodes
        ]

    @cached_property
    def episodes(self) -> list[dict[str, Any]]:
        """One dict for each scored episode, with its `timeline` and its conversation as a data `row`."""
        return list(map(with_findings, self._in_order(TASK_EPISODES)))

    def __str__(self) -> str:
        summary, columns = self.summary, ("95% interval", "n")
        planned = self.settings["rows"] * summary["samples"]
        state = "" if summary["complete"] else f" (unfinished: the run has {planned:,} episodes)"
        parts = [f"{summary['tasks']:,} tasks, {summary['episodes']:,} episodes scored{state}"]
        if summary["episodes"]:
            overall = summary["overall"]
            metrics = [(task_label(name), *cells(overall[name], name)) for name in task_headline(summary)]
            parts.append(text_table([("Metric", "value", *columns), *metrics]))
        if 0 < len(summary["categories"]) <= MOST_CATEGORIES_PRINTED:
            brief = [name for name in _BESIDE_SUCCESS if name in summary["overall"]]
            rows = [
                (name, *(cells(group[each], each)[0] for each in brief), *cells(group["success"]))
                for name, group in summary["categories"].items()
            ]
            titles = (task_label(name).lower() for name in brief)
            parts.append(text_table([("Category", *titles, "success", *columns), *rows]))
        if summary["stop_reasons"].keys() - {"answered"}:
            counts = [(name, f"{count:,}") for name, count in summary["stop_reasons"].items()]
            parts.append(text_table([("Stop reason", "user turns"), *counts]))
        return "\n\n".join(parts + unscored_text(self.unscored))

    __repr__ = __str__

    @staticmethod
    def _figures(folder: RunFolder) -> dict[str, Any]:
        summary = summarise_tasks(folder.counted_episodes(), folder.settings()["options"]["samples"])
        return summary | {"unscored": unscored_counts(folder.read(UNSCORED))}

    _render = staticmethod(render_task_report)
