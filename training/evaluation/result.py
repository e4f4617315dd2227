"""The `Evaluation` object, which holds the results of a run and displays them."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, Self

from needle.errors import DataError
from needle.training.evaluation.earlier_runs import completed
from needle.training.evaluation.folder import (
    EPISODES,
    RECORDS,
    REPORT,
    SUMMARY,
    TASK_EPISODES,
    UNSCORED,
    RunFolder,
    is_task_run,
    samples_of,
)
from needle.training.evaluation.report import render_report
from needle.training.evaluation.scores import Record, calls_in
from needle.training.evaluation.scoring import predicted_calls
from needle.training.evaluation.summary import summarise, summarise_tasks
from needle.training.evaluation.tables import summary_text
from needle.training.evaluation.unscored import unscored_text

_OCCASIONAL_KEYS = ("decline", "candidates", "withdrawn_text")  # of a response


class Evaluation:
    """The `summary`, `settings`, `records` and `episodes` of a run. It prints and displays itself."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.settings = settings = folder.settings()
        # The rows and episodes that have no score, each with its `id`, its `cause` and the `error`.
        self.unscored = _in_order(folder.read(UNSCORED))
        try:
            is_complete = not folder.records_left()
        except DataError as damage:
            if not (folder.path / SUMMARY).exists():
                raise
            self.summary: dict[str, Any] = folder.summary()
            warnings.warn(f"{damage}. Only the stored summary can be read", stacklevel=1)
            return
        self.summary = {"version": settings["version"], "complete": is_complete}
        if is_task_run(settings):
            self.summary |= summarise_tasks(folder.counted(), samples_of(settings))
        else:
            self.summary |= summarise(folder.counted(), folder.read(EPISODES))
            self.summary |= {"samples": samples_of(settings)} if samples_of(settings) > 1 else {}
        if is_task_run(settings) or self.unscored:
            self.summary["unscored"] = dict(sorted(Counter(each["cause"] for each in self.unscored).items()))

    @classmethod
    def finish(cls, folder: RunFolder) -> Self:
        """Writes the summary and the report of a run in which every row has been tried."""
        result = cls(folder)
        folder.write_text(REPORT, render_report(folder, result.summary))
        folder.write_json(SUMMARY, result.summary)
        return result

    @property
    def folder(self) -> Path:
        """The run's folder. If no `out` was given, it is deleted together with this object."""
        return self._folder.path

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each scored turn or episode of a task: `pandas.DataFrame(result.records)`."""
        on_tasks = is_task_run(self.settings)
        return [
            flat | {name: values[place] for name, values in record.get("metrics", {}).items()}
            for record in (self.episodes if on_tasks else self._read(RECORDS))
            for place, flat in enumerate([_flat_episode(record)] if on_tasks else _flat_turns(record))
        ]

    @cached_property
    def episodes(self) -> list[dict[str, Any]]:
        """One dict for each scored episode. A task's has its `timeline`, and its conversation as a `row`."""
        if is_task_run(self.settings):
            return list(map(completed, self._read(TASK_EPISODES)))
        return self._read(EPISODES)

    def _read(self, name: str) -> list[Record]:
        self._folder.records_left()  # which raises an error if some have been lost
        return _in_order(self._folder.read(name))

    def __repr__(self) -> str:
        return "\n\n".join([*summary_text(self.summary, self.settings), *unscored_text(self.unscored)])

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles and the notebook's apart.
        page = escape(render_report(self._folder, self.summary))
        style = "width:100%;height:640px;border:0"
        return f'<iframe sandbox title="Evaluation" style="{style}" srcdoc="{page}"></iframe>'


def load_evaluation(folder: str | os.PathLike[str]) -> Evaluation:
    """Opens the run in `folder`. For an unfinished run, the summary covers the rows scored so far."""
    return Evaluation(RunFolder(folder))


def _in_order(records: Iterator[Record]) -> list[Record]:
    return sorted(records, key=lambda record: record["index"])


def _flat_turns(record: Record) -> Iterator[dict[str, Any]]:
    for number, turn in enumerate(completed(record)["turns"], 1):
        yield {
            **{key: record[key] for key in ("id", "sample") if key in record},
            "turn": number,
            "category": record["category"],
            **{key: turn[key] for key in ("query", "correct", "failure", "harm", "expected")},
            "predicted": predicted_calls(turn["response"]),
            **{key: turn["response"][key] for key in ("text", "confidence", "error", "error_code")},
            **{key: turn["response"][key] for key in _OCCASIONAL_KEYS if key in turn["response"]},
        }


def _flat_episode(record: Record) -> dict[str, Any]:
    return {
        **{key: record[key] for key in ("id", "sample", "category")},
        "query": record["timeline"][0]["text"],
        **{key: record[key] for key in ("reward", "success")},
        "success_unasked": record["success"] and not record["questions"],
        "wrong_writes": None if record["wrong_writes"] is None else len(record["wrong_writes"]),
        "questions": len(record["questions"]),
        **{key: record[key] for key in ("right_writes", "right_writes_questioned", "false_answer")},
        "steps": len(calls_in(record)),
        "tool_errors": sum(call["outcome"] != "ok" for call in calls_in(record)),
        "stop_reason": record["stop_reasons"][-1],
    }
