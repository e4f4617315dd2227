import jax
import numpy as np
import pytest
from tuning_support import QUICK, adapter_tensors, lamp_rows, write_rows

import needle
from needle.errors import NeedleError
from needle.model.decoder import Block
from needle.model.hub import locate
from needle.model.loading import load_params
from needle.model.params import bind
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.methods import method_for
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.rows import TokenizedTurn
from needle.training.tuning.trainer import Trainer
from needle.training.tuning.whitening import Whitening, whitening_matrix

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize("count", [20, 2000], ids=["fewer inputs than features", "many inputs"])
def test_whitened_inputs_keep_their_size_and_lose_what_they_have_in_common(count):
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(count, 64)) + 3 * rng.normal(size=64)).astype(np.float32)
    whitened = inputs @ whitening_matrix(inputs.T @ inputs).T

    def mean_cosine(rows):
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return (rows @ rows.T)[np.triu_indices(len(rows), 1)].mean()

    np.testing.assert_allclose(np.square(whitened).sum(), np.square(inputs).sum(), rtol=1e-3)
    assert mean_cosine(inputs) > 0.8 and mean_cosine(whitened) < 0.3


def test_gradients_follow_the_chain_rule():
    rng = np.random.default_rng(0)
    matrix, down, up = (rng.normal(size=shape).astype(np.float32) for shape in [(6, 6), (2, 6), (5, 2)])
    whitening = Whitening({3: {"qkv": matrix}})
    trained = {"vocabulary": {}, "blocks": {3: {"qkv": {"down": down, "ups": [up]}}}}

    def loss(tuned):
        factors = tuned["blocks"][3]["qkv"]
        return (factors["ups"][0][:, :, None] * factors["down"] ** 2).sum()

    expected = jax.grad(lambda tuned: loss(whitening.factors(tuned)))(trained)
    found = whitening.gradients(jax.grad(loss)(whitening.factors(trained)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), found, expected)


def test_the_recorded_inputs_rebuild_the_model(tiny_weights):
    recipe = load_recipe(None, {})
    config, frozen = load_params(locate(tiny_weights), dtype="float32")
    model = TrainableModel(method_for(recipe, config), frozen, recipe, DeviceMesh((jax.devices()[0],)))
    turn = TokenizedTurn(np.arange(30, dtype=np.int32), 1)
    x = frozen["vocabulary"]["embedding"]["weight"][turn.ids[:-1]]
    for layer, padded in model.linear_inputs(*model.pack([turn])):
        block = bind(Block, config, frozen["blocks"][layer])
        inputs = {name: rows[0, : len(x)] for name, rows in padded.items()}
        np.testing.assert_allclose(inputs["qkv"], block.attention_norm(x), atol=1e-4)
        x += block.output(inputs["output"])
        np.testing.assert_allclose(inputs["gate_up"], block.mlp_norm(x), atol=1e-4)
        x += block.down(inputs["down"])
    np.testing.assert_allclose(x, model.starting_states([turn])[turn], atol=1e-3)


def test_a_whitened_run_learns_resumes_and_saves_an_ordinary_adapter(tiny_weights, tmp_path, monkeypatch):
    replay = str(write_rows(tmp_path / "replay.jsonl", lamp_rows(8)))
    options = QUICK | {"weights": tiny_weights, "replay": replay, "whiten": True, "steps": 80}
    whole = needle.finetune(lamp_rows(), tmp_path / "whole", **options)
    responses = needle.Needle(lamp_rows()[0]["tools"], weights=whole).complete_batch(["3 up", "8 down"], 60)
    assert [each["function_calls"][0]["arguments"]["on"] for each in responses] == [False, True]

    gradients = Trainer._gradients

    def interrupted(self, state, step):
        if step == 25:
            raise KeyboardInterrupt
        return gradients(self, state, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_gradients", interrupted)
        needle.finetune(lamp_rows(), tmp_path / "resumed", **options)
    with pytest.raises(NeedleError, match=r"whiten True .* not False"):
        needle.finetune(lamp_rows(), tmp_path / "resumed", **options | {"whiten": False})
    resumed = needle.finetune(lamp_rows(), tmp_path / "resumed", **options)
    for name, tensor in adapter_tensors(whole.folder).items():
        np.testing.assert_allclose(adapter_tensors(resumed.folder)[name], tensor, atol=1e-6)
