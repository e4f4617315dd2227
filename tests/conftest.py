import os
import tempfile

import pytest
from tiny_models import write_model

# Tests never touch the user's own cache of compiled programs and converted weights.
_cache = tempfile.TemporaryDirectory(prefix="needle-tests-")
os.environ.setdefault("NEEDLE_CACHE_DIR", _cache.name)


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A random two-layer model whose chat template has tools."""
    return write_model(tmp_path_factory.mktemp("tiny"))
