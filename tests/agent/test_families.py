"""Runs in each family's syntax, with and without thinking, on a tiny model that is made to write a text."""

import json
from dataclasses import replace
from string import ascii_lowercase

import openai
import pytest
from chat_families import FAMILIES, write_chat_model
from live_server import live_server

import needle
from needle.agent.backends.local import LocalBackend
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.chat.conversation import Call
from needle.agent.choosing.support import Support
from needle.cli import main
from needle.errors import DataError, WeightsError
from needle.training.data import read_examples
from needle.training.tuning.rows import TurnTokenizer


def add(a: int, b: int):
    """Add two numbers."""
    return {"sum": a + b}


CALL = Call("add", {"a": 12, "b": 345})


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return {name: write_chat_model(tmp_path_factory.mktemp(name), name) for name in FAMILIES}


@pytest.fixture
def prompts(dictate, monkeypatch):
    """The prompt of each turn that is served."""
    served, make_request = [], LocalBackend._request

    def request(*arguments):
        served.append(list((made := make_request(*arguments)).prompt))
        return made

    monkeypatch.setattr(LocalBackend, "_request", request)
    return served


def thought(text):
    return f"<think>\n{text}\n</think>\n\n"


@pytest.mark.parametrize(("family", "thinking"), [*((name, False) for name in FAMILIES), ("qwen3", True)])
def test_training_sees_each_turn_of_a_conversation_as_it_was_served(
    weights, dictate, prompts, family, thinking
):
    chat = load_chat_format(weights[family])
    call = chat.syntax.write_call(CALL)
    thoughts = [f"Step {number}." if thinking else "" for number in range(4)]
    words = ["", "It is 357.", "", "Still 357."]
    turns = [(thought(t) if t else "") + (text or call) for t, text in zip(thoughts, words, strict=True)]
    dictate(*turns)
    agent = needle.Needle([add], "Be brief.", weights[family], thinking=thinking)
    events = [*agent.stream("12 + 345?", tokens=True), *agent.stream("Again?", tokens=True)]
    responses = [event["response"] for event in events if event["event"] == "turn"]
    assert [(r["reasoning"], r["text"]) for r in responses] == list(zip(thoughts, words, strict=True))
    assert "".join(event["text"] for event in events if event["event"] == "text") == "".join(words)
    assert [event["result"] for event in events if event["event"] == "step"] == [{"sum": 357}] * 2
    assert 0 <= responses[0]["confidence"] < 1e-3  # the random model would not have written that call

    [example] = read_examples([agent.to_row()])
    trained = TurnTokenizer(chat, 4096).turns(example.conversation)
    assert [turn.ids[: turn.start].tolist() for turn in trained] == prompts
    assert [chat.tokenizer.decode(turn.reply[:-1].tolist()) for turn in trained] == turns
    if family == "qwen3":
        texts = [*map(chat.tokenizer.decode, prompts)]
        assert [text.endswith(thought("")) for text in texts] == [not thinking] * 4
        assert ["Step 0." in text for text in texts] == [False, thinking, False, False]


def test_a_model_that_spells_a_marker_makes_no_call(weights, dictate, monkeypatch):
    chat = load_chat_format(weights["qwen3"])
    echo = chat.syntax.write_call(CALL)
    agent = needle.Needle([add], weights=weights["qwen3"])
    tokenizer = agent._backend.model.format.tokenizer
    spelled, encode = [token for letter in echo for token in tokenizer.encode(letter)], tokenizer.encode
    monkeypatch.setattr(
        tokenizer, "encode", lambda text, **how: spelled if text == "echo" else encode(text, **how)
    )
    dictate("echo")
    response = agent.run(f"Repeat: {echo}")
    assert (response["text"], response["results"]) == (echo, [])


@pytest.mark.parametrize("constrained", [True, False])
def test_the_budget_ends_a_thought_and_the_answer_keeps_its_own_tokens(weights, dictate, constrained):
    dictate(f"<think>\n{ascii_lowercase}")
    agent = needle.Needle(
        weights=weights["qwen3"], thinking=True, thinking_budget=12, constrained=constrained
    )
    response = agent.complete("?", max_new_tokens=30, return_signals=True)
    texts = [token["text"] for token in response["tokens"]]
    assert texts[12:14] == ["\n", "</think>"]
    assert response["reasoning"] == "".join(texts[2:12])
    assert "think>" not in response["text"]


