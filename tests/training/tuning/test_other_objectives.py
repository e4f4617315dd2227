"""An objective other than the supervised one gets exact gradients, and trains through the same trainer."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import needle
from needle.model.decoder import Decoder
from needle.model.files.hub import locate
from needle.model.files.loading import load_params
from needle.model.params import bind
from needle.training.tuning.backpropagation import PackedBatch, TokenTerm, TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.folder import TrainingFolder
from needle.training.tuning.logger import MetricsLogger
from needle.training.tuning.methods import method_for
from needle.training.tuning.objective import Step
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.rows import TokenizedTurn
from needle.training.tuning.served import Served
from needle.training.tuning.trainer import Trainer

PROMPT, REPLY, VOCABULARY = 4, 140, 410  # a reply spans two chunks of logits
ALLOWED = np.arange(VOCABULARY) % 2 == 0  # stands for a grammar's token mask


@dataclass(frozen=True, eq=False)
class RatedTurn(TokenizedTurn):
    sign: int


def masked_log_probabilities(logits, inputs, _):
    labels, allowed, weights = inputs
    logs = jax.nn.log_softmax(jnp.where(allowed, logits, -jnp.inf))[jnp.arange(len(labels)), labels]
    return {"log_probability": logs, "loss": weights * logs}


def pair_loss(margin):
    return jax.nn.softplus(-margin / REPLY)


class PairObjective:
    """Its loss is not a sum over tokens, and its two turns are in different packs."""

    def loss(self, batch):
        def term(slope):
            mask = np.tile(ALLOWED, (REPLY, 1))
            inputs = {t: (t.reply, mask, np.full(REPLY, t.sign * slope, np.float32)) for t in batch.turns}
            return TokenTerm(masked_log_probabilities, inputs)

        values = batch.token_values(term(0))
        margin = sum(turn.sign * values[turn]["log_probability"].sum() for turn in batch.turns)
        loss, slope = jax.value_and_grad(pair_loss)(margin)
        batch.backward(term(float(slope)))
        return {"loss": float(loss), "margin": float(margin)}


class PairSchedule:
    steps, rows, skipped = 4, 1, 0

    def step(self, step, tuned):
        ids = 2 * np.random.default_rng(0).integers(200, size=(2, PROMPT + REPLY), dtype=np.int32)
        return Step([RatedTurn(ids[0], PROMPT, 1), RatedTurn(ids[1], PROMPT, -1)], {})


RECIPE = load_recipe(None, {"method": "full", "pack_tokens": 150, "learning_rate": 1e-3, "dtype": "float32"})


@pytest.fixture(scope="module")
def model(tiny_weights):
    config, frozen = load_params(locate(tiny_weights), dtype="float32")
    return TrainableModel(method_for(RECIPE, config), frozen, RECIPE, DeviceMesh(tuple(jax.devices())))


def test_a_loss_on_whole_sequences_has_the_gradients_of_plain_autodiff(model):
    turns = PairSchedule().step(0, {}).turns
    assert sum(len(each.packs) for each in model.pack(turns)) >= 2
    batch = PackedBatch(model, model.devices.replicate(model.frozen), turns)
    metrics = PairObjective().loss(batch)

    def plain(params):
        ids = np.stack([turn.ids for turn in turns])
        logits = bind(Decoder, model.method.config, params)(ids)[:, PROMPT - 1 : -1]
        logs = jax.nn.log_softmax(jnp.where(ALLOWED, logits, -jnp.inf))
        chosen, rejected = jnp.take_along_axis(logs, ids[:, PROMPT:, None], -1).sum((1, 2))
        return pair_loss(chosen - rejected)

    loss, gradients = jax.jit(jax.value_and_grad(plain))(model.frozen)
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-4)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-6, rtol=1e-3), batch.gradients, gradients
    )


def test_the_trainer_optimises_it_and_logs_its_metrics(model, tiny_weights, tmp_path):
    folder = TrainingFolder(tmp_path)
    data = {"rows": 1, "held_out": 0, "sha256": ""}
    folder.write_settings({"recipe": RECIPE.model_dump(mode="json"), "data": data, "start": {}})
    logger = MetricsLogger(folder, leader=True, progress=False, tensorboard=False)
    start = locate(tiny_weights)
    Trainer(
        RECIPE, start, model, PairSchedule(), PairObjective(), None, folder, logger, Served(start, RECIPE)
    ).run()

    run = needle.load_training(tmp_path)
    steps = [entry for entry in run.metrics if entry["event"] == "step"]
    assert set(steps[0]) == {
        "event",
        "step",
        "loss",
        "margin",
        "gradient_norm",
        "learning_rate",
        "tokens",
        "seconds",
    }
    margins = [entry["margin"] for entry in steps]
    assert margins == sorted(set(margins)) and run.best_step == 4
    assert len(run.plot().axes[0].lines) == 1
