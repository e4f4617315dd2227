"""Selection, with a bag of words in place of the encoder. test_retrieval_encoder.py has the real one."""

import json
import random
import re
import subprocess
import sys
import zlib
from collections import deque

import numpy as np
import pytest
from safetensors.numpy import save_file
from scripted_backend import ScriptedBackend, response

from needle import Needle, evaluate
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.decoding.response import empty_response
from needle.agent.retrieval import Selector, embeddings, index
from needle.agent.retrieval.selector import BUDGET_BYTES
from needle.cli import main
from needle.errors import DataError, ToolError


def tool(name, description, /, **required):
    properties = {key: {"type": "string", "description": text} for key, text in required.items()}
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "parameters": parameters}


TOOLS = (
    *(tool(f"gauge_{number}", f"Read gauge g{number}.") for number in range(150)),
    tool("get_weather", "The weather forecast."),
    tool("send_text", "Text someone.", contact_id="The contact to write to"),
    tool("delete_contact", "Search for a contact and delete it.", contact_id="The contact"),
    tool("search_contacts", "Find a contact.", name="Who"),
    tool("playMusic", "Play a song."),
    tool("open_session", "Log in."),
)


class BagOfWords:
    def __init__(self):
        self.texts = []

    def embed(self, texts):
        self.texts += texts
        vectors = np.full((len(texts), 512), 1e-3, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            vector[[zlib.crc32(word.encode()) % 512 for word in re.findall(r"\w+", text.lower())]] = 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def restart(self):
        """Forget what a new process would not know."""
        index._recent.clear()
        embeddings._known.clear()
        self.texts.clear()


@pytest.fixture(autouse=True)
def encoder(monkeypatch):
    bag = BagOfWords()
    monkeypatch.setattr(embeddings, "_encoder", lambda model: bag)
    monkeypatch.setattr(embeddings, "_known", {})
    monkeypatch.setattr(index, "_recent", deque(maxlen=4))
    return bag


def shown(*messages, tools=TOOLS, keep=(), **settings):
    messages = tuple(Message("user", m) if isinstance(m, str) else m for m in messages)
    return [t["name"] for t in Selector(**settings).narrow(Conversation(tools, messages), keep).tools]


def exchange(name, result="done"):
    return Message("assistant", calls=(Call(name, {}),)), Message("tool", result)


def test_a_small_catalogue_is_untouched_and_imports_nothing():
    code = (
        "import sys, needle; from needle.agent.chat.conversation import Conversation\n"
        f"whole = Conversation({TOOLS[-6:]!r})\n"
        "agent = needle.Needle(whole.tools, tool_index_path='unused', pinned_tools=['playMusic'])\n"
        "assert agent._selector.narrow(whole) is whole\n"
        "print(sorted({'jax', 'bm25s', 'Stemmer', 'IPython', 'needle.model.encoder'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_count_always_applies():
    assert shown("the weather", tools=TOOLS[-6:], max_tools=1) == ["get_weather"]
    assert len(shown("the weather", max_tools=len(TOOLS))) == len(TOOLS)
    assert len(shown("the weather")) == 8


def test_the_default_selection_fits_the_budget():
    tools = tuple(tool(f"t{number}", "word " * 1000) for number in range(9))
    assert len(shown("word", tools=tools)) == BUDGET_BYTES // 5000


def test_each_part_of_a_request_has_its_tool():
    request = "Read gauge g7, read gauge g8, read gauge g9, read gauge g10 and then play something"
    assert "playMusic" in shown(request, max_tools=4)
    assert "playMusic" in shown(request.replace("Read", "Kindly " * 30), max_tools=4)


def test_the_tool_that_finds_an_id_is_shown():
    assert shown("text Maria", max_tools=3)[1:] == ["send_text", "search_contacts"]


def test_a_follow_up_keeps_what_it_follows():
    assert "open_session" in shown("hello", *exchange("open_session"), "again please")
    assert "get_weather" in shown("the weather", Message("assistant", "Where?"), "Rome")


def test_a_run_keeps_its_tools_unless_a_result_names_another():
    first = shown("the weather")
    assert shown("the weather", *exchange("get_weather", "play a song")) == first
    later = shown("the weather", *exchange("get_weather", "Call open_session first."))
    assert set(later) - set(first) == {"open_session"}


def test_any_request_gets_exactly_the_count_with_pinned_and_kept_tools():
    rng = random.Random(0)
    pieces = ["", "gauge", "and", ". ", "\n", "\ud800", "天気", "text", "[SEP]", "g7", "x" * 3000, "the"]
    names = [each["name"] for each in TOOLS]
    for _ in range(60):
        requests = [" ".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(rng.randrange(4))]
        count, (pinned, kept) = rng.randrange(2, 30), rng.sample(names, 2)
        first, *rest = shown(*requests, max_tools=count, pinned_tools=[pinned], keep=[kept])
        assert (first, len({first, *rest}), kept in rest) == (pinned, count, True)
        assert rest == sorted(rest, key=names.index)


def test_tools_without_words_can_be_indexed():
    assert shown("a", tools=(tool("a", ""), tool("b", "")), max_tools=1) == ["a"]


def test_keeping_a_shown_tool_changes_nothing_and_a_choice_is_final():
    assert shown("the weather", keep=["get_weather"]) == shown("the weather")
    narrowed = Selector(3).narrow(Conversation(TOOLS, (Message("user", "the weather"),)))
    assert Selector(1).narrow(narrowed) is narrowed


def test_an_index_file_embeds_only_what_changed(tmp_path, encoder, monkeypatch):
    path = tmp_path / "new" / "index"
    expected = shown("the weather", tool_index_path=path)
    written = path.stat().st_mtime_ns
    encoder.restart()
    assert shown("the weather", tool_index_path=path) == expected
    assert (encoder.texts, path.stat().st_mtime_ns) == (["the weather"], written)
    encoder.restart()
    edited = (tool("gauge_0", "Snow depth."), *TOOLS[:0:-1])
    assert shown("snow", tools=edited, max_tools=1, tool_index_path=path) == ["gauge_0"]
    assert encoder.texts == ["gauge 0: Snow depth.", "snow"]
    encoder.restart()
    monkeypatch.setattr(embeddings, "MODEL", "another/model")
    shown("snow", max_tools=1, tool_index_path=path)
    assert len(encoder.texts) > len(TOOLS)


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("my notes")
    save_file({"x": np.ones(1)}, tmp_path / "weights")
    save_file({"x": np.ones(1)}, tmp_path / "later", {"format": "needle-tool-index", "version": "2"})
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    causes = {"notes": "not a tool", "weights": "not a tool", ".": "not a tool", "later": "upgrade"}
    for name, cause in (causes | {"notes/index": "cannot be written"}).items():
        with pytest.raises(DataError, match=cause):
            shown("the weather", tool_index_path=tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_tools": 0}, "max_tools must"),
        ({"pinned_tools": ["absent"]}, "'absent'"),
        ({"pinned_tools": [print]}, "by name"),
        ({"pinned_tools": ["gauge_1", "gauge_2"], "max_tools": 1}, "2 tools are pinned"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(ToolError, match=cause):
        Needle(TOOLS, **settings)


def test_the_agent_a_batch_and_evaluation_show_the_same_tools(tiny_weights, tmp_path):
    settings = {"max_tools": 2, "pinned_tools": ["playMusic"]}
    agent = Needle(TOOLS, weights=tiny_weights, tool_choice="required", **settings)
    [batched], single = agent.complete_batch(["the weather"], 150), agent.complete("the weather", 150)
    assert single["shown_tools"] == batched["shown_tools"] == ["playMusic", "get_weather"]
    assert {call["name"] for call in single["function_calls"]} <= set(single["shown_tools"])
    assert len(agent.to_row()["tools"]) == len(TOOLS)
    agent.reset()
    assert "gauge_9" in agent.complete("the weather", 2, tool_choice="gauge_9")["shown_tools"]

    rows = [{"query": "the weather", "answers": [{"name": "gauge_3", "arguments": {}}]}]
    options = {"tools": TOOLS, "out": tmp_path / "run", "max_new_tokens": 2, "progress": False}
    evaluate(rows, tiny_weights, **options, **settings)
    record = json.loads((tmp_path / "run" / "records.jsonl").read_text())
    assert record["turns"][0]["response"]["shown_tools"] == single["shown_tools"]
    assert record["tools"] == ["playMusic", "get_weather", "gauge_3"]
    with pytest.raises(DataError, match="max_tools 2, not 3"):
        evaluate(rows, tiny_weights, **options, **settings | {"max_tools": 3})
    with pytest.raises(ToolError, match="'absent'"):
        evaluate(rows, tiny_weights, **options, pinned_tools=["absent"])


def test_the_grammar_admits_only_the_shown_tools(tiny_weights):
    agent = Needle(TOOLS, weights=tiny_weights, tool_choice="required", max_tools=1)
    responses = agent.complete_batch([f"read gauge g{number}" for number in range(6)], 200)
    called = [(r["shown_tools"], {c["name"] for c in r["function_calls"]}) for r in responses if r["success"]]
    assert called
    assert all(names == set(tools) for tools, names in called)


def test_a_retrieval_miss_is_its_own_failure(tiny_weights, monkeypatch):
    monkeypatch.setattr("needle.agent.backends.local.read_response", lambda *_: empty_response())
    rows = [
        {"query": "the weather", "answers": [{"name": n, "arguments": {}}]}
        for n in ("gauge_3", "get_weather")
    ]
    result = evaluate(rows, tiny_weights, tools=TOOLS, max_tools=1, max_new_tokens=1, progress=False)
    assert [record["failure"] for record in result.records] == ["tool_not_shown", "should_have_called"]
    assert result.summary["overall"]["missed_call_rate"]["value"] == 1


def test_held_calls_stay_shown(tiny_weights, monkeypatch):
    def gauge(number):
        return {"name": f"gauge_{number}", "arguments": {"guess": 999}}

    turns = [[gauge(7), gauge(8), gauge(9)]]
    backend = ScriptedBackend(lambda _: response(*(turns.pop() if turns else ())))
    monkeypatch.setattr("needle.agent.core.LocalBackend", backend)
    agent = Needle(TOOLS, weights=tiny_weights, max_tools=3)
    agent._executor.functions["gauge_7"] = lambda guess: "call open_session or get_weather"
    agent.run("read gauge g7 g8 g9")
    seen = [[each["name"] for each in conversation.tools] for conversation in backend.asked]
    assert seen == [["gauge_7", "gauge_8", "gauge_9"]] * 2


def test_the_command_line_takes_the_settings(tiny_weights, tmp_path, capsys):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    options = ["--tools", tmp_path / "tools.json", "--weights", tiny_weights, "--max-new-tokens", 1, "--json"]
    options += ["--max-tools", 2, "--pin-tool", "gauge_5", "--tool-index", tmp_path / "index"]
    main(["run", "the weather", *map(str, options)])
    assert json.loads(capsys.readouterr().out)["shown_tools"] == ["gauge_5", "get_weather"]
    assert (tmp_path / "index").is_file()
