"""The loop's contract, with a scripted model and no weights."""

import asyncio
import itertools
import json
import queue
import subprocess
import sys
import threading

import numpy as np
import pytest

import needle
from needle import Needle, NeedleError
from needle.agent.execution import STILL_RUNNING


def calls(*pairs, confidence=1.0):
    function_calls = [{"name": name, "arguments": arguments} for name, arguments in pairs]
    return {"type": "call", "function_calls": function_calls, "confidence": confidence}


class Scripted(Needle):
    def __init__(self, tools, *script, **options):
        super().__init__(tools, weights="no/such-model", **options)
        self.script, self.heard = iter(script), []

    def complete(self, text, max_new_tokens=256):
        self.heard.append(text)
        return next(self.script, {"type": "respond", "function_calls": [], "text": "done"})


def add(a: int, b: int):
    return a + b


ADD = ("add", {"a": 1, "b": 2})


def test_results_come_in_order_and_are_fed_back_a_round_at_a_time():
    agent = Scripted([add], calls(ADD, ("add", {"a": 0, "b": 0})), calls(("add", {"a": 3, "b": 4})))
    response = agent.run("go")
    assert (response["results"], response["text"], response["stop_reason"]) == ([3, 0, 7], "done", "answered")
    assert agent.heard == ["go", "[3, 0]", "[7]"]
    assert response["steps"][0] | {"seconds": 0} == {
        "name": "add",
        "arguments": {"a": 1, "b": 2},
        "outcome": "ok",
        "confidence": 1.0,
        "seconds": 0,
    }


def test_failures_become_results():
    def flaky(message: str):
        raise ConnectionError(message)

    script = calls(
        ("flaky", {"message": "API timeout"}), ("flaky", {"message": ""}), ("nope", {}), ("add", {"a": 1})
    )
    *results, invalid = Scripted([flaky, add], script).run("go")["results"]
    assert results == [
        {"error": "API timeout"},
        {"error": "ConnectionError"},
        {"error": "unknown tool: nope"},
    ]
    assert "b" in invalid["error"]


@pytest.mark.parametrize(
    "value", [None, "", [], float("nan"), {1, 2}, b"\xff", np.arange(3), "Zürich" * 10**6]
)
def test_the_model_gets_short_valid_json_and_results_keep_the_original(value):
    agent = Scripted({"get": lambda: value}, calls(("get", {})))
    assert agent.run("go")["results"][0] is value
    assert len(json.loads(agent.heard[1], parse_constant=pytest.fail)) == 1
    assert len(agent.heard[1]) < 5_000
    assert "\\u00fc" not in agent.heard[1]


@pytest.mark.parametrize(("constructor", "argument", "rounds"), [(3, None, 3), (3, 5, 5), (3, 0, 0)])
def test_exactly_max_steps_rounds_run(constructor, argument, rounds):
    response = Scripted([add], *[calls(ADD)] * 9, max_steps=constructor).run("go", argument)
    assert (response["results"], response["stop_reason"]) == ([3] * rounds, "max_steps")
    assert response["function_calls"] == calls(ADD)["function_calls"]


def test_an_invalid_call_is_fed_back_and_counts_as_a_round():
    invalid = {
        "type": "respond",
        "success": False,
        "error": "why",
        "rejected_calls": calls(ADD)["function_calls"],
    }
    response = Scripted([add], invalid, calls(ADD), calls(ADD)).run("go", 2)
    assert (response["results"], response["stop_reason"]) == (
        [{"error": "not executed: why"}, 3],
        "max_steps",
    )


def test_a_doubtful_call_is_not_executed():
    response = Scripted([add], calls(ADD), calls(ADD, confidence=0.4), min_confidence=0.5).run("go")
    assert (response["results"], response["stop_reason"]) == ([3], "low_confidence")


def test_the_hook_approves_or_refuses_each_call():
    verdicts = iter([True, False, "too large", None])

    async def approve(call):
        call["arguments"]["a"] = 99
        return next(verdicts)

    response = Scripted([add], calls(ADD, ADD, ADD, ADD), approve=approve).run("go")
    assert [step["outcome"] for step in response["steps"]] == ["ok", "refused", "refused", "refused"]
    assert response["results"][::2] == [3, {"error": "refused: too large"}]
    with pytest.raises(ZeroDivisionError):
        Scripted([add], calls(ADD), approve=lambda call: 1 / 0).run("go")


