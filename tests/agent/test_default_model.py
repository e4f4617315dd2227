"""The default weights, with default settings, end to end."""

from typing import Annotated, Literal

import pandas as pd
import pydantic
import pytest

import needle
from needle import Field, Needle
from needle.agent.backends.local import LocalBackend
from needle.model.engine import processor
from needle.model.files.hub import GRANITE

pytestmark = pytest.mark.weights


def get_weather(location: str):
    return f"Sunny in {location}"


def add(a, b):
    return a + b


def multiply(x, y):
    return x * y


def test_a_plain_function():
    response = Needle([get_weather]).run("What is the weather in Paris?", max_steps=5)
    assert response["results"] == ["Sunny in Paris"]
    assert "sunny" in response["text"].lower()
    assert response["steps"][0]["confidence"] > 0.9


def test_a_cpu_runs_it_in_int8_unless_told_otherwise():
    precisions = [LocalBackend(quantize=each).model.engine.config.precision for each in (None, "none")]
    assert precisions == ["int8" if processor.is_cpu() else "bfloat16", "bfloat16"]


def test_independent_requests_give_every_call():
    assert len(Needle([get_weather]).complete("weather in Paris and Rome")["function_calls"]) == 2
    assert Needle([get_weather]).run("weather in Paris and Rome")["results"] == [
        "Sunny in Paris",
        "Sunny in Rome",
    ]


def test_a_decorated_function():
    @needle.tool
    def get_weather(city: str):
        """Get the current weather for a city."""
        return {"city": city, "temp_c": 27, "sky": "clear"}

    response = Needle([get_weather]).run("What's the weather like in Lagos right now?")
    assert response["results"] == [{"city": "Lagos", "temp_c": 27, "sky": "clear"}]


@pytest.mark.parametrize(("a", "b", "c"), [(3, 5, 2), (120, 47, 13), (7, 7, 7)])
def test_a_chain_uses_the_real_result(a, b, c):
    response = Needle([add, multiply]).run(f"First add {a} and {b}, then multiply the result by {c}.")
    assert response["results"] == [a + b, (a + b) * c]


@pytest.mark.parametrize("weights", [None, GRANITE])
def test_a_failing_tool(weights):
    def flaky_api(query):
        raise ConnectionError("API timeout")

    response = Needle([flaky_api], weights=weights).run("Query the flaky API")
    assert response["results"] == [{"error": "API timeout"}]


def test_an_unannotated_parameter_gets_the_requests_words():
    def flaky_api(query): ...

    [call] = Needle([flaky_api]).complete("Query the flaky API")["function_calls"]
    assert call["arguments"]["query"].lower() in "query the flaky api"


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("How many crates did West pick?", "9"),
        ("How many did Hill pick?", "1"),
        ("Which orchard picked the most crates?", "West"),
        ("Which one had the fewest?", "Hill"),
    ],
)
def test_it_answers_from_a_grouped_table(query, answer):
    frame = pd.DataFrame({"orchard": ["East", "West", "West", "Hill"], "crates": [7, 4, 5, 1]})

    def crates_by_orchard():
        """Get the total number of crates picked in each orchard."""
        return frame.groupby("orchard")["crates"].sum()

    text = Needle([crates_by_orchard]).run(query)["text"]
    assert answer in text and "East" not in text


def test_it_looks_an_id_up():
    def search_contact(name: str):
        """Find a contact's id by name."""
        return {"contact_id": "c-204"}

    def send_message(contact_id: str, text: str):
        """Send a text message to a contact id."""
        return {"sent_to": contact_id}

    response = Needle([search_contact, send_message]).run("Text Maria that I'm late")
    assert response["results"] == [{"contact_id": "c-204"}, {"sent_to": "c-204"}]
    assert response["stop_reason"] == "answered"


