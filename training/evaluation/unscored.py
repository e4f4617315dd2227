"""Rows and episodes that have no score of their own, because an environment or an endpoint failed.

They are kept apart from the records, and a resumed run tries them again. The metrics leave them out, unless
the model may have caused the environment's fault. Such an entry has a "failed_episode", which is counted.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from needle.training.evaluation.tables import printable

FAULT, ENDPOINT_ERROR = "environment_fault", "endpoint_error"
_HEADINGS = {
    FAULT: "not scored, because the environment failed",
    ENDPOINT_ERROR: "not scored, because a request to the endpoint failed",
    "failed_episode": "counted as failed, because the environment broke after the model had acted",
}
_MOST_PRINTED = 10


def unscored_entry(record: dict[str, Any], unit: str, cause: str, error: str) -> dict[str, Any]:
    """What is stored in place of `record`, which is that of a "row" or an "episode"."""
    place = {key: record[key] for key in ("index", "id", "sample", "where") if key in record}
    return place | {"unit": unit, "cause": cause, "error": error}


def unscored_groups(entries: Iterable[dict[str, Any]]) -> list[tuple[str, list[str]]]:
    """A heading for each cause, and under it a line for each row and error."""
    groups: dict[tuple[str, str], Counter[str]] = {}
    for entry in sorted(entries, key=lambda entry: entry["index"]):
        name = f"task {entry['id']} ({entry['where']})" if "where" in entry else f"row {entry['id']}"
        kind = "failed_episode" if "failed_episode" in entry else entry["cause"]
        groups.setdefault((entry["unit"], kind), Counter())[f"{name}: {entry['error']}"] += 1
    return [
        (
            f"{lines.total():,} {unit}{'s' * (lines.total() > 1)} {_HEADINGS[kind]}",
            [line + (f" ({count} samples)" if count > 1 else "") for line, count in lines.items()],
        )
        for (unit, kind), lines in groups.items()
    ]


def unscored_text(entries: Iterable[dict[str, Any]]) -> list[str]:
    """A paragraph for each cause."""
    paragraphs = []
    for heading, lines in unscored_groups(entries):
        shown = [f"  {printable(line)}" for line in lines[:_MOST_PRINTED]]
        more = [f"  and {len(lines) - _MOST_PRINTED:,} more"] if len(lines) > _MOST_PRINTED else []
        paragraphs.append("\n".join([f"{heading} (resuming the run tries again):", *shown, *more]))
    return paragraphs
