"""Train LoRA on whitened inputs, so that what it learns on one task changes little on others.

A layer's inputs are much alike on all requests. A plain gradient step mostly follows that common part, and so
changes the model everywhere. Here each down projection is trained as `A @ W`, where W whitens the inputs that
the layer has on the replayed rows. Steps then follow what sets the training data apart from those rows. The
product is what is saved, so the result is an ordinary adapter.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import cholesky, solve_triangular

from needle.model.params import Params
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.batches import batches, catalogue_groups
from needle.training.tuning.packing import Pack
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import TurnTokenizer, read_rows

_CATALOGUES, _ROWS_EACH = 10, 8  # about 8,000 tokens of the packaged corpus
_REPLY_WEIGHT = 3.0  # relative to a prompt's token, since the model's decisions are made in its replies
_DAMPING = 0.3  # times the mean eigenvalue; it bounds the gain of directions that the rows hardly have


class Whitening:
    """Converts between the parameters that the optimizer trains and the LoRA factors that they stand for."""

    def __init__(self, matrices: Params):
        self._matrices = matrices  # {layer: {module: [in, in]}}; if it is empty, the two are the same

    def factors(self, trained: Params) -> Params:
        return _multiplied(trained, self._matrices, False) if self._matrices else trained

    def gradients(self, of_factors: Params) -> Params:
        return _multiplied(of_factors, self._matrices, True) if self._matrices else of_factors


def whitening_for(recipe: Recipe, model: TrainableModel, tokenizer: TurnTokenizer) -> Whitening:
    """It depends only on the recipe and the starting model, so a resumed run computes it again."""
    if not (recipe.whiten and recipe.method == "lora"):
        return Whitening({})
    replay = [row.conversation for row in read_rows(recipe.replay)]
    chosen = islice(batches(catalogue_groups(replay), _ROWS_EACH, recipe.seed), _CATALOGUES)
    turns = [turn for index in sorted(set().union(*chosen)) for turn in tokenizer.turns(replay[index])]
    moments: Params = {}
    for current in model.pack(turns):
        for layer, inputs in model.linear_inputs(current):
            for name in recipe.targets:
                rows = np.concatenate(list(_weighted_directions(inputs[name], current.packs)))
                totals = moments.setdefault(layer, {})
                totals[name] = totals.get(name, 0) + rows.T @ rows
    for totals in moments.values():
        for name in totals:  # one at a time, since together they take hundreds of megabytes
            totals[name] = model.devices.replicate(whitening_matrix(totals[name]))
    return Whitening(moments)


def whitening_matrix(moments: np.ndarray) -> np.ndarray:
    """From the inputs' second moments [in, in], a matrix that whitens them and keeps their mean square."""
    size = len(moments)
    identity = np.eye(size, dtype=np.float32)
    root = cholesky(moments * (size / moments.trace()) + _DAMPING * identity, lower=True)
    matrix = solve_triangular(root, identity, lower=True)
    return matrix * np.sqrt(size / (size - _DAMPING * np.square(matrix).sum()))


def _weighted_directions(inputs: np.ndarray, packs: Iterable[Pack]) -> Iterator[np.ndarray]:
    """Each token counts by its direction alone. A few tokens have inputs that would outweigh all others."""
    for pack, share in zip(packs, inputs, strict=True):  # share is [T, in], with padding
        rows, weights = share[: len(pack)], np.ones((len(pack), 1), np.float32)
        for reply in pack.reply_rows:
            weights[reply] = _REPLY_WEIGHT
        yield rows * np.sqrt(weights / (np.square(rows).sum(axis=1, keepdims=True) + 1e-12))


@jax.jit(static_argnums=2)
def _multiplied(tuned: Params, matrices: Params, transposed: bool) -> Params:
    def module(factors: Params, matrix: jax.Array) -> Params:
        down = jnp.matmul(factors["down"], matrix.T if transposed else matrix, precision="highest")
        return factors | {"down": down}

    blocks = {
        layer: {name: module(factors, matrices[layer][name]) for name, factors in block.items()}
        for layer, block in tuned["blocks"].items()
    }
    return tuned | {"blocks": blocks}
