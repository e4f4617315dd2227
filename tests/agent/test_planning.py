import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent.chat.conversation import Call, Message
from needle.agent.planning import Plan, PlannedCall, is_mentioned


def planned(*calls):
    return [PlannedCall(call, 1.0) for call in calls]


def add(a, b):
    return Call("add", {"a": a, "b": b})


def weather(city, **more):
    return Call("weather", {"city": city, **more})


def receipt(code):
    return Call("send_receipt", {"booking_code": code, "to": "lee@example.org"})


TICKETS = "Book 2 tickets for event 812 and send the receipt to lee@example.org"


@pytest.mark.parametrize(
    ("query", "calls", "ready"),
    [
        ("add 3 and 5, then add 2", [add(3, 5), add(2, 3)], 1),
        ("add 3 and 5, then add 2", [add(3, 5), add(3, 2)], 1),
        ("add 3 and 5, then add 2", [add(3, 5), add(8, 2)], 1),
        ("add 7 and 7, then add 7", [add(7, 7), add(7, 7)], 1),
        ("add 3 and 5, and 3 and -4.5", [add(3, 5), add(3, -4.5)], 2),
        (
            "oslo, lima and rome in °C",
            [weather(city, unit="celsius") for city in ("Oslo", "Lima", "Rome")],
            3,
        ),
        ("where is Ada, and the weather there", [Call("find", {"who": "Ada"}), weather("Ada")], 1),
        ("where is Ada, and the weather there", [Call("find", {"who": "Ada"}), weather("London")], 1),
        (TICKETS, [Call("book", {"event": 812, "count": 2}), receipt("812")], 1),
        (TICKETS, [Call("book", {"event": "812", "count": 2}), receipt(812)], 1),
        (TICKETS, [Call("book", {"event": 812, "count": 2}), receipt("event 812")], 1),
        (TICKETS, [Call("book", {"event": 812, "count": 2}), receipt("81")], 1),
        (TICKETS + " for AB7", [Call("book", {"event": 812, "count": 2}), receipt("AB7")], 2),
        ("Oslo, there, Lima", [weather("Oslo"), weather("Paris"), weather("Lima")], 1),
        ("the weather in Oslo and the time", [weather("Oslo"), Call("time", {})], 2),
    ],
)
def test_calls_run_together_while_their_values_were_stated(query, calls, ready):
    plan = Plan()
    assert plan.release(planned(*calls), [Message("user", query)]) == planned(*calls[:ready])
    assert plan.held == planned(*calls[ready:])


AFTER_ONE = [
    Message("user", "add 3 and 5, add 2, add 1"),
    Message("assistant", "", (add(3, 5),)),
    Message("tool", "8"),
]


def test_a_held_call_is_replaced_by_its_rewriting_and_the_rest_of_the_plan_stays():
    plan = Plan(planned(add(2, 3), add(5, 1)))
    assert plan.release(planned(add(8, 2)), AFTER_ONE) == planned(add(8, 2))
    assert plan.held == planned(add(5, 1))


def test_a_model_that_repeats_itself_falls_back_on_its_plan():
    assert Plan(planned(add(8, 2))).release(planned(add(3, 5)), AFTER_ONE) == planned(add(8, 2))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, 0.00002) for text in ("lr 2e-5", "2E-05", "0.2e-4,", "2 x 10^-5", "lr=.00002")],
        *[(text, 1200) for text in ("$1,200.00", "1_200", "1 200", "1.200", "1.2k", "12 hundred", "0x4B0")],
        *[(text, 2_500_000) for text in ("2.5M", "2.5 million", "25,00,000", "2.5e+6")],
        *[(text, 0.07) for text in ("7%", "7 per cent", "0,07", "seven percent", "7/100")],
        ("7%", 7),
        ("5 m", 5),
        ("1 1/2 cups", 1.5),
        ("ids 1,200", [1, 200]),
        ("a table for one", 1),
        ("Twenty-five", 25),
        ("two thousand one hundred and five", 2105),
        ("a hundred", 100),
    ],
)
def test_a_number_is_stated_in_any_spelling(text, value):
    assert is_mentioned(value, text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2e-5", 5),
        ("2e-5", 2),
        ("5 km", 5000),
        ("that one", 1),
        ("often", 10),
        ("1.5", 0.5),
        ("twenty-five", 5),
    ],
)
def test_a_part_of_a_number_is_not_stated(text, value):
    assert not is_mentioned(value, text)


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e299, 1e299), st.integers(0, 10**15))
def test_the_ways_in_which_python_writes_a_number_state_it(fraction, whole):
    assert all(is_mentioned(fraction, f"use {text}.") for text in (fraction, f"{fraction:.17E}"))
    assert all(is_mentioned(whole, f"use {whole:{style}}.") for style in ("", ",", "_", "#x"))
