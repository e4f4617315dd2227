import dataclasses
import json
import random
import sys
import uuid
from datetime import datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
from eval_support import ScriptedModel, call, run
from scripted_backend import response

from needle.agent.catalogue import build_catalogue
from needle.agent.execution import invoke
from needle.errors import DataError
from needle.training.evaluation.matching import Matcher
from needle.training.evaluation.scoring import score_turn


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


@dataclasses.dataclass
class Box:
    labels: frozenset[int] = frozenset()
    size: Size = Size.SMALL


class Line(pydantic.BaseModel):
    box: Box | None = None
    count: int = 1
    notes: list[str] = pydantic.Field(default_factory=list)


def ship(
    item_ids: set[str] | None = None,
    status: str = "open",
    stops: list[str] = (),
    lines: list[Line] | None = None,
    groups: dict[str, set[int]] | None = None,
    at: datetime | None = None,
    price: Decimal | None = None,
    flag: int | bool = 1,
    ranked: Annotated[list[int], pydantic.Field(json_schema_extra={"uniqueItems": True})] = (),
    key: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4),  # noqa: B008
):
    """Ship items."""


CATALOGUE = build_catalogue([ship])
BY_FUNCTION, BY_SCHEMA = Matcher(CATALOGUE.schemas, CATALOGUE), Matcher(CATALOGUE.schemas)


def failure(expected, given, matcher):
    return score_turn([call("ship", **expected)], response(call("ship", **given)), matcher)["failure"]


@pytest.mark.parametrize("matcher", [BY_FUNCTION, BY_SCHEMA])
@pytest.mark.parametrize(
    ("a", "b", "matches"),
    [
        ({"item_ids": ["a", "b"]}, {"item_ids": ["b", "a"]}, True),
        ({}, {"status": "open", "stops": [], "flag": 1}, True),
        ({"lines": [{}]}, {"lines": [{"count": 1}]}, True),
        (
            {"lines": [{"box": {"labels": [1, 2]}}]},
            {"lines": [{"box": {"labels": [2, 1], "size": "small"}}]},
            True,
        ),
        ({"groups": {"x": [1, 2]}}, {"groups": {"x": [2, 1]}}, True),
        ({"at": "2026-05-01T10:00:00Z"}, {"at": "2026-05-01T10:00:00.000+00:00"}, True),
        ({"item_ids": ["a", "b"]}, {"item_ids": ["a"]}, False),
        ({"item_ids": ["a"]}, {"item_ids": ["a", "a"]}, False),  # the agent rejects the second
        ({"item_ids": []}, {}, False),
        ({"stops": ["a", "b"]}, {"stops": ["b", "a"]}, False),
        ({}, {"status": "Open"}, False),
        ({}, {"flag": True}, False),
        ({"lines": [{}]}, {"lines": [{"count": 2}]}, False),
        ({"lines": [{}]}, {"lines": [{"box": {}}]}, False),
    ],
)
def test_calls_match_if_the_function_would_receive_the_same_values(a, b, matches, matcher):
    assert (failure(a, b, matcher) is None) == (failure(b, a, matcher) is None) == matches


def test_the_function_knows_more_than_its_schema():
    for a, b, matches in [
        ({"price": "1.50"}, {"price": 1.5}, True),
        ({"lines": [{}]}, {"lines": [{"notes": []}]}, True),
        ({"ranked": [1, 2]}, {"ranked": [2, 1]}, False),
    ]:
        assert BY_FUNCTION.same_arguments("ship", a, b) == matches != BY_SCHEMA.same_arguments("ship", a, b)


def test_a_default_is_neither_extra_nor_missing():
    expected = [call("ship", item_ids=["a", "b"], flag=1, stops=["x"])]
    given = response(call("ship", item_ids=["b", "a"], status="open", stops=["y"]))
    verdict = score_turn(expected, given, BY_FUNCTION)
    assert (verdict["failure"], verdict["arguments"]) == ("wrong_argument", {"ship": [1, 2, 2]})
    assert failure({}, {"status": "shut"}, BY_FUNCTION) == "extra_argument"
    assert failure({"status": "shut"}, {}, BY_FUNCTION) == "missing_argument"


def test_matching_agrees_with_what_a_function_receives():
    def pack(tags: set[int] = frozenset({1}), order: list[int] = (1,), box: Box = Box()):  # noqa: B008
        return set(tags), list(order), box

    catalogue, rng = build_catalogue([pack]), random.Random(0)

    def draw():
        box = {"labels": rng.sample([1, 2], rng.choice([0, 2])), "size": "small"}
        arguments = {name: rng.sample([1, 2], rng.randint(1, 2)) for name in ("tags", "order")}
        arguments["box"] = dict(rng.sample(list(box.items()), rng.randint(0, 2)))
        return dict(rng.sample(list(arguments.items()), rng.randint(0, 3)))

    for a, b in ((draw(), draw()) for _ in range(300)):
        for matcher in Matcher(catalogue.schemas, catalogue), Matcher(catalogue.schemas):
            assert matcher.same_arguments("pack", a, b) == (invoke(pack, a) == invoke(pack, b)), (a, b)


@pytest.mark.parametrize("tools", [[ship], list(CATALOGUE.schemas)])
def test_turns_and_episodes_are_matched_alike(monkeypatch, tools):
    ScriptedModel(monkeypatch).reply = lambda asked: (
        response(call("ship", item_ids=["b", "a"], status="open")) if len(asked.messages) == 1 else response()
    )
    rows = [{"query": "Ship a and b.", "answers": [call("ship", item_ids=["a", "b"])]}]
    summary = run(rows, tools=tools, episodes=True).summary
    assert summary["overall"]["exact_match"]["value"] == summary["episodes"]["success"]["value"] == 1


def test_executed_tools_are_part_of_a_run_and_their_results_are_kept_as_returned(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("queue_tools.py").write_text(
        "JOBS = []\ndef list_jobs():\n    JOBS[:] = range(2000)\n    return JOBS\n"
        "def clear_jobs():\n    JOBS.clear()\ndef _unused(): import queue_rules"
    )
    Path("queue_rules.py").write_text("")
    calls, model = [call("list_jobs"), call("clear_jobs")], ScriptedModel(monkeypatch)
    model.reply = lambda asked: response(*calls) if len(asked.messages) == 1 else response()
    rows, options = [{"query": "List, then clear.", "answers": calls}], {"tools": "queue_tools.py"}
    for _ in range(2):
        result = run(rows, out="executed", episodes=True, max_result_chars=20_000, **options)
    assert (
        json.loads(model.asked[-1].messages[2].content) == result.episodes[0]["results"][0] == [*range(2000)]
    )
    assert run(rows, episodes=True, **options).episodes[0]["steps"][0]["shortened"]
    run(rows, out="turns", **options)
    Path("queue_rules.py").write_text("EDITED = 1")
    assert run(rows, out="turns", **options).summary["complete"]
    with pytest.raises(DataError, match="other code"):
        run(rows, out="executed", episodes=True, max_result_chars=20_000, **options)
