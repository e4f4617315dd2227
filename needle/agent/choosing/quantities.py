"""The numbers that an answer may give: those in the results, and the counts and extremes that follow."""

import re
from collections import Counter, defaultdict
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
    thousands = {1000 * float(number) for number in re.findall(r"\b(\d+(?:\.\d+)?)[kK]\b", text)}
    return {float(number.replace(",", "")) for number in NUMBER.findall(text)} | thousands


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


def filters(table: Table, situation: Situation) -> dict[str, list[int]]:
    """The values that the request names, such as a state, each with the places of its records."""
    wanted, found = terms(situation.request), defaultdict(list)
    for place, record in enumerate(table.records):
        for key, cell in record.items():
            value = key if cell is True else cell
            if key not in table.keys and isinstance(value, str) and terms(value) and terms(value) <= wanted:
                found[value].append(place)
    return {value: places for value, places in found.items() if len(places) < len(table.records)}


def record_counts(situation: Situation) -> set[float]:
    """How many records each result has, in all and with the terms or the values that the request names."""
    wanted, counts = terms(situation.request), {len(situation.changes)} - {0}
    for result in (step.result for step in situation.steps):
        if result.total:  # what was left out cannot be counted
            counts.add(result.total)
        elif result.is_empty or (isinstance(result.value, list) and not result.tables):
            counts.add(0 if result.is_empty else len(result.value))
        for table in () if result.total else result.tables:
            named = Counter(term for record in table.records for term in wanted & terms(record_text(record)))
            counts |= {len(table.records), *named.values(), len(passing(table, situation))}
            gaps = Counter(key for record in table.records for key, cell in record.items() if cell is None)
            counts |= set(gaps.values())
            counts |= {len(cell) for cell in table.records[0].values() if isinstance(cell, list)}
    return set(map(float, counts))


def passing(table: Table, situation: Situation) -> set[int]:
    """The places of the records that have every value that the request names."""
    return set(range(len(table.records))).intersection(*filters(table, situation).values())


def is_unfiltered_total(number: str, situation: Situation) -> bool:
    """Whether it counts the whole of a bare listing, where the request asks for some of it."""
    step = situation.steps[-1]
    tables = () if step.call.arguments else step.result.tables[:1]
    return any(number == str(len(table.records)) and filters(table, situation) for table in tables)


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
