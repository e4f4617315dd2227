"""The agent on a tiny random model, whose calls are valid because the grammar makes them so."""

import json
import os
import re
import subprocess
import sys
from typing import Literal

import pytest
from scripted_backend import ScriptedBackend, response
from tiny_models import write_model, write_sentencepiece

from needle import Needle, load_evaluation
from needle.agent.backends.local import LocalBackend
from needle.agent.chat.conversation import Call
from needle.agent.decoding.response import empty_response
from needle.cli import main
from needle.errors import ContextError, ToolError, WeightsError
from needle.training.data import read_examples


def switch(state: Literal["on", "off"]):
    return {"now": state}


def steady(response):
    return {key: response[key] for key in ("function_calls", "text", "error_code")}


@pytest.fixture
def script(monkeypatch):
    """Replaces the model's turns with `script.turns`, and records what it was asked."""

    def reply(_conversation):
        calls = [call.to_dict() for call in backend.turns.pop(0)] if backend.turns else []
        return response(*calls) if calls else response(text="ok")

    backend = ScriptedBackend(reply)
    backend.turns = []
    # Only the turns are scripted, so the real tokenizer still decides what fits the context.
    real = LocalBackend.generate

    def generate(self, requests):
        [request] = requests
        fits = self.fits(request.conversation, request.options.max_new_tokens)
        return backend.generate([request]) if fits else real(self, [request])

    monkeypatch.setattr(LocalBackend, "generate", generate)
    return backend


ON, OFF = Call("switch", {"state": "on"}), Call("switch", {"state": "off"})


@pytest.mark.parametrize("sentencepiece", [False, True])
def test_a_required_call_is_valid_and_the_response_is_plain(tiny_weights, tmp_path, sentencepiece):
    weights = write_model(tmp_path, 0, write_sentencepiece, None) if sentencepiece else tiny_weights
    agent = Needle([switch], weights=weights, tool_choice="required")
    responses = agent.complete_batch([f"query {number}" for number in range(8)], 200)
    response = next(response for response in responses if response["success"])
    assert json.loads(json.dumps(response)).keys() == empty_response().keys()
    assert response["type"] == "call"
    assert response["function_calls"][0] in (ON.to_dict(), OFF.to_dict())
    assert 0 <= response["confidence"] < 0.01  # the mask overruled a random model
    assert min(response["prefill_tps"], response["decode_tps"]) > 0


def test_a_batch_answers_in_order_as_single_turns_do(tiny_weights):
    agent, queries = Needle([switch], weights=tiny_weights), ["a", "the weather " * 9, "x" * 200_000, "Rome"]
    singles = [steady(Needle([switch], weights=tiny_weights).complete(query, 6)) for query in queries]
    assert [steady(response) for response in agent.complete_batch(queries, 6)] == singles
    assert singles[2]["error_code"] == "context_overflow"
    assert agent.to_row()["messages"] == []


def test_a_call_cut_by_the_token_cap_is_not_executed(tiny_weights):
    response = Needle([switch], weights=tiny_weights, tool_choice="required").run("go", max_new_tokens=9)
    assert (response["success"], response["error_code"], response["stop_reason"]) == (
        False,
        "truncated",
        "error",
    )
    assert response["results"] == response["function_calls"] == []


def test_agents_share_weights_but_no_state_and_see_rewritten_folders(tiny_weights, tmp_path):
    def text(agent):
        return agent.complete("the weather", 12)["text"]

    first, other, again = (Needle(weights=w) for w in (tiny_weights, write_model(tmp_path, 1), tiny_weights))
    texts = [text(agent) for agent in (first, other, again)]
    assert texts[0] == texts[2] != texts[1]
    assert first._backend.model is again._backend.model
    write_model(tmp_path, 0)
    assert text(Needle(weights=tmp_path)) == texts[0]
    other.reset()
    assert text(other) == texts[1]


