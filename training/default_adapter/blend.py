"""Merge a weighted sum of adapters into one adapter of bounded rank."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from needle.model.files.adapter import Factors, read_adapter, write_adapter
from needle.model.files.hub import locate


def write_blend(out: Path, shares: Mapping[Path, float], max_rank: int) -> None:
    """The adapters must have the same base and modules. The blend is stored in float16."""
    adapters = [(read_adapter(folder), share) for folder, share in shares.items()]
    blend = {
        name: _summed([(adapter[name], share) for adapter, share in adapters], max_rank)
        for name in adapters[0][0]
    }
    files = locate(next(iter(shares)))
    out.mkdir(parents=True, exist_ok=True)
    write_adapter(out, blend, files.base_name, files.revision)


def _summed(changes: Sequence[tuple[Factors, float]], max_rank: int) -> Factors:
    """A truncated SVD of the sum. QR decompositions find it without forming the whole matrix."""
    ups = np.hstack([share * change.scale * change.up for change, share in changes])  # [out, ranks]
    downs = np.vstack([change.down for change, _ in changes])  # [ranks, in]
    (outputs, up_core), (inputs, down_core) = np.linalg.qr(ups), np.linalg.qr(downs.T)
    left, values, right = np.linalg.svd(up_core @ down_core.T, full_matrices=False)
    roots = np.sqrt(values[:max_rank])
    up = outputs @ left[:, :max_rank] * roots  # [out, rank]
    down = roots[:, None] * right[:max_rank] @ inputs.T  # [rank, in]
    return Factors(down.astype(np.float16), up.astype(np.float16), 1.0)
