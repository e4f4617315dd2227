"""Load the starting model, and put together the source, objective and evaluator that a recipe asks for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from needle.agent.retrieval import Selector
from needle.errors import TrainingError
from needle.model.files.folder import ModelFiles
from needle.training.tuning import held_out, refitting
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.episode_sources import (
    BestAndWorstSource,
    DaggerSource,
    GroupSource,
    SelfImitationSource,
)
from needle.training.tuning.folder import TrainingFolder
from needle.training.tuning.logger import MetricsLogger
from needle.training.tuning.losses import LOSSES
from needle.training.tuning.objective import Objective
from needle.training.tuning.optimizer import Optimizer
from needle.training.tuning.progress import HeldOutResult
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.row_source import RowSource
from needle.training.tuning.rows import DataSplit, TurnTokenizer
from needle.training.tuning.served import Served
from needle.training.tuning.source import Source
from needle.training.tuning.tasks import TaskSplit
from needle.training.tuning.trainer import Refitter, Trainer
from needle.training.tuning.user_functions import UserFunctions


def build_trainer(
    recipe: Recipe,
    user: UserFunctions,
    start: ModelFiles,
    split: DataSplit | TaskSplit,
    selector: Selector,
    folder: TrainingFolder,
    logger: MetricsLogger,
) -> Trainer:
    served = Served(start, recipe)
    model = TrainableModel(served.method, served.frozen, recipe, DeviceMesh(tuple(jax.devices())))
    tokenizer = TurnTokenizer(
        served.start.format, min(recipe.max_length, served.config.max_positions), selector
    )
    if isinstance(split, TaskSplit):
        source, score, refit = _on_tasks(split, served, model, tokenizer, recipe)
    else:
        source, score, refit = _on_rows(split, model, tokenizer, recipe)
    objective = Objective(user.loss or LOSSES[recipe.objective], model, recipe, served.start.format.opening)
    optimizer = Optimizer(recipe, source.steps, user.optimizer)
    evaluate = partial(score, metrics=user.metrics, select=recipe.select) if split.held_out else None
    return Trainer(
        recipe, start, model, source, objective, optimizer, evaluate, folder, logger, served, refit
    )


def _on_rows(
    split: DataSplit, model: TrainableModel, tokenizer: TurnTokenizer, recipe: Recipe
) -> tuple[Source, Callable[..., HeldOutResult], Refitter]:
    source = RowSource(split.train, tokenizer, recipe, model.starting_states, split.held_out)
    model.expect_again(source.repeated_turns())
    options: dict[str, Any] = {"selector": tokenizer.selector, "longest_reply": source.longest_reply}
    score = partial(held_out.score, rows=split.held_out, catalogue=split.catalogue, **options)
    return source, score, partial(refitting.on_rows, split=split, **options)


def _on_tasks(
    split: TaskSplit, served: Served, model: TrainableModel, tokenizer: TurnTokenizer, recipe: Recipe
) -> tuple[Source, Callable[..., HeldOutResult], Refitter]:
    if jax.process_count() > 1:
        raise TrainingError("training in an environment runs in one process, which may have several devices")
    imitation = DaggerSource if split.environment.has_reference_policy else SelfImitationSource
    kind = {"imitate": imitation, "grpo": GroupSource, "dpo": BestAndWorstSource}[recipe.objective]
    options: dict[str, Any] = {"split": split, "selector": tokenizer.selector, "settings": recipe.episodes()}
    score, refit = partial(held_out.score_tasks, **options), partial(refitting.on_tasks, **options)
    return kind(split, served, model, tokenizer, recipe), score, refit
