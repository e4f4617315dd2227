"""Draws the value of a parameter that names no record, with the way in which a request gives it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from random import Random
from statistics import median_low
from typing import Any, NamedTuple

from needle.agent.choosing.dates import ISO_DAY, WEEKDAYS, meant_days
from needle.agent.choosing.words import terms
from needle.agent.schema.validation import value_errors
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import is_number, name_words, parameter_schemas
from needle.training.synthesis.draws import bounds
from needle.training.synthesis.planned.briefs import Given, How
from needle.training.synthesis.planned.records import Collection
from needle.training.synthesis.source import Skip

Parameter = tuple[str, str]  # a tool's name, and the parameter's

_DAY_FORM = re.compile(r"yyyy-mm-dd|iso[ -]?8601|iso date", re.IGNORECASE)
_OTHER_DAY_FORM = re.compile(r"(dd|mm)[/.-](dd|mm)[/.-]yy|yyyy[/.]?mm", re.IGNORECASE)
_DAY_WORDS = {"date", "day", "on", "due", "by", "until", "deadline", "night", "since", "when", "expires"}
_TIME_WORDS = {"time", "start", "end", "at"}
_RANGE = re.compile(r"(?<![\w-])(-?\d+(?:\.\d+)?)(?: to |-| and )(\d+(?:\.\d+)?)(?![\w-])")
_NEAR_DAYS = ("tomorrow", "today", "the day after tomorrow", "the end of the month", "the end of next month")
_SOME_DAY = date(2026, 3, 2)  # for tools whose records have no dates


class Drawn(NamedTuple):
    value: Any
    given: Given


def form_of(tool: Schema, name: str) -> str:
    """One of "choice", "date", "date-time", "time" and "free"."""
    schema, words = parameter_schemas(tool)[name], set(name_words(name))
    own, both = schema.get("description", ""), f"{schema.get('description', '')} {tool['description']}"
    if "enum" in schema or schema.get("type") == "boolean":
        return "choice"
    if schema.get("type") != "string" or _OTHER_DAY_FORM.search(both):
        return "free"
    if schema.get("format") in ("date", "date-time"):
        return str(schema["format"])
    if "HH:MM" in own.upper() or (words & _TIME_WORDS and "HH:MM" in both.upper()):
        return "date-time" if _DAY_FORM.search(own) else "time"
    is_day = _DAY_FORM.search(own) or "date" in words or (words & _DAY_WORDS and _DAY_FORM.search(both))
    return "date" if is_day else "free"


def item_type(tool: Schema, name: str) -> Any:
    """The type of a parameter, or of its items if it is a list."""
    schema = parameter_schemas(tool).get(name, {})
    items = schema.get("items") if schema.get("type") == "array" else schema
    return items.get("type") if isinstance(items, dict) else None


def as_argument(tool: Schema, name: str, value: Any) -> Any:
    """A field's value, in the type of the parameter."""
    if isinstance(value, list):
        return value
    if (kind := item_type(tool, name)) == "string" or (kind == "integer" and str(value).isdecimal()):
        value = str(value) if kind == "string" else int(value)
    is_list = parameter_schemas(tool).get(name, {}).get("type") == "array"
    return [value] if is_list and not isinstance(value, list) else value


