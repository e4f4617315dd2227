"""One step of the default LoRA recipe without its KL penalty, for the benchmarks that time training."""

import jax

from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.losses import supervised_loss
from needle.training.tuning.methods import method_for
from needle.training.tuning.objective import Objective
from needle.training.tuning.optimizer import Optimizer
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.source import Step, TurnSequence

RECIPE = load_recipe(None, {"kl_weight": 0})


def needle_step(config, frozen, schedule_steps=100):
    """Returns a function that trains on a list of tokenized turns, and gives their loss."""
    method, devices = method_for(RECIPE, config), DeviceMesh(tuple(jax.devices()))
    objective = Objective(supervised_loss, TrainableModel(method, frozen, RECIPE, devices), RECIPE, 0)
    optimizer = Optimizer(RECIPE, schedule_steps)
    state = devices.replicate(optimizer.start(method.start(frozen, 0)))

    def step(turns):
        nonlocal state
        gradients, metrics = objective.gradients(state.tuned, Step([[TurnSequence(turns, turns)]]))
        state = jax.block_until_ready(optimizer.update(state, gradients, metrics["loss"]))
        return metrics["loss"]

    return step
