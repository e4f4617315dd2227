"""What each of `TurnOptions` does to a turn, on a tiny model."""

import json
import math
import threading
from dataclasses import replace

import numpy as np
import pytest
from chat_families import write_chat_model
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import TOOL_TEMPLATE, write_model

from needle import Needle
from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import FinishedTurn, TurnOptions, TurnRequest
from needle.agent.catalogue import build_catalogue
from needle.agent.chat.call_syntax import TOOL_CALL_JSON
from needle.agent.chat.chat_format import ChatFormat
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.support import Support
from needle.agent.decoding import response as reading
from needle.agent.decoding.answer_format import ANY_OBJECT, normalised_answer_schema
from needle.agent.decoding.stop_strings import before_stop, safe_to_stream
from needle.model.engine.request import Penalties, Sampling


def ping():
    """Ping."""


def switch(on: bool):
    """Switch."""


PLAIN = Conversation((), (Message("user", "go"),))
WITH_TOOLS = replace(PLAIN, tools=build_catalogue([ping, switch]).schemas)
PING, SWITCH = (TOOL_CALL_JSON.write_call(call) for call in (Call("ping", {}), Call("switch", {"on": True})))
POINT = normalised_answer_schema(
    {
        "type": "object",
        "properties": {"x": {"enum": [1, 2]}, "shown": {"type": "boolean"}},
        "required": ["x"],
    }
)


@pytest.fixture
def backend(tiny_weights):
    return LocalBackend(tiny_weights)


def answer(backend, conversation, max_new_tokens=80, **options):
    """The response, with the text that was streamed."""
    request = TurnRequest(conversation, TurnOptions(max_new_tokens, stream_text=True, **options))
    *pieces, finished = backend.generate([request])
    return finished.response | {"streamed": "".join(piece.text for piece in pieces)}


def names(response):
    return [call["name"] for call in response["function_calls"]]


@pytest.mark.parametrize("constrained", [True, False])
def test_one_call_and_allowed_tools_bind_a_model_that_wants_otherwise(tiny_weights, dictate, constrained):
    backend = LocalBackend(tiny_weights, constrained=constrained)
    dictate(*[f"{PING}\n{SWITCH}"] * 3)
    assert names(answer(backend, WITH_TOOLS)) == ["ping", "switch"]
    assert names(answer(backend, WITH_TOOLS, one_call=True)) == ["ping"]
    only = answer(backend, WITH_TOOLS, allowed_tools=("switch",), one_call=True, return_prompt=True)
    assert names(only) == ["switch"]
    assert '"ping"' in only["prompt"]


@pytest.mark.parametrize("seed", range(4))
def test_a_sampled_answer_fits_its_schema(backend, seed):
    response = answer(backend, PLAIN, answer_schema=POINT, sampling=Sampling(1.0), seed=seed)
    value = json.loads(response["text"])
    assert value["x"] in (1, 2) and isinstance(value.get("shown", True), bool)
    assert response["success"] and response["streamed"] == response["text"]


def test_with_tools_a_turn_is_a_json_answer_or_calls(backend, dictate):
    dictate(SWITCH, '{"x": 2}', "Some words.")
    assert names(answer(backend, WITH_TOOLS, answer_schema=POINT)) == ["switch"]
    assert answer(backend, WITH_TOOLS, answer_schema=POINT)["streamed"] == '{"x": 2}'
    assert "Some" not in answer(backend, WITH_TOOLS, answer_schema=POINT)["text"]


@pytest.mark.parametrize("family", ["llama3", "functiongemma"])
@pytest.mark.parametrize("conversation", [PLAIN, WITH_TOOLS], ids=["plain", "with tools"])
def test_an_answer_that_looks_like_a_call_is_still_the_answer(tmp_path, dictate, family, conversation):
    dictate(text := '{"name": "Ana", "parameters": {}}')
    backend = LocalBackend(write_chat_model(tmp_path, family))
    response = answer(backend, conversation, answer_schema=ANY_OBJECT)
    assert (response["error"], response["streamed"], names(response)) == (None, text, [])


def test_a_thought_is_streamed_apart_from_a_json_answer(tmp_path, dictate):
    dictate('<think>\nIs it {x}?\n</think>\n\n{"x": 2}')
    options = TurnOptions(
        40, answer_schema=POINT, stop=("?",), thinking_budget=40, stream_text=True, stream_reasoning=True
    )
    backend = LocalBackend(write_chat_model(tmp_path, "qwen3"))
    *pieces, finished = backend.generate([TurnRequest(PLAIN, options)])
    thought, words = ("".join(p.text for p in pieces if p.is_reasoning == kind) for kind in (True, False))
    assert (thought, words, finished.response["error"]) == ("Is it {x}?", '{"x": 2}', None)


def test_any_object_may_be_the_answer_and_what_no_grammar_says_is_checked(backend, dictate):
    unique = normalised_answer_schema({"properties": {"a": {"type": "array", "uniqueItems": True}}})
    dictate(*['{"a": [7, 7]}'] * 2)
    assert answer(backend, PLAIN, answer_schema=ANY_OBJECT)["success"]
    response = answer(backend, PLAIN, answer_schema=unique)
    assert (response["error_code"], response["streamed"]) == ("invalid_answer", '{"a": [7, 7]}')
    assert normalised_answer_schema({"type": "object"}) == ANY_OBJECT


