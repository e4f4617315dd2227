"""Models behind an OpenAI-compatible endpoint: a client, which synthesis also uses, and a backend."""

from needle.agent.backends.protocol import Backend
from needle.errors import DataError


def endpoint_backend(
    endpoint: str | None,
    model: str | None,
    api_key_env: str | None,
    timeout: float,
    concurrency: int = 8,
    weights: object = None,
    quantize: str | None = None,
    candidates: int | None = None,
    constrained: bool = True,
) -> Backend | None:
    """The backend that a user's options name, or None if they describe a local model."""
    if endpoint is None:
        if model is not None or api_key_env is not None:
            raise DataError("model and api_key_env need an endpoint; a local model is named by weights")
        return None
    if not constrained or any(each is not None for each in (weights, quantize, candidates)):
        raise DataError(
            "weights, quantize, candidates and no-grammar are for a local model: drop them, or endpoint"
        )
    from needle.agent.backends.endpoint.backend import EndpointBackend  # its HTTP client is slow to import

    return EndpointBackend(endpoint, model, concurrency=concurrency, timeout=timeout, api_key_env=api_key_env)
