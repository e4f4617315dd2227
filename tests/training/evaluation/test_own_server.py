"""Through our own server, an evaluation gives what it gives locally."""

import pytest
from environment_support import Locker
from eval_support import TOOLS, call, sums
from live_server import live_server
from scripted_backend import ScriptedBackend, response

import needle
from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import named_tools
from needle.cli import main

KEY = "test-key"


def both_ways(backend, data, folder, monkeypatch, **options):
    monkeypatch.setenv("NEEDLE_API_KEY", KEY)
    local = needle.evaluate(data, _backend=backend, out=folder / "local", progress=False, **options)
    with live_server({"ours": backend}, api_key=KEY) as url:
        target = {"endpoint": f"{url}/v1", "model": "ours"}
        served = needle.evaluate(data, out=folder / "served", progress=False, **target, **options)
    return local, served


def responses(result):
    """Each turn's response, without its speeds."""
    by_place = sorted(result.records, key=lambda record: record["id"])
    return [{k: v for k, v in each.items() if not k.endswith("_tps")} for each in by_place]


def test_a_model_writes_the_same_turns(tiny_weights, tmp_path, monkeypatch):
    sampling = {"temperature": 1.0, "top_k": 20, "seed": 3}
    options = {"tools": TOOLS, "system": "Be brief.", "max_new_tokens": 6, **sampling}
    local, served = both_ways(LocalBackend(tiny_weights), sums(3), tmp_path, monkeypatch, **options)
    for ours, theirs in zip(responses(local), responses(served), strict=True):
        assert ours["text"] and theirs == ours | {"confidence": pytest.approx(ours["confidence"], abs=1e-4)}


def test_every_kind_of_turn_gets_the_same_score(tmp_path, monkeypatch, capsys):
    right, wrong = call("add", a=0, b=1), call("add", a="x")
    replies = [
        response(right, confidence=0.9),
        response(right, call("shout", text="é"), confidence=0.25, text="Both.", reasoning="Hm."),
        response(text="I cannot.", confidence=0.7, withdrawn_calls=[right]),
        response(error_code="invalid_call", rejected_calls=[wrong]),
        response(error_code="truncated", text="It is"),
        response(error_code="repetition"),
        response(error_code="context_overflow"),
    ]
    backend = ScriptedBackend(lambda conversation: replies[int(conversation.messages[-1].content)])(
        "scripted"
    )
    local, served = both_ways(backend, sums(len(replies)), tmp_path, monkeypatch, tools=TOOLS)
    assert served.summary == local.summary and local.summary["overall"]["exact_match"]["value"] == 0.142857
    without_message = {"error": None}
    assert [r | without_message for r in responses(served)] == [r | without_message for r in responses(local)]
    assert main(["compare", str(tmp_path / "local"), str(tmp_path / "served")]) == 0
    assert "7 rows in common" in capsys.readouterr().out


def test_episodes_ask_for_the_same_turns_and_earn_the_same_rewards(tmp_path, monkeypatch):
    def planning(conversation):
        """It guesses the code, so its second call is held back, and then forced."""
        last = conversation.messages[-1]
        if last.role == "user":
            return response(call("read_code"), call("enter", code=0), reasoning="Look first.")
        return response(call("enter", code=7)) if last.content.isdigit() else response(text="Done.")

    backend = ScriptedBackend(planning)("scripted")
    tasks = [{"query": f"Open locker {name}.", "code": code} for name, code in [("A", 7), ("B", 8)]]
    local, served = both_ways(backend, tasks, tmp_path, monkeypatch, environment=Locker, samples=2)
    assert served.summary == local.summary and local.summary["overall"]["success"]["value"] == 0.5

    def asked(request):
        options = request.options
        forced = list(options.allowed_tools or named_tools(options.tool_choice))
        return repr((request.conversation.to_row(), forced, options.one_call, options.seed))

    half = len(backend.requests) // 2
    assert sorted(map(asked, backend.requests[:half])) == sorted(map(asked, backend.requests[half:]))
    assert any(request.options.tool_choice == "enter" for request in backend.requests)
    comparison = needle.compare(local, served)
    assert (comparison.summary["tasks"], comparison.fixed, comparison.broken) == (2, [], [])


def test_the_first_request_keeps_its_thinking_budget():
    backend = ScriptedBackend(lambda _: response(text="Hi."))
    with live_server({"ours": backend}) as url:
        target = {"endpoint": f"{url}/v1", "model": "ours", "progress": False}
        needle.evaluate(sums(1), tools=TOOLS, thinking=True, thinking_budget=40, max_new_tokens=9, **target)
    last = backend.requests[-1]
    assert (last.options.thinking_budget, last.options.max_new_tokens) == (40, 9)
    assert [tool["name"] for tool in last.conversation.tools] == ["add", "shout"]


def test_a_wrong_key_name_or_path_stops_the_run(monkeypatch):
    with live_server({"ours": ScriptedBackend(lambda _: response())}, api_key=KEY) as url:
        for key, path, name, message in [
            ("wrong", "/v1", "ours", "HTTP 401.*NEEDLE_API_KEY"),
            (KEY, "/v1", "theirs", "HTTP 404.*theirs"),
            (KEY, "", "ours", "HTTP 404"),
        ]:
            monkeypatch.setenv("NEEDLE_API_KEY", key)
            with pytest.raises(needle.NeedleError, match=message):
                needle.evaluate(sums(2), tools=TOOLS, endpoint=url + path, model=name, progress=False)
