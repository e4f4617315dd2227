import os
import tempfile
from dataclasses import replace

import numpy as np
import pytest
from tiny_models import write_model

from needle.agent.backends.local import LocalBackend

# Tests never touch the user's own cache of compiled programs and converted weights.
_cache = tempfile.TemporaryDirectory(prefix="needle-tests-")
os.environ.setdefault("NEEDLE_CACHE_DIR", _cache.name)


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
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
