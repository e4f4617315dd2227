import os
import shutil
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from tiny_models import write_model

from needle.agent.backends.local import LocalBackend
from needle.model.files.disk_cache import keep_compilations


def pytest_configure(config):
    """Gives the tests, their workers and their subprocesses a cache of their own, which Needle bounds.

    Compiled programs stay between runs, until `pytest --cache-clear`.
    """
    cache = config.rootpath / ".pytest_cache/d/needle"
    os.environ["NEEDLE_CACHE_DIR"] = str(cache)
    keep_compilations()
    # Needle stores only programs that are slow to compile, but the tests have thousands of quick ones.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not hasattr(config, "workerinput"):
        # These are large, and kept ones would hide a change to how they are computed.
        for kind in "weights", "prefixes":
            drop = partial(shutil.rmtree, cache / kind, ignore_errors=True)
            drop()
            config.add_cleanup(drop)


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A random two-layer model whose chat template has tools."""
    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def dictate(monkeypatch):
    """Sets the texts that the model prefers in its next turns, as far as the grammar allows them."""
    texts, make_request = [], LocalBackend._request

    def request(self, *arguments):
        tokenizer = self.model.format.tokenizer
        ids = tokenizer.encode(texts.pop(0), continuation=True)

        def prefer(output, logits):
            wanted = ids[len(output)] if len(output) < len(ids) else tokenizer.eos_ids[0]
            return (np.arange(len(logits)) == wanted).astype(np.float32)

        return replace(make_request(self, *arguments), processor=prefer)

    monkeypatch.setattr(LocalBackend, "_request", request)
    return lambda *turns: texts.extend(turns)


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests in which compiling a tiny model takes far longer than running it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
