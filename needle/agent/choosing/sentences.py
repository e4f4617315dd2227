"""The sentences that are built from calls and results, and so cannot disagree with them."""

import json
from collections.abc import Sequence
from typing import Any

from needle.agent.chat.conversation import Call
from needle.agent.choosing.quantities import extreme, filters, passing
from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.results import Shown, record_text
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import terms
from needle.agent.results import excerpt
from needle.agent.retrieval.texts import spelled

_MOST_RECORD_CHARS, _MOST_RESULT_CHARS = 120, 400


def question(calls: Sequence[Call], situation: Situation) -> str:
    """Asks for the calls to be confirmed. Values are whole, since the user is to approve exactly these."""
    return f"Shall I {', and then '.join(_action(call, situation) for call in calls)}?"


def report(situation: Situation) -> str:
    """What happened since the request, for a turn in which no writer gave a sound answer."""
    if not situation.steps:
        return "All right." if cues_of(situation.request).courtesy else "I have not changed anything."
    last, asks = situation.steps[-1], cues_of(situation.request).asks
    parts = [f"Done: {_action(step.call, situation)}." for step in situation.changes]
    if not (parts or asks):
        parts.append("I have not changed anything.")
    if last.result.failed:
        error = last.result.value.get("error") if isinstance(last.result.value, dict) else None
        parts.append(f"I could not {_action(last.call, situation)}: {_shown(error or last.result.value)}")
    elif last.is_read_only or asks:
        parts.append(_finding(last.result, situation))
    return " ".join(parts)


def _finding(result: Shown, situation: Situation) -> str:
    if result.is_empty and not isinstance(result.value, str):
        return "I found nothing."
    if found := extreme(situation):
        records = [found.table.records[at] for at in found.places]
        names = " and ".join(str(record[found.label]) for record in records)
        return f"The {'highest' if found.is_highest else 'lowest'} is {records[0][found.field]}, for {names}."
    table = next(iter(result.tables), None)
    if (
        not table
        or len(table.records) == 1
        or (len(result.text) <= _MOST_RESULT_CHARS and not cues_of(situation.request).counting)
    ):
        return f"The result is: {_shown(result.value)}"
    matches = table.matches(terms(situation.request))
    best = [record for record, match in zip(table.records, matches, strict=True) if match == max(matches) > 0]
    listed = f"The result lists {result.total or len(table.records)}."
    if not result.total and cues_of(situation.request).counting and (named := filters(table, situation)):
        count = len(passing(table, situation))
        return f"{count} of the {len(table.records)} listed match {' and '.join(named)}."
    return f"{listed} The closest is: {_shown(best[0])}" if len(best) == 1 else listed


def _action(call: Call, situation: Situation) -> str:
    identifiers = situation.identifiers(call)
    values = []
    for key, value in call.arguments.items():
        reference = situation.reference(value) if key in identifiers else None
        others = (
            {k: v for k, v in reference.record.items() if k != reference.field and v not in (key, value)}
            if reference
            else {}
        )
        described = f" ({_cut(record_text(others), _MOST_RECORD_CHARS)})" if record_text(others) else ""
        values.append(f"{spelled(key)} {json.dumps(value, ensure_ascii=False)}{described}")
    return spelled(call.name) + (f" with {', '.join(values)}" if values else "")


def _shown(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict):
        cells = ((key, cell) for key, cell in value.items() if cell is not None)
        value = ", ".join(
            f"{key} {c if isinstance(c, str) else json.dumps(c, ensure_ascii=False)}" for key, c in cells
        )
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return excerpt(text, _MOST_RESULT_CHARS).rstrip(".") + "."


def _cut(text: str, limit: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0] + " ..."
