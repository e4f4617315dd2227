"""Download weights ahead of their use, and say exactly which weights a name stands for."""

from pathlib import Path
from typing import Any

from needle.model.files.hub import Weights, locate, weights_name


def fetch_weights(weights: Weights = None) -> Path:
    """Download `weights`, or update the cached copy if the Hub's has changed, and return its folder.

    If the Hub cannot be reached, this warns and returns the cached copy.
    """
    return locate(weights, refresh=True).folder


def weights_identity(weights: Weights) -> dict[str, Any]:
    return {"name": weights_name(weights), "sha256": locate(weights).fingerprint()}
