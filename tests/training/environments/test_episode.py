import asyncio
import json
import sqlite3
import sys
import threading

import numpy as np
import pytest
from environment_support import Locker, careful, guessing, play, play_all
from scripted_backend import ScriptedBackend, response

import needle
from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.catalogue import Catalogue, build_catalogue
from needle.agent.chat.conversation import Call
from needle.agent.retrieval import Selector
from needle.training.data import read_examples
from needle.training.environments import examples
from needle.training.environments.environment import load_environment
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import read_tasks


def locker_with(**members):
    return type("Changed", (Locker,), members)


def new_episode(cls=Locker):
    return Episode(load_environment(cls), read_tasks([{"query": "Open it."}])[0])


@pytest.fixture
def never():
    event = threading.Event()
    yield event
    event.set()


def test_an_episode_is_the_agents_own_run(monkeypatch):
    backend, locker = ScriptedBackend(careful), Locker()
    episode = play(Locker, backend)
    assert (episode.reward, episode.success, episode.fault, episode.answer) == (1.0, True, None, "Done.")
    assert [step["name"] for step in episode.steps] == ["read_code", "enter"]
    locker.reset()
    monkeypatch.setattr("needle.agent.core.LocalBackend", own := ScriptedBackend(careful))
    needle.Needle([locker.enter, locker.read_code]).run("Open it.")
    assert own.asked == backend.asked
    assert next(read_examples([episode.to_row()])).conversation == episode.conversation


@pytest.mark.parametrize("name", examples.ENVIRONMENTS)
def test_an_examples_user_confirms_only_the_requested_change(name):
    environment = load_environment(f"example:{name}")
    task, other = read_tasks(f"example:{name}/test")[:2]

    def doubting(source):
        messages = Episode(environment, source).play_reference().conversation.messages
        turns = [response(*map(Call.to_dict, m.calls), confirm_below=0.9) for m in messages if m.calls]
        turns = iter([*turns, response(text="Done.")])
        return play(environment, lambda _: next(turns), task.row)

    right, wrong = doubting(task), doubting(other)
    assert right.success and [each["confirmed"] for each in right.questions] == [True]
    assert wrong.wrong_writes == [] and [each["confirmed"] for each in wrong.questions] == [False]


def test_reset_gets_a_copy_of_every_field_and_its_text_joins_the_query():
    seen = []

    def reset(self, **task):
        seen.append({**task, "items": list(task["items"])})
        task["items"].append("used")
        Locker.reset(self)
        return " Be quick."

    row = {"query": "Open it.", "id": 4, "items": [1], "nothing": None}
    episodes = play_all(locker_with(reset=reset), [row], samples=2)
    assert seen == [row, row] and row["items"] == [1]
    assert episodes[0].conversation.messages[0].content == "Open it. Be quick."


def test_each_sample_has_its_own_seed_whatever_else_is_played():
    def seeds(rows):
        play_all(Locker, rows, backend := ScriptedBackend(lambda _: response()), samples=3)
        return {request.options.seed for request in backend.requests}

    both = seeds([{"query": "a", "id": "x"}, {"query": "a", "id": "y"}])
    assert len(both) == 6 and seeds([{"query": "a", "id": "y"}]) < both


def test_a_tools_exception_is_a_result_for_the_model():
    episode = play(Locker, guessing)
    assert (episode.reward, episode.success, episode.fault) == (0.0, False, None)
    assert episode.conversation.messages[2].content == '{"error": "wrong code"}'


@pytest.mark.parametrize(
    ("members", "fault"),
    [
        ({"__init__": lambda self: 1 / 0}, "Changed() raised ZeroDivisionError"),
        ({"reset": lambda self, **task: task["code"]}, f"reset raised KeyError: 'code' ({__file__}:"),
        ({"reset": lambda self, **task: sys.exit(3)}, "reset raised SystemExit"),
        ({"reset": lambda self: None}, "unexpected keyword argument 'query'"),
        ({"reset": lambda self, **task: {"a": 1}}, "reset must return a string or None"),
        ({"get_reward": lambda self: [][0]}, "get_reward raised IndexError"),
        *(
            ({"get_reward": lambda self, value=value: value}, "get_reward must return a finite number")
            for value in (None, "1", float("nan"), -float("inf"), 10**400, np.ones(2), [1.0], 1j)
        ),
    ],
)
def test_an_environments_failure_is_a_fault_and_never_a_reward(members, fault):
    episode = play(locker_with(**members))
    assert fault in episode.fault and episode.reward is None and not episode.success


