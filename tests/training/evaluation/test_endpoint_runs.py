"""Evaluation through an endpoint: a mock of another maker's server."""

import json

import pytest
from chat_server import Reply, chat_server, completion
from environment_support import Locker
from eval_support import ScriptedModel, run, sums, wrong_on

import needle
from needle.agent.backends.endpoint import client
from needle.cli import main


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setenv(client.KEY_VARIABLE, "test-key")
    monkeypatch.setattr(client, "sleep", lambda seconds: None)
    with chat_server() as server:
        server.target = {"endpoint": server.options["endpoint"], "model": "theirs"}
        yield server


def calling(name, **arguments):
    return completion(None, tool_calls=[{"function": {"name": name, "arguments": json.dumps(arguments)}}])


def adding(status_of):
    def reply(body):
        query = body["messages"][-1]["content"]
        return status_of.get(query) or (calling("add", a=int(query), b=1) if query.isdigit() else "OK.")

    return [reply] * 100


def test_failed_requests_are_not_scored_and_are_asked_again(mock, monkeypatch, tmp_path):
    mock.script = adding({"2": 500, "4": 400})
    first = run(sums(6), out=tmp_path / "theirs", **mock.target)
    exact = first.summary["overall"]["exact_match"]
    assert (exact["value"], exact["n"], first.summary["complete"]) == (1, 4, False)
    assert [entry["cause"] for entry in first.unscored] == ["endpoint_error"] * 2
    assert not any("test-key" in path.read_text() for path in (tmp_path / "theirs").glob("*.*"))
    with pytest.raises(needle.NeedleError, match="other weights"):
        run(sums(6), out=tmp_path / "theirs", **mock.target | {"model": "another"})

    mock.script, mock.requests = adding({}), []
    theirs = run(sums(6), out=tmp_path / "theirs", concurrency=1, **mock.target)
    assert sorted(body["messages"][-1]["content"] for _, _, body in mock.requests) == ["2", "4"]
    assert theirs.summary["complete"] and not theirs.unscored
    ScriptedModel(monkeypatch).reply = wrong_on(3)
    comparison = needle.compare(run(sums(6)), theirs)
    assert (comparison.summary["rows"], len(comparison.fixed), comparison.broken) == (6, 1, [])


def test_errors_that_are_the_model_s_own_are_wrong_answers(mock):
    overflow = Reply({"error": {"message": "This model's maximum context length is 512 tokens."}}, 400)
    mock.script = adding({"1": overflow, "3": Reply({"error": {"message": "Failed to parse"}}, 500)})
    result = run(sums(4), **mock.target)
    assert [record["failure"] for record in result.records] == [None, "not_run", None, "format_failure"]
    assert result.summary["overall"]["exact_match"]["value"] == 0.5 and len(mock.requests) == 4


def test_an_episode_with_a_failed_request_is_played_again(mock, tmp_path):
    options = {"environment": Locker, "out": tmp_path, "progress": False, **mock.target}
    mock.script = [calling("read_code"), 400]
    assert len(needle.evaluate([{"query": "Open it."}], **options).unscored) == 1
    mock.script = [calling("read_code"), calling("enter", code=7), "Done."]
    result = needle.evaluate([{"query": "Open it."}], **options)
    assert result.summary["overall"]["success"]["value"] == 1 and not result.unscored


def test_a_mistyped_name_stops_the_command_and_can_be_corrected(mock, tmp_path, capsys):
    command = [
        "eval",
        "example:test",
        "--limit=3",
        f"--out={tmp_path}",
        "--endpoint",
        mock.target["endpoint"],
    ]
    mock.script = [404]
    assert main([*command, "--model=thiers", "--concurrency=1"]) == 1
    assert "answered HTTP 404" in capsys.readouterr().err and len(mock.requests) == 1
    assert main([*command, "--model=theirs"]) == 0


def test_options_that_do_not_go_together(mock):
    for options, message in [
        ({"model": "theirs"}, "need an endpoint"),
        (mock.target | {"model": None}, "needs the name of a model"),
        (mock.target | {"weights": "needle:tuned"}, "for a local model"),
        (mock.target | {"constrained": False}, "for a local model"),
    ]:
        with pytest.raises(needle.NeedleError, match=message):
            run(sums(1), **options)
    assert not mock.requests
