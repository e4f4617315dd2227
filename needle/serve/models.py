"""Loads every model before the server starts, so that no request makes it load anything."""

import warnings
from collections.abc import Mapping

from needle.agent.backends.local import MAX_CONTEXT, LocalBackend
from needle.agent.loaded_model import shared_model
from needle.agent.retrieval.embeddings import embed
from needle.errors import WeightsError
from needle.model.files.hub import Weights, locate


def load_backends(
    weights: Mapping[str, Weights],
    *,
    constrained: bool = True,
    quantize: str | None = None,
    max_context: int = MAX_CONTEXT,
) -> dict[str, LocalBackend]:
    """Models on one base share its weights, since adapters are applied unmerged."""
    for each in weights.values():
        locate(each)  # a wrong path fails before any loading
    backends = {}
    for name, each in weights.items():
        backend = LocalBackend(each, constrained=constrained, quantize=quantize, max_context=max_context)
        backend.model = shared_model(each, quantize)
        backends[name] = backend
    return backends


def load_retrieval() -> bool:
    """Loads the embedding model that narrows large catalogues, and returns whether that succeeded."""
    try:
        embed([])
    except WeightsError as error:
        warnings.warn(f"every tool of a request will be shown, since {error}", stacklevel=1)
        return False
    return True