@pytest.mark.parametrize("value", [True, 1, np.float32(1), np.True_, np.array(1.0)])
def test_any_kind_of_number_is_a_reward(value):
    reward = play(locker_with(get_reward=lambda self: value)).reward
    assert reward == 1 and type(reward) is float


def test_get_reward_may_read_the_answer_and_set_what_success_is():
    def get_reward(self, answer="", messages=None):
        self._explanation = f"{answer} after {len(messages)} messages"
        return 0.8

    assert not play(locker_with(get_reward=get_reward)).success
    episode = play(locker_with(get_reward=get_reward, _success_reward=0.8))
    assert episode.success and episode.explanation == "Done. after 6 messages"


@pytest.mark.parametrize("overlap", [False, True])
def test_one_instance_has_one_thread_and_one_event_loop(overlap):
    class Database(Locker):
        def __init__(self):
            self._database = sqlite3.connect(":memory:")

        async def reset(self, **task):
            super().reset()
            self._loop = asyncio.get_running_loop()

        async def read_code(self) -> int:
            await asyncio.sleep(0.02)
            return self._database.execute("select 7").fetchone()[0]

        async def get_reward(self):
            assert asyncio.get_running_loop() is self._loop
            return self._database.execute("select ?", [self._is_open]).fetchone()[0]

    episodes = play_all(Database, [{"query": "Open it."}], samples=3, overlap=overlap)
    assert [episode.reward for episode in episodes] == [1, 1, 1]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_hanging_tool_times_out_and_the_episode_is_still_scored(never, overlap):
    episode = play(
        locker_with(read_code=needle.tool(lambda self: never.wait(), name="read_code")),
        tool_timeout=1,
        overlap=overlap,
    )
    assert episode.reward == 0 and "did not return within 1 s" in episode.conversation.messages[2].content


def test_a_hanging_async_tool_is_cancelled_and_its_thread_is_kept():
    class Stuck(Locker):
        async def read_code(self):
            self._thread = threading.current_thread()
            await asyncio.Event().wait()

        def get_reward(self):
            return self._thread is threading.current_thread()

    episode = play(Stuck, tool_timeout=1)
    assert episode.reward == 1 and "timed out" in episode.conversation.messages[2].content


@pytest.mark.parametrize("method", ["reset", "get_reward"])
def test_a_hanging_reset_or_reward_is_a_fault_with_no_option_given(method, never, monkeypatch):
    monkeypatch.setattr("needle.training.environments.episode.TIMEOUT", 1)
    episode = play(locker_with(**{method: lambda self, **task: never.wait()}))
    assert episode.fault == f"{method} did not return within 1 s"


def test_other_episodes_go_on_while_one_waits_for_its_tool():
    others = threading.Semaphore(0)

    class Slow(Locker):
        def read_code(self) -> int:
            for _ in range(5 if self._task["id"] == 0 else 0):
                others.acquire()
            return super().read_code()

        def get_reward(self):
            others.release()
            return super().get_reward()

    episodes = play_all(
        Slow, [{"query": "Open it.", "id": n} for n in range(6)], overlap=True, tool_timeout=10
    )
    assert [episode.reward for episode in episodes] == [1] * 6


def test_a_result_is_what_the_tool_returned_at_the_time():
    class Notes(Locker):
        def note(self, text: str):
            self._task.setdefault("notes", []).append(text)
            return self._task["notes"]

    turns = iter([response(*({"name": "note", "arguments": {"text": t}} for t in "ab")), response()])
    episode = play(Notes, lambda _: next(turns), {"query": "Note a and b."})
    assert [message.content for message in episode.conversation.messages[2:4]] == ['["a"]', '["a", "b"]']


def test_an_environment_can_supply_tools_for_each_user_turn_and_end_early():
    class Growing(Locker):
        _ended = ()

        def _task_tools(self):
            names = ["first", "second"][: len(self._ended) + 1]
            schemas = [{"name": name, "parameters": {"type": "object", "properties": {}}} for name in names]
            return Catalogue(build_catalogue(schemas).schemas, dict.fromkeys(names, lambda **_: "ran"))

        def _user_turn_ended(self, stop_reason):
            self._ended += (stop_reason,)
            return len(self._ended) < 2

    def reply(conversation):
        is_asked = conversation.messages[-1].role == "user"
        return response({"name": conversation.tools[-1]["name"], "arguments": {}}) if is_asked else response()

    episode = play(Growing, reply, {"query": "One.", "follow_ups": ["Two.", "Three."]})
    assert [(step["name"], step["outcome"]) for step in episode.steps] == [("first", "ok"), ("second", "ok")]
    assert episode.stop_reasons == ["answered"] * 2 and episode.reward == 0


