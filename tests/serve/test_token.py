"""Without an API key, only someone who has the printed URL can run the server's tools."""

import re

import pytest
import urllib3
from live_server import TOKEN, live_server
from scripted_backend import ScriptedBackend, response

from needle.agent.catalogue import build_catalogue
from needle.cli import main

BACKENDS = {"m": ScriptedBackend(lambda _: response(text="Hello."))}


def run(url, secret=None):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    call = {"name": "ring", "arguments": "{}"}
    return urllib3.request("POST", f"{url}/playground/api/run", json=call, headers=headers, timeout=60)


@pytest.fixture
def bell():
    rings = []

    def ring():
        rings.append(1)

    return build_catalogue([ring]), rings


def test_only_running_a_tool_needs_the_token(bell):
    tools, rings = bell
    with live_server(BACKENDS, tools=tools) as url:
        for wrong in (None, TOKEN[:-1], TOKEN + "é"):
            reply = run(url, wrong)
            assert (reply.status, reply.json()["error"]["code"], rings) == (401, "invalid_token", [])
        assert (run(url, TOKEN).status, rings) == (200, [1])
        chat = {"messages": [{"role": "user", "content": "Hi"}]}
        assert urllib3.request("POST", f"{url}/v1/chat/completions", json=chat).status == 200
        for path in ("/", "/v1/models", "/playground/api/examples"):
            reply = urllib3.request("GET", url + path)
            assert reply.status == 200 and TOKEN.encode() not in reply.data


def test_a_key_takes_the_tokens_place(bell):
    with live_server(BACKENDS, tools=bell[0], api_key="key") as url:
        assert [run(url, secret).status for secret in (None, TOKEN, "key")] == [401, 401, 200]


def test_the_printed_url_has_a_new_token_only_if_one_is_needed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("needle.serve.models.load_backends", lambda *_, **__: BACKENDS)
    monkeypatch.setattr("needle.serve.models.load_retrieval", lambda: False)
    monkeypatch.setattr("needle.serve.server.Server.run", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tools := tmp_path / "tools.py").write_text("def ring():\n    pass\n")

    def printed_query(*arguments):
        assert main(["serve", "--port", "0", *arguments]) == 0
        return re.search(r"the playground at http://127\.0\.0\.1:\d+/(.*)", capsys.readouterr().out)[1]

    first, second = (printed_query("--tools", str(tools)) for _ in range(2))
    assert re.fullmatch(r"\?token=[\w-]{32}", first) and first != second
    assert printed_query() == printed_query("--tools", str(tools), "--api-key", "key") == ""
