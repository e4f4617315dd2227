"""The days that a request's English words may mean, counted from the day that the system prompt gives.

A small model knows where a date belongs, but is poor at working it out.
"""

import calendar
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache

from needle.agent.choosing.words import NUMBER_WORDS

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")  # in any locale
_WEEKDAYS = [name[:3].lower() for name in WEEKDAYS]
_COUNTS = ("a", *NUMBER_WORDS[1:])
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_TODAY = [
    re.compile(rf"\b{pattern}(?!\d)")
    for pattern in (
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
        rf"{_DAY} (?:of )?{_MONTH},? (?P<year>\d{{4}})",
        rf"{_MONTH} {_DAY},? (?P<year>\d{{4}})",
        r"(?P<day>\d\d?)[./](?P<month>\d\d?)[./](?P<year>\d{4})",
        r"(?P<month>\d\d?)/(?P<day>\d\d?)/(?P<year>\d{4})",
    )
]
_WEEKDAY = r"\b(mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b"
_NEAR = {
    r"day after (?:tomorrow|tmrw)": 2,
    r"day before yesterday": -2,
    r"(?<!after )(?:tomorrow|tmrw?|tomoz?)": 1,
    r"(?<!before )yesterday|last night": -1,
    r"(?<!from )(?<!week )today|tonight|this (?:morning|afternoon|evening)": 0,
}
_UNIT_DAYS = {"day": 1, "week": 7, "fortnight": 14}
_SPAN = re.compile(
    rf"\b(in )?(\d{{1,3}}|{'|'.join(_COUNTS)}) (day|week|fortnight)s?'?"
    r"( ago| from now|(?: from)? to(?:day|morrow))?\b"
)
_MONTH_END = re.compile(r"\b(?:end|last day) of (?:the |this |(next ))?month\b")
_ORDINAL = re.compile(rf"\bthe (\d\d?)(?:st|nd|rd|th)\b(?! (?:of )?(?:{'|'.join(_MONTHS)}))")
ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(?!\d)")


@lru_cache(maxsize=256)
def meant_days(request: str, system: str) -> tuple[str, ...]:
    """In ISO form. Where words have two readings, the usual one comes first."""
    today = _today(system.lower())
    with suppress(OverflowError, ValueError):  # past the calendar's ends
        return tuple(dict.fromkeys(map(date.isoformat, _readings(request.lower(), today)))) if today else ()
    return ()


def _today(system: str) -> date | None:
    """There is none if the prompt has several days, or one that reads two ways and names no weekday."""
    days = set()
    for match in (match for pattern in _TODAY for match in pattern.finditer(system)):
        month = int(match["month"]) if match["month"].isdigit() else _MONTHS.index(match["month"]) + 1
        with suppress(ValueError):
            days.add(date(int(match["year"]), month, int(match["day"])))
    if len(days) > 1:
        named = {name[:3] for name in re.findall(_WEEKDAY, system)}
        days = {day for day in days if _WEEKDAYS[day.weekday()] in named}
    return days.pop() if len(days) == 1 else None


def _readings(request: str, today: date) -> Iterator[date]:
    yield from (today + timedelta(days) for days in _offsets(request, today))
    for match in _MONTH_END.finditer(request):
        yield _in_month(today, bool(match[1]), 31)
    for day in filter(None, map(int, _ORDINAL.findall(request))):
        yield from (_in_month(today, later, day) for later in ((0, -1) if day >= today.day else (1, 0)))


def _offsets(request: str, today: date) -> Iterator[int]:
    for is_ahead, count, unit, after in _SPAN.findall(request):
        days = _UNIT_DAYS[unit] * (int(count) if count.isdigit() else max(_COUNTS.index(count), 1))
        if is_ahead or after:
            yield -days if after == " ago" else days + after.endswith("tomorrow")
    yield from (days for words, days in _NEAR.items() if re.search(rf"\b(?:{words})\b", request))
    for which, name, week in re.findall(rf"(?:\b(last|next) )?{_WEEKDAY}( (?:of )?next week)?", request):
        in_week = _WEEKDAYS.index(name[:3]) - today.weekday()
        ahead, behind = in_week % 7 or 7, -(-in_week % 7 or 7)
        if which == "last" or week:
            yield in_week + 7 if week else behind
        else:
            yield from (in_week + 7, ahead) if which else (ahead, behind if in_week else 0)


def _in_month(today: date, months_later: int, day: int) -> date:
    """A day past the month's end is its last."""
    year, month = divmod(today.year * 12 + today.month - 1 + months_later, 12)
    return date(year, month + 1, min(day, calendar.monthrange(year, month + 1)[1]))