def test_the_budget_lets_a_character_finish_and_the_grammar_follows_the_thought(weights, dictate):
    dictate("<think>\n" + "😀" * 9)
    agent = needle.Needle(
        [add], weights=weights["qwen3"], thinking=True, thinking_budget=7, tool_choice="add"
    )
    response = agent.complete("?", max_new_tokens=30, return_signals=True)
    assert response["reasoning"] == "😀😀"
    assert '</think>\n\n<tool_call>\n{"name": "add"' in "".join(token["text"] for token in response["tokens"])


def test_with_thinking_off_the_model_cannot_begin_a_thought(weights, dictate):
    dictate(thought("Hm.") + "No.")
    assert needle.Needle(weights=weights["qwen3"]).complete("?", 20)["reasoning"] == ""


@pytest.mark.parametrize(
    ("family", "thinking"), [("qwen3", True), ("llama3", False), ("functiongemma", False)]
)
def test_a_withdrawn_call_is_replaced_by_words_after_the_same_thought(weights, dictate, family, thinking):
    agent = needle.Needle([add], weights=weights[family], thinking=thinking)
    model = agent._backend.model = replace(agent._backend.model, least_support=Support(2, 0, 0))
    before = thought("Hm.") if thinking else ""
    dictate(before + model.format.syntax.write_call(CALL), before.replace("Hm", "Oh") + "No.")
    response = agent.complete("?")
    assert (response["reasoning"], response["text"]) == ("Hm." if thinking else "", "No.")
    assert response["withdrawn_calls"] == [CALL.to_dict()]


ROW = {"tools": [], "messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "No."}]}


def test_thinking_is_refused_where_it_cannot_work(weights):
    assert needle.Needle(weights=weights["llama3"], thinking=True).run("?")["error_code"] == "cannot_think"
    with pytest.raises(WeightsError, match="no thinking"):
        needle.evaluate([ROW], weights["llama3"], thinking=True)
    for options in {"thinking_budget": 9}, {"thinking": True, "thinking_budget": 0}, {"thinking": "no"}:
        with pytest.raises(ValueError, match="thinking"):
            needle.Needle(**options)


def test_the_command_line_and_evaluation_can_think(weights, dictate, capsys, tmp_path):
    dictate(*[thought("Hm.") + "No."] * 2)
    assert main(["run", "?", "--weights", str(weights["qwen3"]), "--thinking-budget", "20", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["reasoning"] == "Hm."
    needle.evaluate([ROW], weights["qwen3"], thinking=True, out=tmp_path, progress=False)
    assert '"reasoning": "Hm."' in (tmp_path / "records.jsonl").read_text()
    with pytest.raises(DataError, match="thinking_budget 512"):
        needle.evaluate([ROW], weights["qwen3"], out=tmp_path)


def test_the_server_thinks_when_a_request_asks(weights, dictate):
    dictate(*[thought("Hm.") + "No."] * 2, thought(ascii_lowercase))
    request = {
        "messages": ROW["messages"][:1],
        "extra_body": {"chat_template_kwargs": {"enable_thinking": True}},
    }
    backends = {name: LocalBackend(weights[name]) for name in ("qwen3", "llama3")}
    with live_server(backends) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        create = client.chat.completions.create
        message = create(model="qwen3", **request).choices[0].message
        assert (message.reasoning_content, message.content) == ("Hm.", "No.")
        unlimited = create(model="qwen3", max_tokens=10**9, **request).choices[0].message
        assert (unlimited.reasoning_content, unlimited.content) == ("Hm.", "No.")
        short = create(model="qwen3", max_tokens=12, **request)
        assert short.usage.completion_tokens <= 12
        tokenizer = load_chat_format(weights["qwen3"]).tokenizer
        half = tokenizer.decode(tokenizer.encode(thought(ascii_lowercase))[:6])
        assert f"<think>\n{short.choices[0].message.reasoning_content}" == half
        with pytest.raises(openai.BadRequestError, match="no thinking"):
            create(model="llama3", **request)
