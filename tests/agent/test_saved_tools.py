"""The tools' part of a prompt is cached on disk, for the next process."""

import pytest
from tuning_support import LAMP

from needle import Needle
from needle.agent.loaded_model import load_model
from needle.model.engine import saved_prefixes
from needle.model.engine.batching import Batch
from needle.model.files.hub import locate


@pytest.fixture
def ask(tiny_weights, tmp_path, monkeypatch):
    """Each request starts with nothing in memory. Returns the tokens that it found cached, and its output."""
    monkeypatch.setenv("NEEDLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(saved_prefixes, "LEAST_BYTES", 0)
    model, added, add = load_model(locate(tiny_weights)), [], Batch.add
    monkeypatch.setattr(Batch, "add", lambda *arguments: added.append(add(*arguments)) or added[-1])

    def run(text, tool=LAMP, **options):
        model.engine.prefixes._entries.clear()
        agent = Needle([tool], weights=tiny_weights, **options)
        agent._backend.model = model
        agent.complete(text, 8)
        return added[-1].cached_tokens, added[-1].ids

    run.files = lambda: sorted(tmp_path.glob("prefixes/*"))
    return run


def test_a_new_process_starts_from_the_saved_tools_and_writes_the_same(ask):
    (before, first), (after, second) = ask("lamp on"), ask("lamp on")
    assert before == 0 and after > 30 and first == second
    assert ask("lamp on", LAMP | {"description": "Dims it."})[0] == 0


def test_the_file_is_private_and_does_not_depend_on_what_was_said(ask):
    ask("my secret")
    [path] = ask.files()
    saved = path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0
    path.unlink()
    ask("my garden")
    assert path.read_bytes() == saved


def test_a_system_prompt_is_never_saved(ask):
    ask("on", system="The code is 1234.")
    assert ask("on", system="The code is 1234.")[0] == ask("on", system="Be brief.")[0] > 0
    assert len(ask.files()) == 1


def test_a_cut_file_is_ignored_and_the_oldest_are_dropped(ask, monkeypatch):
    _, first = ask("on")
    [path] = ask.files()
    monkeypatch.setattr(saved_prefixes, "MOST_BYTES", 3 * path.stat().st_size)
    path.write_bytes(path.read_bytes()[:100])
    assert ask("on") == (0, first) and ask("on")[0] > 30
    for letter in "abcde":
        ask("on", LAMP | {"description": letter})
    assert len(ask.files()) == 3 and not path.exists()
