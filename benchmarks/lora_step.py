"""One step of the default LoRA recipe without its KL penalty, for the benchmarks that time training."""

import jax

from needle.training.tuning.backpropagation import PackedBatch, TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.methods import method_for
from needle.training.tuning.optimizer import Optimizer
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.supervised import SupervisedObjective

RECIPE = load_recipe(None, {"kl_weight": 0})


def needle_step(config, frozen, schedule_steps=100):
    """Returns a function that trains on a list of tokenized turns, and gives their loss."""
    method, devices = method_for(RECIPE, config), DeviceMesh(tuple(jax.devices()))
    trainable, objective = TrainableModel(method, frozen, RECIPE, devices), SupervisedObjective(RECIPE, 0)
    optimizer = Optimizer(RECIPE, schedule_steps)
    state = devices.replicate(optimizer.start(method.start(frozen, 0)))

    def step(turns):
        nonlocal state
        batch = PackedBatch(trainable, state.tuned, turns)
        loss = objective.loss(batch)["loss"]
        state = jax.block_until_ready(optimizer.update(state, batch.gradients))
        return loss

    return step
