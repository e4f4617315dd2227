"""Requests joining and leaving: disconnects, a full queue, a failing model and shutting down."""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest
from live_server import live_server
from scripted_backend import ScriptedBackend, response

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import FinishedTurn, TextPiece, TurnOptions, TurnRequest
from needle.agent.backends.routines import run_routines
from needle.agent.chat.conversation import Conversation, Message
from needle.model.engine import batching
from needle.model.engine.batching import Batch
from needle.model.engine.cache import KVCache, PrefixStore

PATIENCE = 60  # seconds, after which a test has hung


class OnePlace:
    """A backend with room for one turn. A turn that says "wait" ends only when it is cancelled."""

    def __init__(self):
        self.started, self.ended = queue.Queue(), queue.Queue()

    def generate(self, requests):
        for request in requests:
            text = request.conversation.messages[0].content
            self.started.put(text)
            yield TextPiece(request, "…")
            assert text != "wait" or request.cancelled.wait(PATIENCE)
            self.ended.put(text)
            yield FinishedTurn(request, response(text="…"))


def send(url, text, route="chat/completions", **fields):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
    key = "input" if route == "responses" else "messages"
    connection.request(
        "POST", f"/v1/{route}", json.dumps({key: [{"role": "user", "content": text}], **fields})
    )
    return closing(connection)


def ask(url, text, **fields):
    with send(url, text, **fields) as connection:
        reply = connection.getresponse()
        return reply.status, json.load(reply), reply.headers


@pytest.mark.parametrize("route", ["chat/completions", "responses"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_disconnects_frees_its_place(stream, route):
    backend = OnePlace()
    with live_server({"m": backend}, max_requests=1) as url:
        with send(url, "wait", route, stream=stream):
            backend.started.get(timeout=PATIENCE)
            status, body, headers = ask(url, "too many")
            assert (status, body["error"]["code"], headers["Retry-After"]) == (429, "queue_full", "1")
        backend.ended.get(timeout=PATIENCE)
        assert ask(url, "next")[0] == 200


def test_a_turn_whose_client_has_gone_never_starts():
    backend = OnePlace()
    with live_server({"m": backend}) as url:
        with send(url, "wait", n=3):
            backend.started.get(timeout=PATIENCE)
        backend.ended.get(timeout=PATIENCE)
        ask(url, "next")
    assert list(backend.started.queue) == ["next"]


def test_a_short_request_joins_and_leaves_while_a_long_one_runs(tiny_weights, dictate, monkeypatch):
    dictate(" ".join(map(str, range(1000))), "Done.")
    backend, batches = LocalBackend(tiny_weights), []
    new_batch = backend.model.engine.batch
    monkeypatch.setattr(backend.model.engine, "batch", lambda: batches.append(new_batch()) or batches[-1])
    with live_server({"m": backend}) as url:
        with send(url, "long", stream=True, max_tokens=4000) as connection:
            reply = connection.getresponse()
            assert ask(url, "short")[1]["choices"][0]["message"]["content"] == "Done."
            [batch] = batches
            [long] = batch.active
            reply.close()
        deadline = time.monotonic() + PATIENCE
        while batch.active and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not batch.active and not long.finished


def test_a_turn_that_cannot_join_yet_holds_up_no_later_one(tiny_weights, monkeypatch):
    joined, add = [], Batch.add
    monkeypatch.setattr(Batch, "has_room", lambda batch, new: new.max_new_tokens == 1 or not batch.active)
    monkeypatch.setattr(Batch, "add", lambda batch, new: joined.append(new.max_new_tokens) or add(batch, new))
    greeting = Conversation((), (Message("user", "Hi"),))
    turns = [TurnRequest(greeting, TurnOptions(limit)) for limit in (3, 2, 1)]
    assert len(list(LocalBackend(tiny_weights).generate(turns))) == 3
    assert joined == [3, 1, 2]


def test_episodes_whose_prompts_do_not_all_fit_in_memory_read_each_prompt_once(tiny_weights, monkeypatch):
    backend, joined, add = LocalBackend(tiny_weights), [], Batch.add
    openings = [Conversation((), (Message("user", f"{number} cats and dogs " * 40),)) for number in range(40)]
    engine, tokens = backend.model.engine, len(backend.model.format.prompt_ids(openings[-1]))
    size = KVCache.empty(engine.config, tokens + 64).nbytes
    monkeypatch.setattr(engine, "prefixes", PrefixStore(size))
    monkeypatch.setattr(batching, "_BATCH_CACHE_BYTES", 8 * size)
    monkeypatch.setattr(batching, "_FINISHED_BYTES", 4 * size)
    monkeypatch.setattr(Batch, "add", lambda batch, new: joined.append(add(batch, new)) or joined[-1])

    def episode(conversation):
        for limit in 2, 3, 4:
            yield TurnRequest(conversation, TurnOptions(limit))
            conversation = conversation.extended(Message("assistant", "So."), Message("user", "And?"))

    assert len(list(run_routines(backend, map(episode, openings)))) == 40
    later = [each for each in joined if each.request.max_new_tokens > 2]
    assert len(later) == 80
    assert max(len(each.request.prompt) - each.cached_tokens for each in later) < 40 < tokens / 4


def test_a_reply_that_fills_the_context_ends_for_its_length(tiny_weights, dictate):
    dictate(" ".join(map(str, range(100))))
    with live_server({"m": LocalBackend(tiny_weights, max_context=64)}) as url:
        status, body, _ = ask(url, "Count", max_tokens=16_384)
    assert (status, body["choices"][0]["finish_reason"], body["usage"]["total_tokens"]) == (200, "length", 64)


def test_the_server_outlives_a_failing_model(caplog):
    backend = ScriptedBackend(lambda asked: response(text=str(1 / int(asked.messages[0].content))))
    with live_server({"m": backend}) as url:
        status, body, _ = ask(url, "0")
        assert (status, body["error"]["type"]) == (500, "server_error")
        assert ask(url, "2")[1]["choices"][0]["message"]["content"] == "0.5"
    assert "ZeroDivisionError" in caplog.text


def test_ctrl_c_tells_an_open_stream_and_ends_the_command_cleanly(tiny_weights, tmp_path):
    command = [sys.executable, "-m", "needle", "serve", "--port", "0", "--weights", f"tiny={tiny_weights}"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=offline, **pipes) as process:
        try:
            url = re.match(r"Serving tiny at (http://127\.0\.0\.1:\d+)/v1", process.stdout.readline())[1]
            endless = {"max_tokens": 4000, "temperature": 2, "seed": 0, "logit_bias": {"0": -100}}
            with send(url, "go", stream=True, **endless) as connection:
                reply = connection.getresponse()
                process.send_signal(signal.SIGINT)
                last = reply.read().decode().split("data: ")[-1]
            assert json.loads(last)["error"]["message"] == "the server is shutting down"
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
        [warning] = process.stderr.read().splitlines()
    assert warning.startswith("needle: warning: every tool of a request will be shown")
