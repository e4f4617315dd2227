"""Runs whose final answer has a given form, and runs in a batch."""

import asyncio
import dataclasses
import json
from typing import TypedDict

import pydantic
import pytest
from scripted_backend import ScriptedBackend, response

from needle import Needle, tool
from needle.errors import ToolError


class Sum(pydantic.BaseModel):
    total: int

    @pydantic.field_validator("total")
    @classmethod
    def is_not_negative(cls, total):
        assert total >= 0, "it must not be negative"
        return total


class Nothing(pydantic.BaseModel):
    pass


SumRecord = dataclasses.make_dataclass("SumRecord", [("total", int)])
SumDict = TypedDict("SumDict", {"total": int})  # noqa: UP013


def add(a: int, b: int):
    return a + b


def adding(conversation):
    """Adds 1 to the query, says so in words, and then gives JSON."""
    query, *later = conversation.messages
    if not later:
        return response({"name": "add", "arguments": {"a": int(query.content), "b": 1}})
    if later[-1].role == "tool":
        return response(text=f"It is {later[-1].content}.", confidence=0.3)
    return response(text=json.dumps({"total": int(later[1].content)}), confidence=1.0)


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.setattr("needle.agent.core.LocalBackend", backend := ScriptedBackend(adding))
    return backend


def saying(backend, *turns):
    left = [response(text=turn) if isinstance(turn, str) else turn for turn in turns]
    backend.reply = lambda _: left.pop(0)


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (Sum, Sum(total=3)),
        (SumRecord, SumRecord(3)),
        (SumDict, {"total": 3}),
        (Sum.model_json_schema(), {"total": 3}),
        ({"type": "object"}, {"total": 3}),
    ],
)
def test_the_tools_are_called_as_ever_and_then_the_answer_is_typed(backend, schema, expected):
    done = Needle([add]).run("2", output=schema)
    assert (done["output"], done["results"], done["stop_reason"]) == (expected, [3], "answered")
    assert (done["text"], done["confidence"]) == ('{"total": 3}', 0.3)
    asked = [(bool(each.options.answer_schema), each.options.tool_choice) for each in backend.requests]
    assert asked == [(False, "auto"), (False, "auto"), (True, "none")]


def test_every_kind_of_run_gives_the_same_response(backend):
    def steady(done):
        return done | {"steps": [step | {"seconds": 0} for step in done["steps"]]}

    queries = list("2468135")
    alone = [steady(Needle([add]).run(query, output=Sum)) for query in queries]
    assert list(map(steady, (agent := Needle([add])).run_batch(queries, output=Sum))) == alone
    assert steady(asyncio.run(agent.arun("2", output=Sum))) == alone[0]
    *_, done = Needle([add]).stream("2", tokens=True, output=Sum)
    assert steady(done["response"]) == alone[0]
    assert "output" not in agent.run_batch(["2"])[0]


def test_a_later_run_of_a_batch_does_not_change_an_earlier_ones_result(backend):
    seen = []
    done = Needle({"add": lambda a, b: seen.append(a) or seen}).run_batch(["1", "2"])
    assert sorted(len(each["results"][0]) for each in done) == [1, 2]


def test_with_no_tools_the_first_turn_is_the_output_and_the_next_is_free(backend):
    saying(backend, "{}", "Hello.")
    agent = Needle()
    assert agent.run("go", output=Nothing)["output"] == Nothing()
    agent.complete("hi")
    assert [bool(each.options.answer_schema) for each in backend.requests] == [True, False]
    assert backend.asked[0].messages[0].content.startswith("go\n\nAnswer with a JSON object")


def test_a_refused_answer_is_asked_for_once_more_with_the_reason(backend):
    saying(backend, '{"total": -1}', '{"total": 1}', '{"total": -1}', "no")
    assert Needle().run("go", output=Sum)["output"] == Sum(total=1)
    assert "must not be negative" in backend.asked[-1].messages[-1].content
    failed = Needle().run("go", output=Sum)
    assert (failed["output"], failed["error_code"], failed["stop_reason"]) == (
        None,
        "invalid_answer",
        "error",
    )


def test_a_run_that_ends_otherwise_has_no_output_and_a_decline_is_kept(backend):
    assert Needle([add]).run("2", max_steps=0, output=Sum)["output"] is None
    saying(backend, response(text="I cannot.", decline={"reason": "no_tool"}), '{"total": 1}')
    assert Needle([add]).run("2", output=Sum)["decline"] == {"reason": "no_tool"}
    saying(backend, response(error_code="truncated"))
    assert Needle().run("2", output=Sum)["error_code"] == "truncated"
    with pytest.raises(ToolError):
        Needle().run("2", output=list[int])


def test_a_scripted_answer_that_fits_is_the_output():
    class Scripted(Needle):
        def complete(self, text, max_new_tokens=256):
            return {"type": "respond", "text": '{"total": 5}' if text == "go" else "unasked"}

    assert Scripted([add]).run("go", output=Sum)["output"] == Sum(total=5)


def test_a_confirmed_run_goes_on_to_its_output_within_its_steps(backend):
    doubtful = response({"name": "add", "arguments": {"a": 2, "b": 1}}, confirm_below=0.9)
    saying(backend, doubtful, "3", '{"total": 3}', doubtful, doubtful)
    agent = Needle([tool(add, name="add", read_only=False)], max_steps=1)
    asked = agent.run("2", output=Sum)
    assert (asked["stop_reason"], asked["output"]) == ("needs_confirmation", None)
    done = agent.confirm()
    assert (done["stop_reason"], done["output"], done["results"]) == ("answered", Sum(total=3), [3])
    *_, event = agent.stream("2", tokens=True, output=Sum)
    assert event["response"]["stop_reason"] == "needs_confirmation"
    assert {"stop_reason": "max_steps", "output": None}.items() <= agent.confirm().items()