def test_json_after_a_call_is_its_results_and_the_conversation_exports(tiny_weights, script):
    agent = Needle([switch], "Be brief.", tiny_weights)
    script.turns = [[ON, OFF], [ON]]
    assert len(agent.complete("go")["function_calls"]) == 2
    for text in ('["Zürich", null]', "[1, 2]", "[3]"):
        agent.complete(text)
    [example] = read_examples([agent.to_row()])
    heard = [(m.role, m.content) for m in example.conversation.messages if m.role != "assistant"]
    assert heard == [
        ("user", "go"),
        ("tool", "Zürich"),
        ("tool", "null"),
        ("tool", "[1, 2]"),
        ("user", "[3]"),
    ]
    agent.reset()
    assert agent.to_row()["messages"] == [{"role": "system", "content": "Be brief."}]


def test_prompt_ids_are_what_the_next_turn_reads_and_change_nothing(tiny_weights, dictate, monkeypatch):
    agent = Needle([switch], "Be brief.", tiny_weights)
    fed, make_request = [], LocalBackend._request
    monkeypatch.setattr(LocalBackend, "_request", lambda *given: fed.append(given[2]) or make_request(*given))
    dictate(f"<tool_call>\n{json.dumps(ON.to_dict())}\n</tool_call>", "ok")
    for text in "go", '["done"]':
        before, ids = agent.to_row(), agent.prompt_ids(text)
        assert agent.to_row() == before
        agent.complete(text)
        assert ids == fed[-1] and ids is not fed[-1]
    assert agent.to_row()["messages"][3]["role"] == "tool"
    with pytest.raises(ContextError, match="do not fit"):
        agent.prompt_ids("long " * 9000)


def test_an_output_is_written_under_its_grammar(tiny_weights):
    schema = {"properties": {"state": {"enum": ["on", "off"]}}, "required": ["state"]}
    *pieces, _, done = Needle(weights=tiny_weights).stream("go", tokens=True, output=schema)
    assert done["response"]["output"] == json.loads("".join(piece["text"] for piece in pieces))
    assert done["response"]["output"]["state"] in ("on", "off")


def test_asking_for_the_output_shortens_results_and_never_drops_the_query(tiny_weights, script):
    agent = Needle({"read": lambda: "word " * 700}, weights=tiny_weights, max_context=1200)
    script.turns = [[Call("read", {})]]
    agent.run("go", output={"description": "a long note " * 20, "properties": {"a": {"type": "integer"}}})
    words, output = script.asked[1:3]
    assert output.messages[0].content == "go"
    assert len(output.messages[2].content) < len(words.messages[2].content)


def test_a_query_that_looks_like_json_is_still_a_query(tiny_weights, script):
    agent = Needle([switch], weights=tiny_weights, max_steps=0)
    script.turns = [[ON]]
    agent.run("go")
    agent.run("42")
    assert script.asked[-1].messages[-1].role == "user"


def test_a_run_has_a_guessed_call_written_again(tiny_weights, script):
    script.turns = [[ON, OFF], [OFF]]
    events = list(Needle([switch], weights=tiny_weights, tool_choice="required").stream("flick it"))
    assert events[0]["response"]["held_calls"] == [OFF.to_dict()]
    assert events[0]["response"]["confidence"] == 0.5
    assert events[-1]["response"]["results"] == [{"now": "on"}, {"now": "off"}]
    assert [request.options.tool_choice for request in script.requests] == ["required", "switch", "auto"]


def test_a_failed_call_drops_the_plan(tiny_weights, script):
    script.turns = [[ON, OFF]]
    response = Needle([switch], weights=tiny_weights, approve=lambda call: False).run("flick it")
    assert (len(response["results"]), script.requests[-1].options.tool_choice) == (1, "auto")


