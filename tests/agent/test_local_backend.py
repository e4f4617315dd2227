"""Streaming, withdrawing and stopping, on a tiny model that is made to write a given text."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import TOOL_TEMPLATE, write_model, write_sentencepiece

from needle import Needle
from needle.agent.chat import chat_format
from needle.agent.chat.call_syntax import TOOL_CALL_JSON, TaggedJsonSyntax
from needle.agent.chat.conversation import Call
from needle.agent.choosing.support import Support
from needle.agent.decoding.drafts import CallDrafter


def note(text: str = "", number: int = 0):
    return "saved"


CALL = TOOL_CALL_JSON.write_call(Call("note", {"text": "Åsa"}))


def pieces_by_turn(events):
    turns, pieces = [], []
    for event in events:
        if event["event"] == "text":
            pieces.append(event["text"])
        elif event["event"] == "turn":
            turns.append((pieces, event["response"]))
            pieces = []
    return turns


@pytest.mark.parametrize("tags_are_text", [False, True])
def test_pieces_join_to_the_text_and_hold_no_call(tiny_weights, tmp_path, dictate, tags_are_text):
    weights = write_model(tmp_path, 0, write_sentencepiece, None) if tags_are_text else tiny_weights
    dictate(f" One <moment.\n{CALL}", "Saved for 提醒 😀 <tool \n")
    turns = pieces_by_turn(Needle([note], weights=weights).stream("go", tokens=True))
    texts = ["One <moment.", "Saved for 提醒 😀 <tool"]
    assert ["".join(pieces) for pieces, _ in turns] == [response["text"] for _, response in turns] == texts
    assert turns[0][1]["function_calls"] == [{"name": "note", "arguments": {"text": "Åsa"}}]
    assert len(turns[1][0]) > 5


def test_an_unfinished_call_is_never_streamed(tiny_weights, dictate):
    dictate(f"Wait.{CALL}")
    [(pieces, response)] = pieces_by_turn(
        Needle([note], weights=tiny_weights).stream("go", 8, 12, tokens=True)
    )
    assert ("".join(pieces), response["error_code"]) == ("Wait.", "truncated")


def test_the_answer_that_replaces_a_withdrawn_call_keeps_the_streamed_words(tiny_weights, dictate):
    dictate(f"Well{CALL}", "Sure, but no.")
    agent = Needle([note], weights=tiny_weights)
    agent._backend.model = replace(agent._backend.model, least_support=Support(2, 0, 0))
    [(pieces, response)] = pieces_by_turn(agent.stream("go", tokens=True))
    assert "".join(pieces) == response["text"]
    assert response["text"].startswith("Well") and response["text"].endswith("no.")
    assert response["withdrawn_calls"]


DIGITS = str(7**300)


@pytest.mark.parametrize(
    ("query", "turn", "stop_reason"),
    [
        ("go", CALL.replace('"text": "Åsa"', f'"number": {DIGITS}'), "repetition"),
        ("go", "and so on, " * 200, "repetition"),
        (DIGITS, DIGITS, "answered"),
        ("and so on, " * 200, "and so on, " * 35, "answered"),
    ],
    ids=["digits", "words", "copied digits", "copied words"],
)
def test_a_loop_is_stopped_early_unless_it_is_copied(tiny_weights, dictate, query, turn, stop_reason):
    dictate(turn)
    agent = Needle([note], weights=tiny_weights)
    response = agent.run(query, max_new_tokens=400)
    assert (response["stop_reason"], response["results"]) == (stop_reason, [])
    assert stop_reason == "answered" or agent._backend.count_tokens(response["text"]) < 210


def test_another_call_syntax_needs_no_other_change(tmp_path, monkeypatch, dictate):
    syntax = TaggedJsonSyntax(("[call]", "[/call]"), ("[result]", "[/result]"), arguments_key="parameters")
    template = TOOL_TEMPLATE.replace("<tool_call>", "[call]").replace("</tool_call>", "[/call]")
    template = template.replace(
        "call.function | tojson", 'call.function | tojson | replace("arguments", "parameters")'
    )
    monkeypatch.setattr("needle.agent.chat.chat_format.SYNTAXES", [*chat_format.SYNTAXES, syntax])
    written = syntax.write_call(Call("note", {"number": 4}))
    dictate(f"Yes. {written}", "Done.")
    agent = Needle([note], weights=write_model(tmp_path, template=template))
    assert agent.run("go")["steps"][0]["arguments"] == {"number": 4}
    chat = agent._backend.model.format
    guess = CallDrafter(chat, [5], agent._start).guess(
        chat.tokenizer.encode(written.partition("ara")[0]), None
    )
    assert b"arameters".startswith(chat.tokenizer.to_bytes([guess.token]))


FRAGMENTS = ["<think>", "</think>", "<tool", "_call>", "</tool_call>", CALL, "é ", "\n", '{"', "\\", '"}']


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join))
def test_a_turn_reads_the_same_byte_by_byte_and_its_words_only_grow(text):
    reader, words = TOOL_CALL_JSON.reader(), ""
    for byte in text.encode():
        assert reader.feed(bytes([byte])).leading_words.startswith(words)
        words = reader.leading_words
    assert reader.turn() == TOOL_CALL_JSON.read(text)
    assert reader.turn().text.startswith(words)
