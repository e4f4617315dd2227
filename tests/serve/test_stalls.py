"""Clients that send half a request, or read nothing, lose their connections and take nobody's place."""

import json
import queue
import socket
from contextlib import ExitStack, suppress

import pytest
import urllib3
from live_server import live_server
from scripted_backend import ScriptedBackend, response

from needle.agent.backends.protocol import FinishedTurn, TextPiece
from needle.serve import body, stalls

PATIENCE = 60  # seconds, after which a test has hung
BACKENDS = {"m": ScriptedBackend(lambda _: response(text="Hello."))}
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
REQUEST = HEAD % len(json.dumps(CHAT)) + json.dumps(CHAT).encode()
HALF_HEADERS, HALF_BODY = REQUEST[:40], REQUEST[:-10]


def connect(url, sent):
    client = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), PATIENCE)
    client.sendall(sent)
    return client


def until_closed(client):
    received = b""
    with suppress(ConnectionResetError):
        while piece := client.recv(2**16):
            received += piece
    return received


def ask(url):
    return urllib3.request("POST", f"{url}/v1/chat/completions", json=CHAT, timeout=PATIENCE).status


def test_unfinished_requests_take_no_place_and_do_not_delay_the_end(caplog):
    with ExitStack() as stack:
        with live_server(BACKENDS, max_requests=2) as url:
            clients = [stack.enter_context(connect(url, sent)) for sent in [HALF_BODY, HALF_HEADERS] * 8]
            assert [ask(url), ask(url)] == [200, 200]
        assert [until_closed(client) for client in clients] == [b""] * 16
    assert not caplog.records


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (HALF_HEADERS, b""),
        (HALF_BODY, b"HTTP/1.1 408"),
        (REQUEST + HALF_HEADERS, b"HTTP/1.1 200"),
        (HALF_BODY.replace(b"chat", b"none"), b"HTTP/1.1 404"),
    ],
    ids=["nothing", "headers", "body", "second request", "unwanted body"],
)
def test_half_a_request_times_out(monkeypatch, sent, answer):
    monkeypatch.setattr(stalls, "MAX_HEADER_SECONDS", 1)
    monkeypatch.setattr(body, "MAX_BODY_SECONDS", 0.1)
    with live_server(BACKENDS) as url, connect(url, sent) as client:
        assert until_closed(client)[:12] == answer


def test_in_a_crowd_the_longest_stall_goes_first(monkeypatch):
    monkeypatch.setattr(stalls, "MAX_STALLED", 1)
    monkeypatch.setattr(stalls, "MAX_HEADER_SECONDS", 10 * PATIENCE)
    tracked = stalls.Stalls()

    class Connection:
        cycle, is_dropped = None, False
        transport = property(lambda self: self)

        def get_write_buffer_size(self):
            return 0

        def abort(self):
            self.is_dropped = True

    old, new = Connection(), Connection()
    tracked.drop_overdue([old], 0)
    tracked.drop_overdue([new, old], 0.5)
    assert not old.is_dropped
    tracked.drop_overdue([new, old], 5)
    assert (old.is_dropped, new.is_dropped) == (True, False)


def test_a_client_that_reads_nothing_loses_its_place(monkeypatch):
    monkeypatch.setattr(stalls, "MAX_UNREAD_SECONDS", 0.1)
    was_cancelled = queue.Queue()

    class Wordy:
        def generate(self, requests):
            for request in requests:
                yield from [TextPiece(request, "a" * 2**20)] * 32  # more than the system's buffers hold
                was_cancelled.put(request.cancelled.wait(PATIENCE))
                yield FinishedTurn(request, response())

    with live_server({"m": Wordy()}) as url, connect(url, REQUEST):
        assert was_cancelled.get()