def test_the_oldest_turns_go_and_the_query_is_never_cut(tiny_weights, script):
    agent = Needle([switch], weights=tiny_weights, max_context=400)
    for number in range(60):
        assert agent.complete(f"turn {number}", 20)["success"]
    seen = script.asked[-1]
    assert seen.tools
    assert (seen.messages[0].role, seen.messages[-1].content) == ("user", "turn 59")
    assert 1 < len(seen.messages) < 60
    assert "400 tokens" in agent.complete("long " * 400, 20)["error"]
    assert len(agent.to_row()["messages"]) == 120
    assert agent.complete("short", 20)["success"]


@pytest.mark.parametrize(("calls", "context", "most_tokens"), [(1, 4096, 2000), (5, 1500, 300)])
def test_long_results_are_cut_by_their_tokens(tiny_weights, script, calls, context, most_tokens):
    text = "ሰላም ለዓለም " * 1000 + "end"
    agent = Needle({"read": lambda: text}, weights=tiny_weights, max_context=context)
    script.turns = [[Call("read", {})] * calls]
    answer = agent.run("go")
    assert (answer["stop_reason"], answer["results"]) == ("answered", [text] * calls)
    shown = script.asked[-1].messages[-1].content
    assert most_tokens / 2 < agent._backend.count_tokens(shown) <= most_tokens
    head, count, tail = re.split(r" \[\.\.\. ([\d,]+) characters left out \.\.\.\] ", shown)
    assert len(head + tail) + int(count.replace(",", "")) == len(text)
    assert text.startswith(head) and tail.endswith("end")
    assert agent.to_row()["messages"][-2]["content"] == shown


@pytest.mark.parametrize(
    ("cap", "context", "is_whole"), [(4000, 8192, False), (20_000, 1500, False), (20_000, 8192, True)]
)
def test_the_tokens_and_the_context_take_whole_records_and_mark_the_step(
    tiny_weights, script, cap, context, is_whole
):
    rows = [{"id": number, "title": "ሰላም" * 12} for number in range(24)]
    tools = {"read": lambda: {"rows": rows}, "count": lambda: 24}
    agent = Needle(tools, weights=tiny_weights, max_context=context, max_result_chars=cap)
    script.turns = [[Call("read", {}), Call("count", {})]]
    assert [step.get("shortened", False) for step in agent.run("go")["steps"]] == [not is_whole, False]
    *shown, last = json.loads(script.asked[-1].messages[-2].content)["rows"]
    assert shown and shown == rows[: len(shown)]
    assert last == (rows[-1] if is_whole else f"[... {24 - len(shown)} more left out, 24 in total ...]")


def test_a_seed_gives_the_same_turn_alone_or_in_a_batch(tiny_weights):
    def agent(**options):
        return Needle([switch], weights=tiny_weights, **{"temperature": 1.0, "top_p": 0.95} | options)

    queries = ["one", "two", "three", "one"]
    alone = [steady(agent(seed=3).complete(query, 10)) for query in queries]
    assert [steady(each) for each in agent(seed=3).complete_batch(queries, 10)] == alone
    assert steady(agent(seed=3).run("two", 0, 10)) == alone[1]
    assert steady(agent(seed=4).complete("one", 10)) != alone[0]
    assert steady(agent(top_k=1).complete("one", 10)) == steady(agent(temperature=0).complete("one", 10))


def test_the_command_line_samples_as_python_does(tiny_weights, tmp_path, capsys):
    flags = [
        "--temperature",
        "0.9",
        "--top-k",
        "50",
        "--top-p",
        "0.9",
        "--seed",
        "7",
        "--max-new-tokens",
        "9",
    ]
    flags += ["--weights", str(tiny_weights)]
    agent = Needle(weights=tiny_weights, temperature=0.9, top_k=50, top_p=0.9, seed=7)
    text = agent.complete("hi", 9)["text"]
    main(["run", "hi", *flags])
    assert capsys.readouterr().out == text + "\n"
    (tmp_path / "rows.jsonl").write_text('{"query": "hi", "tools": [], "answers": []}')
    command = ["eval", str(tmp_path / "rows.jsonl"), "--out", str(tmp_path / "run"), *flags]
    assert main(command) == 0
    assert load_evaluation(tmp_path / "run").records[0]["text"] == text
    assert main([*command, "--temperature", "0"]) == 1
    assert "temperature 0.9" in capsys.readouterr().err


