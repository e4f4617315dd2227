import functools
import json
import sys

import pytest
from environment_support import Locker, play

from needle.errors import DataError, ToolError
from needle.training.environments.environment import load_environment
from needle.training.environments.method_tools import method_tools
from needle.training.environments.tasks import read_tasks

SOURCE = "class Desk:\r\n    def reset(self, **task): pass\r\n    def get_reward(self): return 0.25\r\n"


def test_an_environment_is_a_class_a_factory_a_file_or_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "front_desk.py").write_bytes(SOURCE.encode("utf-8-sig"))
    for source in "front_desk:Desk", "front_desk.py:Desk", tmp_path / "front_desk.py:Desk":
        assert play(source).reward == 0.25 and not load_environment(source).has_reference_policy
    for source in Locker, lambda: Locker(), functools.partial(Locker):
        assert play(source).reward == 1 and load_environment(source).has_reference_policy


def test_the_tools_are_the_public_methods_however_they_are_bound():
    class Mixed(Locker):
        size = 3

        def __init__(self):
            self.triple, self.callback = self._triple, lambda: None

        def _triple(self, number: int):
            return 3 * number

        def close(self): ...

        @classmethod
        def measure(cls):
            return cls.size

        @property
        def broken(self):
            raise AssertionError

        @classmethod
        def build(cls) -> "Mixed": ...

        @staticmethod
        def double(number: int):
            return 2 * number

    tools = method_tools(Mixed())
    assert [schema["name"] for schema in tools.schemas] == [
        "double",
        "enter",
        "measure",
        "read_code",
        "triple",
    ]
    assert [tools.functions["double"](2), tools.functions["measure"](), tools.functions["triple"](2)] == [
        4,
        3,
        6,
    ]
    assert list(tools.schemas[-1]["parameters"]["properties"]) == ["number"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("desk.py", "file.py:Class"),
        ("desk.py:Dusk", "environments there: Desk"),
        ("absent.py:Desk", "absent.py: No such file"),
        ("failing.py:Desk", "failing.py: line 2: ZeroDivisionError"),
        ("no_such_module:Desk", "cannot import no_such_module"),
        (Locker(), "Pass its class"),
        (type("Bare", (), {"reset": print}), "Bare has no get_reward"),
    ],
)
def test_a_bad_environment_is_refused_with_its_cause(source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "desk.py").write_text(SOURCE)
    (tmp_path / "failing.py").write_text("\n1 / 0")
    with pytest.raises(DataError, match=message):
        load_environment(source)


def test_a_helper_that_cannot_be_a_tool_is_named():
    class Helped(Locker):
        def helper(self, locker: Locker): ...

    with pytest.raises(ToolError, match=r"'helper'.*underscore"):
        load_environment(Helped)


def test_tasks_are_read_with_a_query_or_a_trl_prompt(tmp_path):
    turns = zip(
        ["system", "user", "assistant", "user"], ["Be brief.", "Hello.", "Hi.", "Open it."], strict=True
    )
    rows = [
        {"query": "Open it.", "id": 9, "category": "easy", "follow_ups": ["Again."], "code": 3},
        {"prompt": [{"role": role, "content": text} for role, text in turns]},
        {"prompt": "Open it.", "system": "Be kind."},
    ]
    (tmp_path / "tasks.jsonl").write_text("\r\n".join(map(json.dumps, rows)), encoding="utf-8-sig")
    first, second, third = tasks = read_tasks(tmp_path / "tasks.jsonl")
    assert [(task.row, task.query) for task in tasks] == [(row, "Open it.") for row in rows]
    assert (first.id, first.category, first.follow_ups) == ("9", "easy", ("Again.",))
    assert (second.id, second.system, third.system) == ("2", "Be brief.", "Be kind.")
    assert [(m.content, m.is_target) for m in second.context] == [("Hello.", False), ("Hi.", False)]
    assert read_tasks(tasks) == tasks


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["query"], "must be an object"),
        ({"query": 5}, '"query" must be text'),
        ({"query": "a", "id": 1}, "the id '1' is also that of <rows>:1"),
        ({"query": "a", "follow_ups": [3]}, '"follow_ups" must be a list'),
        ({"query": "a", "system_prompt": "Be brief."}, 'see "system_prompt": rename it to "system"'),
        ({"query": "a", "Follow-ups": ["b"]}, 'rename it to "follow_ups"'),
        ({"prompt": []}, "last message must be the user's"),
    ],
)
def test_a_bad_task_is_refused_with_its_place(row, message):
    with pytest.raises(DataError, match=f"<rows>:2: .*{message}"):
        read_tasks([{"query": "a"}, row])


def test_reset_may_supply_the_whole_query():
    class Asking(Locker):
        def reset(self, **task):
            super().reset()
            return "Open it."

    assert play(Asking, row={"question": "?"}).success
    assert 'no "query"' in play(Locker, row={"question": "?"}).fault


def hinting(hint):
    return type("Hinting", (Locker,), {"reset": lambda self, **task: Locker.reset(self) or hint})


@pytest.mark.parametrize(
    ("row", "hint"),
    [
        ({"question": "Open it."}, " Be quick."),
        ({"Query": "Open it."}, "Hint: read the code."),
        ({"user_query": "Open it."}, None),
        ({"qeury": "Open it."}, "\nBe quick."),
        ({"messages": [{"role": "user", "content": "Open it."}]}, " Be quick."),
    ],
)
def test_a_request_that_the_model_would_not_see_is_named(row, hint):
    episode = play(hinting(hint), row=row)
    assert f'its "{next(iter(row))}"' in episode.fault and not episode.timeline
    assert play(hinting("Please\nopen it!"), row=row).success
    assert play(hinting("Read the request from a tool."), row=row | {"query": ""}).success


def test_the_settings_of_a_class_apply_through_any_factory():
    closed = []

    class Roomy(Locker):
        _max_context = 8192

        def close(self):
            closed.append(self)
            del self._code  # which only `reset` sets

    for factory in Roomy, functools.partial(Roomy), lambda: Roomy():
        environment = load_environment(factory)
        assert (environment.setting("max_context", 1), environment.setting("max_tools", None)) == (8192, None)
        assert environment.has_reference_policy and not environment.reads_answers
    assert len(closed) == 1
    with pytest.raises(DataError, match="raised ZeroDivisionError"):
        load_environment(lambda: 1 / 0).setting("max_steps", 8)
