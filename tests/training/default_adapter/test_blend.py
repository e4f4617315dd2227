"""Weighted sums of adapters."""

import numpy as np
import pytest

from needle.model.files.adapter import Factors, read_adapter, write_adapter
from needle.training.default_adapter.blend import write_blend

MODULE = "model.layers.0.self_attn.q_proj"


def change(folder):
    down, up, scale = read_adapter(folder)[MODULE]
    return scale * up @ down


@pytest.mark.parametrize("most_rank", [3, 6, 24])
@pytest.mark.parametrize("seed", range(3))
def test_a_blend_is_the_nearest_change_of_its_rank_to_the_sum(tiny_weights, tmp_path, most_rank, seed):
    rng = np.random.default_rng(seed)
    shares = {tmp_path / "one": 0.5, tmp_path / "two": 0.25}
    for folder, rank in zip(shares, (2, 4), strict=True):
        folder.mkdir()
        factors = Factors(rng.normal(size=(rank, 16)), rng.normal(size=(12, rank)), 2.0)
        write_adapter(folder, {MODULE: factors}, str(tiny_weights), None)

    write_blend(tmp_path / "blend", shares, most_rank)

    left, values, right = np.linalg.svd(sum(share * change(folder) for folder, share in shares.items()))
    nearest = left[:, :6] * np.where(np.arange(6) < most_rank, values[:6], 0) @ right[:6]
    assert len(read_adapter(tmp_path / "blend")[MODULE].down) == min(most_rank, 6)
    np.testing.assert_allclose(change(tmp_path / "blend"), nearest, atol=0.02)
