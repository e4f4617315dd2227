"""The results of a run on tasks."""

from functools import cached_property
from typing import Any

from needle.training.evaluation.folder import TASK_EPISODES, UNSCORED, RunFolder
from needle.training.evaluation.report import render_task_report
from needle.training.evaluation.result import MOST_CATEGORIES_PRINTED, Evaluation
from needle.training.evaluation.tables import cells, task_headline, task_label, text_table
from needle.training.evaluation.task_summary import calls_in, summarise_tasks, tool_errors_in
from needle.training.evaluation.unscored import unscored_counts, unscored_text


class TaskEvaluation(Evaluation):
    """The `summary`, `settings`, `records`, `episodes` and `unscored` episodes of a run on tasks."""

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each scored episode, in the data's order: `pandas.DataFrame(result.records)`."""
        return [
            {
                **{key: record[key] for key in ("id", "sample", "category")},
                "query": record["timeline"][0]["text"],
                **{key: record[key] for key in ("reward", "success")},
                "steps": len(calls_in(record)),
                "tool_errors": tool_errors_in(record),
                "stop_reason": record["stop_reasons"][-1],
            }
            for record in self.episodes
        ]

    @cached_property
    def episodes(self) -> list[dict[str, Any]]:
        """One dict for each scored episode, with its `timeline` and its conversation as a data `row`."""
        return self._in_order(TASK_EPISODES)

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
            rows = [
                (name, cells(group["mean_reward"], "mean_reward")[0], *cells(group["success"]))
                for name, group in summary["categories"].items()
            ]
            parts.append(text_table([("Category", "mean reward", "success", *columns), *rows]))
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