class Arguments:
    def __init__(self, invented: Mapping[Parameter, Sequence[Any]]):
        self.invented = invented  # by a model
        self.accepted: dict[Parameter, list[Any]] = {}  # for the parameters that refuse other values
        self.collections: Sequence[Collection] = ()
        self.present = (
            _SOME_DAY  # among the records' days, since a tool may refuse one far from its own today
        )

    def learn(self, collections: Sequence[Collection]) -> None:
        self.collections = collections
        cells = (str(value) for each in collections for r in each.records for value in r.values())
        days = [day for cell in cells if ISO_DAY.match(cell) and (day := meant_days("today", cell[:10]))]
        plausible = [day[0] for day in days if "1990" < day[0] < "2100"]  # 9999 stands for "never"
        self.present = date.fromisoformat(median_low(plausible)) if plausible else _SOME_DAY

    def names(self, tool: Schema, references: Sequence[str], rng: Random) -> list[str]:
        """The required parameters, and some of the others."""
        schemas, required = parameter_schemas(tool), tool["parameters"].get("required", [])
        optional = [name for name in schemas if name not in required]
        chosen = [name for name in optional if rng.random() < min(0.35, 1.2 / len(optional))]
        # A tool that changes only the fields that it is given does nothing without one.
        settable = [name for name in optional if schemas[name].get("default") is None]
        if references and len(settable) > 1 and not chosen and set(required) <= set(references):
            chosen = [rng.choice(settable)]
        return [name for name in schemas if name in required or name in chosen]

    def draw(self, tool: Schema, name: str, system: str | None, rng: Random) -> Drawn:
        """Relative dates are counted from the day in `system`, if it has one."""
        schema, form = parameter_schemas(tool)[name], form_of(tool, name)
        if form == "choice":
            is_optional = name not in tool["parameters"].get("required", ())
            members = [each for each in schema.get("enum", (True, False)) if each is not None]
            value = rng.choice(
                [m for m in members if not is_optional or m != schema.get("default")] or members
            )
            return Drawn(value, Given(name, How.CHOSEN, (value,)))
        if form == "free":
            value = self._free(tool, name, rng)
            return Drawn(value, Given(name, How.STATED, tuple(_leaves(value))))
        (day, day_words), (time, time_words) = self._day(system, rng), _time(rng)
        value, words = {
            "date": (day, day_words),
            "time": (time, time_words),
            "date-time": (_joined(day, time, schema.get("description", "")), f"{day_words} at {time_words}"),
        }[form]
        return Drawn(value, Given(name, How.STATED, (words,)))

    def _free(self, tool: Schema, name: str, rng: Random) -> Any:
        schema = parameter_schemas(tool)[name]
        seen = [
            value
            for each in self.collections
            for field in each.records[0]
            for value in each.column(field)
            if (terms(field) == terms(name) and field not in each.keys) or _sets(tool, name, field, value)
        ]
        invented = self.invented.get((tool["name"], name), ())
        pool = self.accepted.get((tool["name"], name)) or (
            seen if seen and rng.random() < 0.5 else invented or seen
        )
        if not pool:
            raise Skip(f"no value was found for {name}")
        value = rng.choice(pool)
        if is_number(value) and (tool["name"], name) not in self.accepted:
            value = _number_near(value, *_limits(tool, name), rng)
        value = as_argument(tool, name, value)
        if value_errors(schema, value, tool["parameters"].get("$defs")) or not list(_leaves(value)):
            raise Skip(f"no value that fits {name} was found")
        return value

    def _day(self, system: str | None, rng: Random) -> tuple[str, str]:
        weekday, count = rng.choice(WEEKDAYS), rng.randint(2, 12)
        words = rng.choice(
            [*_NEAR_DAYS, weekday, weekday, weekday.lower(), f"in {count} days", "in two weeks"]
        )
        if (meant := meant_days(words, system or "")) and rng.random() < 0.8:
            return meant[0], words
        day = self.present + timedelta(rng.randint(0, 120))
        return str(day), rng.choice([str(day), str(day), f"{day.day} {day:%B %Y}"])


def _sets(tool: Schema, name: str, field: str, value: Any) -> bool:
    """Whether the parameter is the new amount of the field, as in `set_fee(pounds)`."""
    is_amount = is_number(value) and item_type(tool, name) in ("integer", "number")
    return is_amount and bool(terms(field)) and terms(field) <= terms(tool["name"])


def _joined(day: str, time: str, description: str) -> str:
    """In the form that the description shows, or else in ISO's."""
    shown = re.search(r"DD([ T])HH:MM(:SS)?", description, re.IGNORECASE)
    return f"{day}{shown[1]}{time}{':00' * bool(shown[2])}" if shown else f"{day}T{time}:00"


def _time(rng: Random) -> tuple[str, str]:
    hour, minute = rng.randint(8, 20), rng.choice([0, 0, 15, 30, 30, 45])
    spoken = f"{(hour - 1) % 12 + 1}{f':{minute}' if minute else ''}{'am' if hour < 12 else 'pm'}"
    return (time := f"{hour:02}:{minute:02}"), rng.choice([time, spoken])


def _limits(tool: Schema, name: str) -> tuple[float, float]:
    """Those of the schema, or else of a description that gives a range, as in "from 1 to 10"."""
    schemas = parameter_schemas(tool)
    low, high = bounds(schemas[name])
    last_number = [key for key, each in schemas.items() if each.get("type") in ("integer", "number")][-1:]
    text = schemas[name].get("description") or tool["description"] * (last_number == [name])
    if math.isinf(low) and math.isinf(high) and (found := _RANGE.search(text)):
        return float(found[1]), float(found[2])
    return low, high


def _number_near(value: float, low: float, high: float, rng: Random) -> float:
    if not low <= value <= high and math.isfinite(low) and math.isfinite(high):
        value = round(rng.uniform(low, high))
    is_year = isinstance(value, int) and 1900 < value < 2100
    new = value + rng.randint(-3, 3) if is_year else float(f"{value * rng.uniform(0.6, 1.5):.2g}")
    if not is_year and rng.random() < 0.2:  # a tool may refuse more than a record has
        new = max(1, round(value / 10))
    new = round(new) if float(value).is_integer() else new
    return new if new and low <= new <= high and rng.random() < 0.7 else value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, bool) or value in (None, ""):
        raise Skip("a request cannot state a nested flag or an empty value")
    else:
        yield value