def test_a_first_call_that_only_prepares_the_request_is_not_declined():
    def search_contact(name: str):
        """Find a contact's id by name."""

    def send_message(contact_id: str, text: str):
        """Send a text message to a contact id."""

    response = Needle([search_contact, send_message, get_weather]).complete(
        "Text Maria that I'm running late."
    )
    assert response["function_calls"] == [{"name": "search_contact", "arguments": {"name": "Maria"}}]


def test_it_declines_in_words_and_still_calls_for_the_twin():
    def set_lights(room: Literal["kitchen", "bedroom", "hall"], on: bool): ...

    def set_temperature(degrees: Annotated[int, Field(le=30)]): ...

    refused = [
        "don't turn on the kitchen lights",
        "order a pizza",
        "turn on the garage lights",
        "change the temperature",
    ]
    *declined, twin = Needle([set_lights, set_temperature]).complete_batch(
        [*refused, "turn on the kitchen lights"]
    )
    assert [(response["type"], bool(response["text"])) for response in declined] == [("respond", True)] * 4
    assert twin["function_calls"] == [{"name": "set_lights", "arguments": {"room": "kitchen", "on": True}}]


def test_a_decline_gives_the_true_reason():
    def set_temperature(degrees: Annotated[int, Field(le=30)]):
        """Set the thermostat."""

    queries = [
        "order a pizza",
        "don't set the temperature to 21",
        "change the temperature",
        "set the temperature to 40",
    ]
    agent = Needle([set_temperature])
    *declined, twin = agent.complete_batch([*queries, "set the temperature to 21"])
    reasons = [response.get("decline", {}).get("reason") for response in declined]
    assert reasons == ["no_tool", "negated", "missing_value", "out_of_range"]
    assert twin["function_calls"] == [{"name": "set_temperature", "arguments": {"degrees": 21}}]
    assert twin["confidence"] > 0.8


def test_the_first_model_still_calls_and_declines():
    agent = Needle([get_weather], weights="needle:tuned-1")
    called, declined = agent.complete_batch(["What is the weather in Paris?", "order a pizza"])
    assert called["function_calls"] == [{"name": "get_weather", "arguments": {"location": "Paris"}}]
    assert declined["type"] == "respond" and "decline" not in declined


def test_real_characters_come_through():
    def add_contact(name: str): ...

    def add_reminder(text: str): ...

    contact, reminder = Needle([add_contact, add_reminder]).complete_batch(
        ["add Tomás Rivera", "提醒我买牛奶"]
    )
    assert contact["function_calls"][0]["arguments"] == {"name": "Tomás Rivera"}
    assert "牛奶" in reminder["function_calls"][0]["arguments"]["text"]


def test_an_impossible_value_is_never_a_confident_substitute():
    def set_colour(colour: Literal["red", "green"]): ...

    def set_temperature(degrees: Annotated[int, Field(le=30)]): ...

    queries = ["make it blue", "set the temperature to 40", "set the temperature to 21"]
    *impossible, possible = Needle([set_colour, set_temperature]).complete_batch(queries)
    assert all(not response["function_calls"] or response["confidence"] < 0.5 for response in impossible)
    assert possible["function_calls"] == [{"name": "set_temperature", "arguments": {"degrees": 21}}]
    assert possible["confidence"] > 0.8


def test_extract_gives_a_typed_object():
    class Person(pydantic.BaseModel):
        name: str
        age: int

    assert needle.extract("John Smith is 34 years old.", Person) == Person(name="John Smith", age=34)
    assert needle.extract("John Smith is 34 years old.", Person, max_new_tokens=3) is None


def test_a_failed_search_is_not_followed_by_an_unrelated_call():
    def search_contact(name: str):
        """Find a contact's id by name."""
        raise LookupError(f"nobody called {name} is in the address book")

    def send_message(contact_id: str, text: str):
        """Send a text message to a contact id."""

    response = Needle([search_contact, send_message, get_weather]).run("Find the contact Ingrid.")
    assert [step["name"] for step in response["steps"]] == ["search_contact"]
