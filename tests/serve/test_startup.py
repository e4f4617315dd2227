"""Loading several models, and the command's refusals."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
import urllib3
from live_server import live_server

from needle.cli import main
from needle.model.files.adapter import Factors, read_adapter, write_adapter
from needle.serve.models import load_backends
from needle.serve.server import listen


def scores(url, model):
    """The log-probabilities of the likeliest tokens at each place of a short reply."""
    asked = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
    reply = urllib3.request(
        "POST", f"{url}/v1/chat/completions", json=asked | {"logprobs": True, "top_logprobs": 3}, timeout=600
    )
    tokens = reply.json()["choices"][0]["logprobs"]["content"]
    return [each["logprob"] for token in tokens for each in token["top_logprobs"]]


def test_adapters_and_their_base_share_one_engine_and_answer_as_each_does_alone(tiny_weights, tmp_path):
    weights, rng = {"base": tiny_weights}, np.random.default_rng(0)
    for layer, name in enumerate("ab"):
        weights[name] = tmp_path / name
        weights[name].mkdir()
        change = Factors(*(rng.normal(size=shape).astype(np.float32) for shape in ((2, 64), (32, 2))), 1.0)
        write_adapter(
            weights[name], {f"model.layers.{layer}.self_attn.v_proj": change}, str(tiny_weights), None
        )
    alone = {}
    for name, folder in weights.items():
        # A copy of the base is loaded anew, so it has no cache in common with another model.
        copy = shutil.copytree(tiny_weights, tmp_path / f"base-of-{name}")
        if name != "base":
            folder, adapter = tmp_path / f"{name}-alone", read_adapter(folder)
            folder.mkdir()
            write_adapter(folder, adapter, str(copy), None)
        with live_server(load_backends({name: copy if name == "base" else folder})) as url:
            alone[name] = scores(url, name)
    assert all(alone[a] != pytest.approx(alone[b], abs=0.05) for a, b in combinations(alone, 2))

    backends = load_backends(weights)
    for part in "engine", "format", "grammars":
        assert len({id(getattr(backend.model, part)) for backend in backends.values()}) == 1
    with live_server(backends) as url, ThreadPoolExecutor(3) as pool:
        for _ in range(2):  # the second time, each finds the others' caches in the store
            for name, together in zip(
                weights, pool.map(lambda name: scores(url, name), weights), strict=True
            ):
                assert together == pytest.approx(alone[name], abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--weights", "a=x", "--weights", "a=y"], "gives the name 'a' to two models"),
        (["--weights", "a="], "NAME=WEIGHTS"),
        (["--weights", "a=missing"], "'missing' is neither a folder"),
        (["--api-key", ""], "the API key must be"),
        (["--tools", "missing.py"], "missing.py"),
    ],
)
def test_bad_arguments_get_one_line(arguments, cause, capsys):
    assert main(["serve", "--port", "0", *arguments]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_port_in_use_is_named(capsys):
    with listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--port", str(port)]) == 1
    assert f"cannot listen on port {port}" in capsys.readouterr().err


def test_tools_are_not_offered_to_other_machines_without_a_key(monkeypatch, capsys):
    monkeypatch.setattr("needle.serve.server.is_local", lambda _: False)
    assert main(["serve", "--port", "0", "--tools", "tools.py"]) == 1
    assert "add --api-key" in capsys.readouterr().err
