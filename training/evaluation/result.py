"""The `Evaluation` object, which holds the results of a run and displays them."""

from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, Self

from needle.errors import DataError
from needle.training.evaluation.folder import (
    EPISODES,
    RECORDS,
    REPORT,
    SUMMARY,
    UNSCORED,
    VERSION,
    RunFolder,
    record_files,
    records_per_row,
)
from needle.training.evaluation.harm import turns_with_harm
from needle.training.evaluation.report import render_report
from needle.training.evaluation.scoring import predicted_calls
from needle.training.evaluation.summary import summarise
from needle.training.evaluation.tables import cells, headline, label, text_table
from needle.training.evaluation.unscored import unscored_counts, unscored_text

MOST_CATEGORIES_PRINTED = 30
_OCCASIONAL_KEYS = ("decline", "candidates", "withdrawn_text")  # of a response


class Evaluation:
    """The `summary`, `settings`, `records` and `episodes` of a run. It prints and displays itself."""

    _NEWEST_METRIC, _COUNT = "wrong_write_rate", "turns"

    def __init__(self, folder: RunFolder, summary: dict[str, Any] | None = None) -> None:
        self._folder = folder
        self.settings = folder.settings()
        state = {} if summary else {"version": VERSION, "complete": not folder.records_left()}
        self.summary: dict[str, Any] = summary or state | self._figures(folder)
        if summary and self._NEWEST_METRIC not in summary["overall"]:
            self._add_newer_metrics()

    @classmethod
    def finish(cls, folder: RunFolder) -> Self:
        """Writes the summary and the report of a run in which every row has been tried."""
        result = cls(folder)
        report = cls._render(folder, result.summary)
        folder.write_json(SUMMARY, result.summary)
        folder.write_text(REPORT, report)
        return result

    @property
    def folder(self) -> Path:
        """The run's folder. If no `out` was given, it is deleted together with this object."""
        return self._folder.path

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each scored turn, in the data's order: `pandas.DataFrame(result.records)`."""
        return [
            {
                "id": record["id"],
                "turn": number,
                "category": record["category"],
                "query": turn["query"],
                "correct": turn["correct"],
                "failure": turn["failure"],
                "harm": turn["harm"],
                "expected": turn["expected"],
                "predicted": predicted_calls(turn["response"]),
                **{key: turn["response"][key] for key in ("text", "confidence", "error", "error_code")},
                **{key: turn["response"][key] for key in _OCCASIONAL_KEYS if key in turn["response"]},
            }
            for record in self._in_order(RECORDS)
            for number, turn in enumerate(turns_with_harm(record), 1)
        ]

    @cached_property
    def episodes(self) -> list[dict[str, Any]]:
        """One dict for each episode, in the data's order."""
        return self._in_order(EPISODES)

    @cached_property
    def unscored(self) -> list[dict[str, Any]]:
        """The rows and episodes that have no score, each with its `id`, its `cause` and the `error`."""
        return sorted(self._folder.read(UNSCORED), key=lambda entry: entry["index"])

    def _add_newer_metrics(self) -> None:
        """A summary of release 0.1.0 keeps its figures, and gains those that its records allow."""
        stored, computed = self.summary, self._figures(self._folder)
        if computed[self._COUNT] != stored[self._COUNT]:  # some records are lost
            return
        stored["overall"] = computed["overall"] | stored["overall"]
        for kind in "categories", "tools":
            stored[kind] = {name: computed[kind].get(name, {}) | own for name, own in stored[kind].items()}

    def _in_order(self, name: str) -> list[dict[str, Any]]:
        if self.summary["complete"] and name in record_files(self.settings):
            found = int(self._folder.recorded(name).sum())
            rows = self.settings["rows"] * records_per_row(self.settings) - len(self.unscored)
            if found < rows:
                raise DataError(
                    f"{self.folder / name} is damaged: it has {found:,} of the run's {rows:,} rows; "
                    "run the same command again to score the rest"
                )
        return sorted(self._folder.read(name), key=lambda record: record["index"])

    def __str__(self) -> str:
        summary, columns = self.summary, ("95% interval", "n")
        state = "" if summary["complete"] else f" (unfinished: the run has {self.settings['rows']:,} rows)"
        parts = [f"{summary['rows']:,} rows, {summary['turns']:,} turns{state}"]
        metrics = [(label(name), *cells(estimate, name)) for name, estimate in headline(summary)]
        parts.append(text_table([("Metric", "value", *columns), *metrics]))
        if 0 < len(summary["categories"]) <= MOST_CATEGORIES_PRINTED:
            rows = [(name, *cells(group["exact_match"])) for name, group in summary["categories"].items()]
            parts.append(text_table([("Category", "exact match", *columns), *rows]))
        failures = sorted(summary["overall"]["failures"].items(), key=lambda entry: -entry[1]["count"])
        if counts := [(label(name), f"{each['count']:,}") for name, each in failures if each["count"]]:
            parts.append(text_table([("Failure", "turns"), *counts]))
        return "\n\n".join(parts + unscored_text(self.unscored))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles and the notebook's apart.
        page = escape(self._render(self._folder, self.summary))
        style = "width:100%;height:640px;border:0"
        return f'<iframe sandbox title="Evaluation" style="{style}" srcdoc="{page}"></iframe>'

    @staticmethod
    def _figures(folder: RunFolder) -> dict[str, Any]:
        counts = unscored_counts(folder.read(UNSCORED))
        return summarise(folder.read(RECORDS), folder.read(EPISODES)) | (
            {"unscored": counts} if counts else {}
        )

    _render = staticmethod(render_report)