def test_a_stream_executes_nothing_ahead_of_its_reader():
    ran = []
    events = Scripted({"log": lambda: ran.append(1)}, calls(("log", {}), ("log", {}))).stream("go")
    assert [(event["event"], len(ran)) for event in events] == [
        ("turn", 0),
        ("step", 1),
        ("step", 2),
        ("turn", 2),
        ("done", 2),
    ]


def test_arun_keeps_async_tools_on_the_callers_loop_and_the_rest_off_it():
    async def loop():
        return asyncio.get_running_loop()

    def thread():
        return threading.get_ident()

    async def main():
        script = calls(("loop", {}), ("thread", {}))
        results = (await Scripted([loop, thread], script).arun("go"))["results"]
        assert results[0] is asyncio.get_running_loop()
        assert results[1] != threading.get_ident()
        assert Scripted([loop, thread], script).run("as in a notebook")["steps"][0]["outcome"] == "ok"

    asyncio.run(main())


def test_cancelling_arun_stops_the_tool_and_the_run():
    async def main():
        started = asyncio.Event()

        async def hang():
            started.set()
            await asyncio.Event().wait()

        agent = Scripted([hang], calls(("hang", {})))
        task = asyncio.create_task(agent.arun("go"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert agent.heard == ["go"]

    asyncio.run(main())


def fail(reason: str = "no"):
    raise ValueError(reason)


FAIL, OTHER_FAILURE = ("fail", {}), ("fail", {"reason": "other"})


@pytest.mark.parametrize(
    ("turns", "executed", "stop_reason"),
    [
        ([[FAIL]] * 8, 2, "repeated_call"),
        ([[FAIL], [OTHER_FAILURE]] * 4, 4, "repeated_call"),
        ([[ADD, FAIL]] * 8, 4, "repeated_call"),
        ([[FAIL], [FAIL], [ADD], [FAIL]], 4, "answered"),
        ([[FAIL], [FAIL], [ADD, FAIL]], 4, "answered"),
    ],
)
def test_a_failed_call_is_retried_once_unless_something_new_has_succeeded(turns, executed, stop_reason):
    response = Scripted([add, fail], *(calls(*turn) for turn in turns)).run("go")
    assert (len(response["results"]), response["stop_reason"]) == (executed, stop_reason)


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("method", ["run", "arun"])
def test_a_tool_that_exits_or_is_cancelled_gives_an_error_result(method, timeout):
    async def leave():
        sys.exit(3)

    async def cancelled():
        raise asyncio.CancelledError

    async def slow_server():
        raise TimeoutError("the server is slow")

    tools = {"exit": lambda: sys.exit(3), "leave": leave, "cancelled": cancelled, "slow": slow_server}
    agent = Scripted(tools, calls(*((name, {}) for name in tools)), tool_timeout=timeout)
    response = agent.run("go") if method == "run" else asyncio.run(agent.arun("go"))
    exited = "the tool tried to exit the program with status 3"
    errors = [result["error"] for result in response["results"]]
    assert errors == [exited, exited, "CancelledError", "the server is slow"]


@pytest.mark.parametrize("method", ["run", "arun"])
def test_a_tool_that_hangs_times_out_and_an_async_one_is_cancelled(method):
    release, ended = threading.Event(), threading.Event()

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    tools = {"block": lambda: release.wait(), "hang": hang}
    agent = Scripted(tools, calls(("hang", {}), ("block", {})), tool_timeout=0.05)
    response = agent.run("go") if method == "run" else asyncio.run(agent.arun("go"))
    release.set()
    assert response["results"] == [{"error": "timed out: the tool did not return within 0.05 s"}] * 2
    assert response["stop_reason"] == "answered"
    assert ended.wait(30)


def test_runs_on_one_agent_never_interleave():
    async def main():
        agent = Scripted([add], calls(ADD))
        first, second = await asyncio.gather(agent.arun("one"), agent.arun("two"), return_exceptions=True)
        assert (first["results"], agent.heard) == ([3], ["one", "[3]"])
        assert isinstance(second, NeedleError) and "already running" in str(second)

    asyncio.run(main())
    agent = Scripted([add], calls(ADD))
    abandoned = agent.stream("one")
    next(abandoned)
    assert agent.run("two")["text"] == "done"
    with pytest.raises(NeedleError, match="another has since started"):
        next(abandoned)


def test_a_scripted_answer_is_streamed_in_one_piece():
    events = Scripted([add], calls(ADD)).stream("go", tokens=True)
    assert [event.get("text", event["event"]) for event in events] == ["turn", "step", "done", "turn", "done"]


def test_dir_shows_the_public_names_and_nothing_else():
    assert dir(needle) == sorted([*needle.__all__, "model", "training"])
    assert dir(needle.training) == sorted(needle.training.__all__)


def test_declaring_tools_and_scripting_a_run_import_no_jax():
    code = "import needle, sys\n@needle.tool\ndef f(a: int): ...\nneedle.Needle([f], buffer_size=1)\n"
    code += "print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_cancelling_arun_just_before_an_async_tool_starts_still_stops_it():
    approving, cancelled, finished = threading.Event(), threading.Event(), []

    async def slow():
        await asyncio.sleep(3)
        finished.append(True)

    def approve(call):
        approving.set()
        return cancelled.wait(10)

    async def main():
        task = asyncio.create_task(Scripted([slow], calls(("slow", {})), approve=approve).arun("go"))
        await asyncio.to_thread(approving.wait, 10)
        task.cancel()
        await asyncio.sleep(0.05)
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert finished == []


def test_each_result_is_as_it_was_when_its_tool_returned():
    jobs = ["backup", "report"]
    tools = {"list_jobs": lambda: jobs, "clear_jobs": lambda: jobs.clear()}
    agent = Scripted(tools, calls(("list_jobs", {}), ("clear_jobs", {})))
    assert agent.run("go")["results"] == json.loads(agent.heard[1]) == [["backup", "report"], None]


def test_the_cap_is_a_setting_and_the_step_says_when_it_applied():
    rows = [{"id": number, "title": "x" * 200} for number in range(24)]
    for options, is_whole in ({}, False), ({"max_result_chars": 6000}, True):
        agent = Scripted({"rows": lambda: rows, "add": add}, calls(("rows", {}), ADD), **options)
        response = agent.run("go")
        assert response["results"][0] is rows
        assert [step.get("shortened", False) for step in response["steps"]] == [not is_whole, False]
        assert (json.loads(agent.heard[1])[0] == rows) == is_whole
    with pytest.raises(ValueError, match="max_result_chars"):
        Needle(max_result_chars=5)


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("method", ["run", "arun"])
def test_a_generator_runs_to_its_end(method, timeout, monkeypatch):
    def pages():
        yield 1
        return "done"

    async def later():
        await asyncio.sleep(0)
        yield 2

    def broken():
        yield 1
        raise ConnectionError("lost")

    monkeypatch.setattr("needle.agent.execution.MAX_RESULT_VALUES", 50)
    tools = {"pages": pages, "later": later, "broken": broken, "endless": lambda: itertools.count()}
    agent = Scripted(tools, calls(*((name, {}) for name in tools)), tool_timeout=timeout)
    response = agent.run("go") if method == "run" else asyncio.run(agent.arun("go"))
    stopped = {"error": "the tool was stopped after it had yielded 50 values"}
    assert response["results"] == json.loads(agent.heard[1]) == [[1, "done"], [2], {"error": "lost"}, stopped]


def test_a_tool_that_timed_out_is_not_started_again_until_it_has_ended():
    release, threads = threading.Event(), queue.SimpleQueue()

    def pay(cents: int):
        threads.put(threading.current_thread())
        release.wait()

    first, second = calls(("pay", {"cents": 1})), calls(("pay", {"cents": 2}))
    agent = Scripted([pay], first, first, tool_timeout=0.05)
    timed_out, repeated = agent.run("go")["results"]
    agent.script = iter([second])
    assert "timed out" in timed_out["error"]
    assert [repeated] == agent.run("again")["results"] == [{"error": STILL_RUNNING}]
    release.set()
    threads.get(timeout=30).join()
    assert threads.empty()
    agent.script = iter([second])
    agent.run("once more")
    assert threads.get(timeout=30)