@pytest.mark.parametrize(
    ("written", "stop", "text", "calls"),
    [
        ("one, two. END three four five six", ("six", "END"), "one, two. ", []),
        ("one\ntwo", ("\n",), "one", []),
        ("it ends in EN", ("END",), "it ends in EN", []),
        (f"Now.{PING}", ("\n", "ping"), "Now.", ["ping"]),
    ],
)
def test_a_stop_string_ends_the_words_and_is_never_streamed(backend, dictate, written, stop, text, calls):
    dictate(written)
    response = answer(backend, WITH_TOOLS, stop=stop, return_generation=True)
    assert (response["text"], response["streamed"], names(response)) == (text, text, calls)
    assert response["success"]
    assert "three" not in backend.model.format.tokenizer.decode(response["generation"].ids)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text("ab", max_size=8), st.lists(st.text("ab", min_size=1, max_size=3), max_size=2))
def test_what_is_safe_to_stream_is_never_taken_back(text, stop):
    starts = [text[:size] for size in range(len(text) + 1)]
    written = next((start for start in starts if before_stop(start, stop) is not None), text)
    final = written if (kept := before_stop(written, stop)) is None else kept
    assert all(final.startswith(safe_to_stream(start, stop)) for start in starts[: len(written) + 1])


def test_logprobs_are_the_models_own_and_change_nothing(backend):
    plain = answer(backend, WITH_TOOLS, tool_choice="switch", one_call=True)
    scored = answer(backend, WITH_TOOLS, tool_choice="switch", one_call=True, top_logprobs=3)
    assert scored["function_calls"] == plain["function_calls"]
    assert sum(token["logprob"] for token in scored["logprobs"]) == pytest.approx(
        math.log(plain["confidence"]), rel=0.01
    )
    tokens = answer(backend, PLAIN, 6, top_logprobs=410)["logprobs"]
    for token in tokens:
        logprobs = [each["logprob"] for each in token["top_logprobs"]]
        assert logprobs == sorted(logprobs, reverse=True)
        assert np.exp(logprobs).sum() == pytest.approx(1, abs=1e-4)
        own = next(each for each in token["top_logprobs"] if each["bytes"] == token["bytes"])
        assert own["logprob"] == pytest.approx(token["logprob"], abs=1e-4)
    assert len(tokens) == 6


def test_penalties_and_bias(backend):
    assert Penalties(0.5, 2, ((0, 3),))([1, 1, 2], np.zeros(4)).tolist() == [3, -3, -2.5, 0]
    [letter] = backend.model.format.tokenizer.encode("z")
    assert answer(backend, PLAIN, 3, penalties=Penalties(bias=((letter, 100),)))["text"] == "zzz"
    assert answer(backend, PLAIN, penalties=Penalties(bias=((410, 1),)))["error_code"] == "bad_logit_bias"


def test_usage_counts_tokens_and_a_default_limit_shrinks_to_fit(tiny_weights):
    prompt = len(LocalBackend(tiny_weights).model.format.prompt_ids(PLAIN))
    backend = LocalBackend(tiny_weights, max_context=prompt + 3)
    assert answer(backend, PLAIN, 4)["error_code"] == "context_overflow"
    answer(backend, PLAIN, 3)
    usage = answer(backend, PLAIN, 4, shorten_to_fit=True, return_details=True)["usage"]
    assert usage == {"prompt_tokens": prompt, "cached_tokens": prompt - 1, "completion_tokens": 3}


def test_a_withdrawal_gives_its_reason(backend, dictate):
    dictate(PING, "No.")
    backend.model = replace(backend.model, least_support=Support(2, 0, 0))
    response = answer(backend, WITH_TOOLS, return_details=True)
    assert response["refusal_reason"] == "The model was unsure that any tool should be called."


def test_a_cancelled_turn_leaves_the_batch_and_the_other_goes_on(backend, dictate):
    words = "one two three four five six seven"
    dictate(words, words)
    options = TurnOptions(stream_text=True)
    dropped, kept = TurnRequest(PLAIN, options, "a", threading.Event()), TurnRequest(PLAIN, options, "b")
    events = []
    for event in backend.generate([dropped, kept]):
        events.append(event)
        if event.request is dropped:
            dropped.cancelled.set()
    piece, end = (event for event in events if event.request is dropped)
    assert (piece.text[0], end.response["error_code"]) == ("o", "cancelled")
    assert events[-1].response["text"] == words


def test_a_conversation_that_the_template_refuses_fails_alone(tmp_path):
    template = "{% if messages[-1].content == 'no' %}{{ raise_exception('not that') }}{% endif %}"
    folder = write_model(tmp_path, template=template + TOOL_TEMPLATE)
    backend = LocalBackend(folder)
    turns = [TurnRequest(each, TurnOptions(2)) for each in (PLAIN, PLAIN.extended(Message("user", "no")))]
    ends = [event.response for event in backend.generate(turns) if isinstance(event, FinishedTurn)]
    assert [end["error_code"] for end in ends] == ["bad_conversation", "truncated"]
    assert "not that" in ends[0]["error"]
    agent = Needle(weights=folder)
    for ends in agent.complete_batch(["no", "yes"], 2), agent.run_batch(["no", "yes"], max_new_tokens=2):
        assert [end["error_code"] == "bad_conversation" for end in ends] == [True, False]


def test_a_turn_is_rendered_once_and_its_call_validated_once(tiny_weights, dictate, monkeypatch):
    work = []
    for owner, name in (ChatFormat, "prompt_ids"), (reading, "argument_errors"), (reading, "as_meant"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real, name=name: work.append(name) or real(*a))
    agent = Needle([switch], weights=tiny_weights)
    # The first turn also renders the tools alone, to learn which part of the prompt may be cached on disk.
    for renderings in 2, 1:
        work.clear()
        agent.reset()
        dictate(SWITCH)
        assert names(agent.complete("go")) == ["switch"]
        assert work == ["prompt_ids"] * renderings + ["argument_errors"]
