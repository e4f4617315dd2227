"""Downloads and updates, against a small mock of the Hub on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants

from needle.agent.fetch import fetch_weights
from needle.agent.retrieval import embeddings
from needle.cli import main
from needle.errors import WeightsError
from needle.model.files.hub import locate

BASE = {
    "config.json": json.dumps(
        {"model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8}
        | {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 8}
    ),
    "tokenizer.json": "{}",
    "tokenizer_config.json": "{}",
    "model.safetensors": "first base",
}
ADAPTER = {
    "adapter_config.json": '{"base_model_name_or_path": "lab/base"}',
    "adapter_model.safetensors": "first adapter",
    "needle.json": '{"version": 1, "calibration": {"call": [2, 1]}}',
}
BERT = BASE | {"config.json": '{"model_type": "bert"}'}


def sha1(text):
    return hashlib.sha1(text.encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.heads, self.commits, self.requests = {}, {}, []
        self.failing = None  # requests whose path contains this are refused
        self.described_commit = None  # the commit that descriptions of models name, if it is not the head

    def push(self, repository, files, commit=None):
        self.heads[repository] = commit or sha1(repr(files))
        self.commits[self.heads[repository]] = files
        return self.heads[repository]

    def weights_requested(self):
        return [path for path in self.requests if path.endswith(".safetensors")]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        if hub.failing is not None and hub.failing in path:
            return self.reply(400)
        owner, name, action, revision, *file = [*path.removeprefix("/api/models").split("/")[1:], "", "", ""]
        if f"{owner}/{name}" not in hub.heads:
            return self.reply(404, **{"X-Error-Code": "RepoNotFound"})
        commit = revision if revision in hub.commits else hub.heads[f"{owner}/{name}"]
        files = hub.commits[commit]
        if action == "resolve" and file[0] not in files:
            return self.reply(404, **{"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if action == "resolve":
            return self.reply(200, files[file[0]], ETag=sha1(files[file[0]]), **{"X-Repo-Commit": commit})
        if action == "tree":
            tree = [
                {"type": "file", "path": n, "size": len(text), "oid": sha1(text)} for n, text in files.items()
            ]
            return self.reply(200, json.dumps(tree))
        return self.reply(200, json.dumps({"id": f"{owner}/{name}", "sha": hub.described_commit or commit}))

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body="", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        server.push("lab/base", BASE)
        server.push("lab/adapter", ADAPTER)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def weights_in_use():
    files = locate("lab/adapter")
    paths = files.base / "model.safetensors", files.folder / "adapter_model.safetensors"
    return [path.read_text() for path in paths]


def push_second_versions(hub):
    hub.push("lab/base", BASE | {"model.safetensors": "second base"})
    return hub.push("lab/adapter", ADAPTER | {"adapter_model.safetensors": "second adapter"})


def test_loading_uses_the_cache_and_fetching_updates_it(hub, capsys):
    assert locate("lab/adapter").record()["calibration"] == {"call": [2, 1]}
    commit = push_second_versions(hub)
    hub.requests.clear()
    assert (weights_in_use(), hub.requests) == (["first base", "first adapter"], [])
    assert main(["fetch", "lab/adapter"]) == 0
    assert capsys.readouterr().out.strip().endswith(commit)
    hub.requests.clear()
    assert (weights_in_use(), hub.requests) == (["second base", "second adapter"], [])
    fetch_weights("lab/adapter")
    assert hub.weights_requested() == []


def test_a_mirror_whose_description_names_another_commit_gives_the_files_that_it_serves(hub):
    hub.described_commit = hub.heads["lab/base"]
    push_second_versions(hub)
    assert weights_in_use() == ["second base", "second adapter"]


def test_a_repository_without_a_config_is_named(hub):
    hub.push("lab/quantized", {"model.gguf": "weights"})
    with pytest.raises(WeightsError, match=r"'lab/quantized' on Hugging Face has no config\.json or adapter"):
        locate("lab/quantized")


def test_a_fetch_of_a_cached_commit_needs_no_network(hub):
    name = f"lab/base@{hub.heads['lab/base']}"
    folder = fetch_weights(name)
    push_second_versions(hub)
    hub.requests.clear()
    assert (fetch_weights(name), hub.requests) == (folder, [])


@pytest.mark.parametrize("offline", [True, False])
def test_a_fetch_that_cannot_check_says_so_and_uses_the_cache(hub, offline, monkeypatch, capsys):
    folder = fetch_weights("lab/base")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    hub.failing = "/"
    capsys.readouterr()
    assert main(["fetch", "lab/base"]) == 0
    out, err = capsys.readouterr()
    assert out == f"{folder}\n"
    assert err.startswith("needle: warning: could not check Hugging Face for changes to lab/base")


def test_a_failed_update_leaves_the_earlier_copy_in_use(hub):
    fetch_weights("lab/adapter")
    push_second_versions(hub)
    hub.failing = "/model.safetensors"
    with pytest.raises(WeightsError, match="could not be downloaded"):
        fetch_weights("lab/adapter")
    assert weights_in_use() == ["first base", "first adapter"]
    hub.failing = None
    fetch_weights("lab/adapter")
    assert weights_in_use() == ["second base", "second adapter"]


@pytest.mark.parametrize("find", [fetch_weights, lambda name: locate(name).folder])
@pytest.mark.parametrize("file_by_file", [True, False])
def test_a_record_that_an_earlier_download_left_out_is_fetched(hub, find, file_by_file):
    names = ["adapter_config.json", "adapter_model.safetensors"]
    if file_by_file:  # as PEFT downloads
        for name in names:
            huggingface_hub.hf_hub_download("lab/adapter", name)
    else:
        huggingface_hub.snapshot_download("lab/adapter", allow_patterns=names)
    assert (find("lab/adapter") / "needle.json").read_text() == ADAPTER["needle.json"]


def test_an_adapter_without_a_record_loads_offline_and_is_asked_about_once(hub):
    files = {name: text for name, text in ADAPTER.items() if name != "needle.json"}
    hub.push("lab/adapter", files)
    fetch_weights("lab/base")
    for name in files:
        huggingface_hub.hf_hub_download("lab/adapter", name)
    for hub.failing in "/", None:
        assert locate("lab/adapter").record() == {}
    hub.requests.clear()
    assert (locate("lab/adapter").record(), hub.requests) == ({}, [])


@pytest.mark.parametrize("find", [fetch_weights, locate])
@pytest.mark.parametrize("name", ["lab/base", "lab/adapter"])
def test_an_unsupported_model_is_refused_before_any_weights_are_downloaded(hub, find, name):
    hub.push("lab/base", BERT)
    with pytest.raises(WeightsError, match=r"model_type 'bert' in .* is not supported"):
        find(name)
    assert hub.weights_requested() == []


def test_an_unsupported_adapter_is_refused_before_its_base_is_downloaded(hub):
    settings = {"base_model_name_or_path": "lab/base", "use_dora": True}
    hub.push("lab/adapter", ADAPTER | {"adapter_config.json": json.dumps(settings)})
    with pytest.raises(WeightsError, match="use_dora"):
        locate("lab/adapter")
    assert hub.weights_requested() == []


def test_the_sentence_encoder_can_be_fetched(hub):
    repository, commit = embeddings.MODEL.split("@")
    hub.push(repository, BERT, commit)
    assert main(["fetch", embeddings.MODEL]) == 0
    assert (locate(embeddings.MODEL).base / "model.safetensors").is_file()


def test_the_tokenizer_comes_without_the_weights(hub):
    assert (locate("lab/adapter", text_only=True).text / "tokenizer.json").is_file()
    assert hub.weights_requested() == []
    assert weights_in_use() == ["first base", "first adapter"]


@pytest.mark.parametrize("name", ["lab/absent", "lab/two--dashes"])
def test_an_unknown_id_is_named(hub, name):
    with pytest.raises(WeightsError, match=f"'{name}' is not a local folder, and Hugging Face has no such"):
        locate(name)