def test_bad_arguments_name_their_cause(tmp_path):
    with pytest.raises(ToolError, match="tool_choice 'swich'"):
        Needle([switch], tool_choice="swich")
    for name, value in {
        "max_steps": -1,
        "temperature": -1,
        "top_p": 0,
        "seed": 0.5,
        "tool_timeout": 0,
    }.items():
        with pytest.raises(ValueError, match=name):
            Needle(**{name: value})
    with pytest.raises(TypeError, match="query must be a string"):
        Needle().run(None)
    with pytest.raises(WeightsError, match="neither a folder nor"):
        Needle(weights=tmp_path / "absent").run("go")


def test_offline_with_no_cache_says_what_to_do(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "needle", "run", "hi"], env=environment, capture_output=True, text=True
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "needle fetch ibm-granite/granite-4.0-350m" in line


def test_a_closed_pipe_is_no_error(tiny_weights):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "needle", "fetch", str(tiny_weights)]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.fixture
def options(tiny_weights, tmp_path):
    (tmp_path / "tools.py").write_text("def switch(state: str):\n    print('noise')\n    return {state}\n")
    return ["--tools", str(tmp_path / "tools.py"), "--weights", str(tiny_weights)]


def test_needle_run(options, script, capsys, tmp_path):
    script.turns = [[ON], [], [ON], [], [OFF]]
    assert main(["run", "go", *options]) == 0
    assert capsys.readouterr().out == 'noise\nswitch(state="on") -> ["on"]\nok\n'
    assert main(["run", "go", "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["results"] == [["on"]]
    (tmp_path / "tools.json").write_text('[{"name": "switch"}]')
    assert main(["run", "go", *options, "--tools", str(tmp_path / "tools.json")]) == 0
    assert capsys.readouterr().out == 'switch(state="off")\n'


def test_the_command_lists_its_tools_and_says_when_a_result_is_shortened(options, script, capsys, tmp_path):
    (tmp_path / "tools.py").write_text("def switch(state: str): return [state] * 99\ndef main(): ...")
    script.turns = [[ON], [], [ON], []]
    assert main(["run", "go", *options]) == 0
    assert capsys.readouterr().err == "needle: tools: switch\n"
    assert main(["run", "go", "--max-result-chars", "100", *options]) == 0
    assert "read only part of the result of switch" in capsys.readouterr().err
    assert script.asked[-1].messages[-1].content.endswith('99 in total ...]"]')


def test_needle_chat(options, script, monkeypatch):
    lines = iter(["one", "", "two", "/reset", "three", "/quit"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(lines))
    assert main(["chat", *options]) == 0
    assert [len(conversation.messages) for conversation in script.asked] == [1, 3, 1]


@pytest.mark.parametrize(
    "extra", [["--tools", "absent.py"], ["--weights", "./absent"], ["--max-new-tokens", "1"]]
)
def test_command_errors_are_one_line(options, capsys, extra):
    assert main(["run", "go", *options, *extra]) == 1
    [line] = capsys.readouterr().err.removeprefix("needle: tools: switch\n").splitlines()
    assert line.startswith("needle: error: ")


def test_signals_show_what_the_grammar_masked(tiny_weights):
    agent = Needle([switch], weights=tiny_weights, tool_choice="required")
    response = agent.complete("on", return_signals=True)
    tokens = response["tokens"]
    assert json.dumps(response["function_calls"][0]) in "".join(token["text"] for token in tokens)
    assert max(token["masked"] for token in tokens) > 0.9
    assert all(token["probability"] + token["masked"] <= 1.001 for token in tokens)
    assert "tokens" not in agent.complete("on")
