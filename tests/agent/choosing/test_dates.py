"""The days that a request means, and the candidates that follow from them."""

from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.candidates import edited, is_stated, is_suspect
from needle.agent.choosing.dates import meant_days
from needle.agent.choosing.situation import Situation

TUESDAY = "Today is Tuesday 2026-04-14."
PROPERTIES = {"day": {"type": "string"}}
MOVE = {"name": "move", "description": "", "parameters": {"properties": PROPERTIES, "required": ["day"]}}


@pytest.mark.parametrize(
    ("words", "days"),
    [
        ("tmrw", ["04-15"]),
        ("the day after tomorrow", ["04-16"]),
        ("it came yesterday", ["04-13"]),
        ("in 3 weeks", ["05-05"]),
        ("ten days from now", ["04-24"]),
        ("a fortnight from today", ["04-28"]),
        ("two days ago", ["04-12"]),
        ("on Friday", ["04-17", "04-10"]),
        ("next fri", ["04-24", "04-17"]),
        ("Monday next week", ["04-20"]),
        ("last Tuesday", ["04-07"]),
        ("by the end of the month", ["04-30"]),
        ("the 3rd", ["05-03", "04-03"]),
        ("the 3rd of June", []),
        ("hire it for 3 days", []),
        ("the monitor in the sunroom", []),
    ],
)
def test_the_days_that_words_mean(words, days):
    assert meant_days(words, TUESDAY) == tuple(f"2026-{day}" for day in days)


@pytest.mark.parametrize(
    ("system", "days"),
    [
        ("It is April 14th, 2026.", ("2026-04-15",)),
        ("date: 14 Apr 2026", ("2026-04-15",)),
        ("Monday 10/04/2028", ("2028-04-11",)),
        ("10/04/2028", ()),
        ("The sale runs from 2026-04-14 to 2026-04-20.", ()),
        ("9999-12-31", ()),
        ("", ()),
    ],
)
def test_today_is_read_only_if_it_is_plain(system, days):
    assert meant_days("tomorrow", system) == days


@settings(derandomize=True, max_examples=50)
@given(st.dates(date(1990, 1, 1), date(2090, 1, 1)), st.integers(1, 7))
def test_a_weekday_is_the_next_one_of_that_name(today, ahead):
    day = today + timedelta(ahead)
    assert meant_days(f"on {day:%A}", f"{today:%A, %d %B %Y}")[0] == day.isoformat()


def test_a_miscounted_day_is_doubted_and_the_meant_one_is_offered():
    situation = Situation(Conversation((MOVE,), (Message("user", "make it 2pm in 3 weeks"),), TUESDAY), {})
    wrong, right = (Call("move", {"day": f"2026-{day} 14:00"}) for day in ("04-21", "05-05"))
    assert is_suspect(wrong, situation) and not is_suspect(right, situation)
    assert ("other date", (right,)) in edited([(wrong,)], situation)
    assert is_stated(right.arguments["day"], "day", situation)