def test_the_reference_policy_can_take_over_at_any_turn():
    episode, backend = new_episode(), ScriptedBackend(None)
    playing = episode.play(backend, Selector(), TurnOptions())
    playing.send(guessing(next(playing).conversation))
    with pytest.raises(StopIteration):
        while True:
            playing.send(episode.reference_turn())
    assert [step["name"] for step in episode.steps] == ["enter", "read_code", "enter"] and episode.success
    assert new_episode().play_reference().answer == "It is open."


@pytest.mark.parametrize(
    "turn", [None, [], {"name": "nothing"}, {"name": "enter", "arguments": {"code": "x"}}]
)
def test_a_bad_reference_turn_is_a_fault(turn):
    episode = new_episode(locker_with(_reference_policy=lambda self, messages: turn)).play_reference()
    assert episode.fault.startswith("_reference_policy") and episode.reward is None


def test_a_failed_request_is_neither_a_reward_nor_a_fault():
    episode = play(Locker, lambda _: response(error_code="endpoint_error"))
    assert (episode.reward, episode.fault, episode.interruption) == (None, None, "it failed")
    assert play(Locker, lambda _: response(error_code="truncated")).reward == 0


def test_episodes_run_on_the_engine(tiny_weights):
    class Slow(Locker):
        async def reset(self, **task):
            await asyncio.sleep(0.03)
            super().reset()

    episodes = play_all(
        Slow, [{"query": "Open it."}], LocalBackend(tiny_weights), 2, max_steps=1, overlap=True
    )
    assert [(episode.reward is None, len(episode.stop_reasons)) for episode in episodes] == [(False, 1)] * 2


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_close_is_called_once_however_the_episode_ends(is_async, overlap):
    closed = []

    def close(self):
        closed.append(self._thread is threading.current_thread())

    async def close_later(self):
        await asyncio.sleep(0.02)
        close(self)

    class Closing(locker_with(close=close_later if is_async else close)):
        def __init__(self):
            self._thread = threading.current_thread()

    assert [tool["name"] for tool in play(Closing, overlap=overlap).conversation.tools] == [
        "enter",
        "read_code",
    ]
    assert play(Closing, lambda _: response(error_code="endpoint_error"), overlap=overlap).interruption
    assert play(type("Broken", (Closing,), {"reset": lambda self, **task: 1 / 0}), overlap=overlap).fault
    playing = new_episode(Closing).play(ScriptedBackend(None), Selector(), TurnOptions())
    next(playing)
    playing.close()
    assert closed == [True] * 4


def test_a_failure_to_close_is_reported_and_keeps_the_reward():
    with pytest.warns(UserWarning, match="close raised ZeroDivisionError"):
        assert play(locker_with(close=lambda self: 1 / 0)).success


def test_a_tool_that_timed_out_is_not_started_again_while_it_runs(never):
    threads = []

    class Slow(Locker):
        def pay(self):
            threads.append(threading.current_thread())
            never.wait()

        def release(self):
            never.set()
            threads[0].join()

    calls = [response({"name": name, "arguments": {}}) for name in ("pay", "release", "pay")]
    turns = iter([response(*calls[0]["function_calls"] * 2), *calls[1:], response()])
    episode = play(Slow, lambda _: next(turns), tool_timeout=1)
    assert [step["outcome"] for step in episode.steps] == ["error", "error", "ok", "ok"] and len(threads) == 2
    assert "may still take effect" in episode.conversation.messages[3].content


def test_a_long_list_loses_whole_records_unless_the_cap_is_raised():
    records = [{"id": number, "note": "x" * 200} for number in range(24)]

    def listing(**members):
        return locker_with(read_code=needle.tool(lambda self: records, name="read_code"), **members)

    episode = play(listing())
    event, shown = episode.timeline[1], episode.conversation.messages[2].content
    assert event["shortened"] and event["result"] == shown and "24" in shown and json.loads(shown)
    for episode in play(listing(), max_result_chars=9000), play(listing(_max_result_chars=9000)):
        assert json.loads(episode.conversation.messages[2].content) == records
        assert "shortened" not in episode.timeline[1]
