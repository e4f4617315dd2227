"""The numbers that an answer may give: those in the results, and the counts and extremes that follow."""

import re
from collections import Counter
from typing import NamedTuple

from needle.agent.choosing.results import Table, record_text
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import terms

NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_SUPERLATIVE = re.compile(
    r"(?<!at )\b(?:(most|highest|largest|biggest|greatest)|fewest|least|lowest|smallest)\b(?! recent)", re.I
)


class Extreme(NamedTuple):
    is_highest: bool
    table: Table
    label: str  # the field that names each record
    field: str  # the one that is compared
    places: list[int]  # of the records that have the extreme value


def extreme(situation: Situation) -> Extreme | None:
    """What a question for the most or the least is about, if there is only one way to read it."""
    words, tables = list(_SUPERLATIVE.finditer(situation.request)), situation.steps[-1].result.tables
    if len(words) != 1 or not tables or len(records := (table := tables[0]).records) < 2:
        return None
    wanted = terms(situation.request)
    fields = [key for key in records[0] if all(type(each.get(key)) in (int, float) for each in records)]
    fields = [key for key in fields if "id" not in terms(key)]
    if len(records[0]) > 2:
        fields = [key for key in fields if terms(key) & wanted]
    labels = [key for key in table.keys if isinstance(records[0][key], str)]
    # A request that names some of the records may ask about those alone.
    if (
        len(fields) != 1
        or not labels
        or len(set(table.matches(wanted))) > 1
        or situation.steps[-1].result.total
    ):
        return None
    values = [record[fields[0]] for record in records]
    best = max(values) if words[0][1] else min(values)
    label = next((key for key in labels if "id" not in terms(key)), labels[0])
    return Extreme(
        bool(words[0][1]), table, label, fields[0], [at for at, v in enumerate(values) if v == best]
    )


def numbers_in(text: str) -> set[float]:
    return {float(number.replace(",", "")) for number in NUMBER.findall(text)}


def is_among(text: str, stated: set[float]) -> bool:
    """A number may be rounded, or be given as a percentage, from cents, or on the other clock."""
    value, decimals = float(text.replace(",", "")), len(text.partition(".")[2])
    forms = (
        stated
        | {each * 100 for each in stated if each < 1}
        | {each / 100 for each in stated if decimals == 2}
    )
    is_hour = 1 <= value <= 11 and value + 12 in stated
    return is_hour or any(round(form, decimals) == value for form in forms)


def record_counts(situation: Situation) -> set[float]:
    """How many records each result has, in all and with each value that the request names."""
    wanted, counts = terms(situation.request), {float(len(situation.changes))} - {0.0}
    for step in situation.steps:
        if step.result.total:  # what was left out cannot be counted
            counts.add(float(step.result.total))
            continue
        if isinstance(step.result.value, list) or step.result.is_empty:
            counts.add(float(len(step.result.value) if not step.result.is_empty else 0))
        for table in step.result.tables:
            named = [wanted & terms(record_text(record)) for record in table.records]
            counts |= {
                float(len(named)),
                *map(float, Counter(term for each in named for term in each).values()),
            }
            counts |= {
                float(len(cell))
                for record in table.records[:1]
                for cell in record.values()
                if isinstance(cell, list)
            }
    return counts


def stated_amounts(situation: Situation) -> set[float] | None:
    """The numbers that could answer "how many", other than counts. None if a result has no records."""
    amounts: set[float] = set()
    for step in situation.steps:
        if isinstance(step.result.value, str) or not step.result.tables:
            return None
        for table in step.result.tables:
            matches = table.matches(terms(situation.request))
            best = [r for r, match in zip(table.records, matches, strict=True) if match == max(matches)]
            cells = (cell for record in best[:3] for key, cell in record.items() if key != "id")
            amounts |= numbers_in(" ".join(str(cell) for cell in cells if len(best) <= 3))
    return amounts
