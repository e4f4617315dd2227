"""What a client is told of the candidates and of the question, with a scripted backend."""

import json

import pytest
import urllib3
from live_server import live_server
from scripted_backend import ScriptedBackend, response

import needle
from needle.agent.catalogue import build_catalogue

CLOSE = {"name": "close_job", "arguments": {"job_id": 7}}
TOOL = {"name": "close_job", "parameters": {"properties": {"job_id": {"type": "integer"}}}}
CANDIDATES = [
    {"calls": [CLOSE], "decline": None, "source": "first", "probability": 0.6},
    {"calls": [], "decline": None, "source": "words", "probability": 0.4},
]
DOUBTFUL = response(CLOSE, confidence=0.6, call_confidences=[0.6], confirm_below=0.7, candidates=CANDIDATES)


def hinted(hint):
    return {"annotations": {"readOnlyHint": hint}}


def served(turn, tool=TOOL, own=None, **fields):
    """The reply's `needle` object, and the options that reached the backend."""
    backend = ScriptedBackend(lambda _: turn)
    body = {"messages": [{"role": "user", "content": "close 7"}], "tools": [tool], **fields}
    with live_server({"m": backend}, tools=own) as url:
        text = urllib3.request("POST", f"{url}/v1/chat/completions", json=body).data.decode()
    last = text.split("data: ")[-2] if fields.get("stream") else text
    return json.loads(last)["choices"][0]["needle"], backend.requests[0].options


@pytest.mark.parametrize("stream", [False, True])
def test_a_doubtful_write_comes_with_its_candidates_and_the_question_of_a_run(stream, monkeypatch):
    monkeypatch.setattr("needle.agent.core.LocalBackend", ScriptedBackend(lambda _: DOUBTFUL))
    asked = needle.Needle([TOOL]).run("close 7")
    extra, options = served(DOUBTFUL, stream=stream, needle={"candidates": 3})
    assert (asked["stop_reason"], asked["text"]) == ("needs_confirmation", extra["question"])
    assert (extra["candidates"], extra["withdrawn_text"], options.candidates) == (CANDIDATES, None, 3)
    assert extra["confirm_below"] == 0.7


@pytest.mark.parametrize("turn", [response(CLOSE), response(CLOSE, confidence=0.7, confirm_below=0.7)])
def test_nothing_is_asked_about_a_sure_call_or_by_weights_with_no_scorer(turn):
    extra, options = served(turn)
    assert (extra["question"], extra["candidates"], options.candidates) == (None, [], None)


def test_a_replaced_answer_is_reported():
    extra, _ = served(response(text="It is open.", withdrawn_text="I closed it.", confirm_below=0.7))
    assert (extra["withdrawn_text"], extra["question"]) == ("I closed it.", None)


@pytest.mark.parametrize(
    ("tool", "own", "declared"),
    [
        (TOOL | hinted(True), None, True),
        ({"type": "function", "function": TOOL | hinted(True)}, None, True),
        ({"type": "function", "function": TOOL} | hinted(True), None, True),
        (TOOL | hinted("true"), None, None),
        (TOOL | {"annotations": []}, None, None),
        (TOOL, True, True),
        (TOOL | hinted(False), True, False),
    ],
)
def test_the_request_or_else_the_servers_tools_declare_what_only_reads(tool, own, declared):
    @needle.tool(read_only=own)
    def close_job(job_id: int): ...

    extra, options = served(DOUBTFUL, tool, build_catalogue([close_job]))
    assert options.read_only == ({} if declared is None else {"close_job": declared})
    assert (extra["question"] is None) == bool(declared)
