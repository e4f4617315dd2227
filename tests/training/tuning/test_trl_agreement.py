"""The GRPO and DPO losses and their gradients equal those that TRL's trainers compute."""

import jax
import numpy as np
import pytest
import torch
from datasets import Dataset
from tiny_models import write_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer

from needle.model.files.hub import locate
from needle.model.files.loading import load_params
from needle.model.files.names import modules
from needle.training.environments.group import Group, Rollout
from needle.training.environments.sampled_turn import SampledTurn
from needle.training.environments.tasks import Task
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.episode_sources import GroupSource
from needle.training.tuning.losses import LOSSES
from needle.training.tuning.methods import method_for
from needle.training.tuning.objective import Objective
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.rows import joined_turn
from needle.training.tuning.source import Step, TurnSequence

PROMPT, CALL, RESULT, ANSWER = 9, 5, 4, 6
LENGTH = PROMPT + CALL + RESULT + ANSWER
IS_MODELS = torch.tensor([0] * PROMPT + [1] * CALL + [0] * RESULT + [1] * ANSWER)
EVERY_TOKEN = np.full(13, 2**32 - 1, np.uint32)
SETTINGS = {"use_cpu": True, "bf16": False, "report_to": "none"}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """It differs from the starting model, so that the KL term and the margins are not 0."""
    return write_model(tmp_path_factory.mktemp("policy"), seed=1, architectures=["LlamaForCausalLM"])


@pytest.fixture(scope="module")
def episodes():
    """The ids [4, LENGTH] and turns of one task's episodes. The first two share their first turn."""
    ids = np.random.default_rng(0).integers(4, 400, (4, LENGTH))
    ids[:, :PROMPT], ids[1, : PROMPT + CALL + RESULT] = ids[0, :PROMPT], ids[0, : PROMPT + CALL + RESULT]

    def turn(row, start, length):
        tokens = tuple(row[start : start + length])
        return SampledTurn(None, {}, row[:start], tokens, (), (EVERY_TOKEN,) * length, 0)

    turns = [[turn(row, PROMPT, CALL), turn(row, LENGTH - ANSWER, ANSWER)] for row in ids]
    turns[1][0] = turns[0][0]
    return torch.tensor(ids), turns


def our_step(start, policy, recipe, groups):
    config, frozen = load_params(locate(start), dtype="float32")
    model = TrainableModel(method_for(recipe, config), frozen, recipe, DeviceMesh(tuple(jax.devices())))
    tuned = model.devices.replicate(load_params(locate(policy), dtype="float32")[1])
    gradients, metrics = Objective(LOSSES[recipe.objective], model, recipe, 2).gradients(tuned, Step(groups))
    return config, metrics["loss"], gradients


def torch_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def tokenizer_of(folder):
    return AutoTokenizer.from_pretrained(folder, pad_token="<|end|>")


def log_probabilities(model, ids, temperature=1.0):
    """[B, LENGTH - 1], of each token after the first."""
    logs = (model(ids).logits[:, :-1] / temperature).log_softmax(-1)
    return logs.gather(-1, ids[:, 1:, None])[..., 0]


def assert_same_gradients(config, ours, model):
    theirs = {name: parameter.grad.numpy() for name, parameter in model.named_parameters()}
    for module in modules(config):
        gradient = np.asarray(module.within(ours)[module.name]["weight"])
        expected = np.concatenate([theirs.pop(f"{part.name}.weight") for part in module.parts])
        np.testing.assert_allclose(gradient, expected, atol=2e-4 * np.abs(expected).max())
    assert not theirs


def test_grpo(tiny_weights, policy, episodes, tmp_path):
    (ids, turns), rewards = episodes, torch.tensor([1.0, 0.0, 0.25, 0.0])
    recipe = load_recipe(
        "grpo", {"method": "full", "dtype": "float32", "beta": 0.04, "temperature": 1.5, "sft_weight": 0}
    )
    group = Group(
        Task("1", {}, ""),
        [Rollout(float(r), False, tuple(each)) for r, each in zip(rewards, turns, strict=True)],
    )
    config, loss, gradients = our_step(tiny_weights, policy, recipe, [GroupSource.sequences(group)])

    sizes = {"per_device_train_batch_size": 4, "num_generations": 4}
    trainer = GRPOTrainer(
        torch_model(policy),
        reward_funcs=lambda **_: rewards.tolist(),
        args=GRPOConfig(tmp_path, beta=0.04, temperature=1.5, **sizes, **SETTINGS),
        train_dataset=Dataset.from_list([{"prompt": "unused"}]),
        processing_class=tokenizer_of(policy),
    )
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    ones = torch.ones_like(ids)
    with torch.no_grad():
        reference = log_probabilities(torch_model(tiny_weights), ids, 1.5)[:, PROMPT - 1 :]
    inputs = {
        "prompt_ids": ids[:, :PROMPT],
        "prompt_mask": ones[:, :PROMPT],
        "completion_ids": ids[:, PROMPT:],
        "completion_mask": ones[:, PROMPT:],
        "tool_mask": (ones * IS_MODELS)[:, PROMPT:],
        "advantages": (rewards - rewards.mean()) / (rewards.std() + 1e-4),
        "ref_per_token_logps": reference,
        "num_items_in_batch": (ones * IS_MODELS).sum(),
    }
    expected = trainer.compute_loss(trainer.model, inputs)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    assert_same_gradients(config, gradients, trainer.model)


@pytest.mark.parametrize("sft_weight", [0, 0.5])
def test_dpo(tiny_weights, policy, episodes, tmp_path, sft_weight):
    ids, turns = episodes
    recipe = load_recipe("dpo", {"method": "full", "dtype": "float32", "sft_weight": sft_weight})
    sides = [[joined_turn(turn.prompt, turn.tokens) for turn in each] for each in turns]
    pairs = [[TurnSequence(sides[i], sides[i]), TurnSequence(sides[i + 2], ())] for i in (0, 1)]
    config, loss, gradients = our_step(tiny_weights, policy, recipe, pairs)

    trainer = DPOTrainer(
        torch_model(policy),
        torch_model(tiny_weights),
        args=DPOConfig(tmp_path, loss_type=["sigmoid", "sft"], loss_weights=[1, sft_weight], **SETTINGS),
        train_dataset=Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}]),
        processing_class=tokenizer_of(policy),
    )
    ones = torch.ones_like(ids)
    expected = trainer.compute_loss(
        trainer.model, {"input_ids": ids, "attention_mask": ones, "completion_mask": ones * IS_MODELS}
    )
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    assert_same_gradients(config, gradients, trainer.model)
