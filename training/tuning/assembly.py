"""Load the starting model, and put together the schedule, objective and evaluator that a recipe asks for."""

from functools import partial
from typing import Any, cast

import jax

from needle.agent.loaded_model import LoadedModel
from needle.agent.retrieval import Selector
from needle.errors import TrainingError
from needle.model.files.folder import ModelFiles
from needle.training.tuning import held_out, refitting
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.dpo import DpoObjective, PairSchedule, RolloutPairSchedule
from needle.training.tuning.folder import TrainingFolder
from needle.training.tuning.grpo import GrpoObjective, GrpoSchedule
from needle.training.tuning.imitation import DaggerSchedule, SelfImitationSchedule
from needle.training.tuning.logger import MetricsLogger
from needle.training.tuning.objective import Objective, Schedule
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import DataSplit, Pair, TurnTokenizer
from needle.training.tuning.schedule import SupervisedSchedule
from needle.training.tuning.served import Served
from needle.training.tuning.supervised import SupervisedObjective
from needle.training.tuning.tasks import TaskSplit
from needle.training.tuning.trainer import Evaluator, Refitter, Trainer


def build_trainer(
    recipe: Recipe,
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
        schedule, score, refit = _on_tasks(split, served, model, tokenizer, recipe)
    else:
        schedule, score, refit = _on_rows(split, model, tokenizer, recipe)
    objective, evaluate = _objective(recipe, served.start), score if split.held_out else None
    return Trainer(recipe, start, model, schedule, objective, evaluate, folder, logger, served, refit)


def _objective(recipe: Recipe, loaded: LoadedModel) -> Objective:
    if recipe.objective == "grpo":
        return GrpoObjective(recipe, loaded.format.opening)
    if recipe.objective == "dpo":
        return DpoObjective(recipe)
    return SupervisedObjective(recipe, loaded.format.opening)


def _on_rows(
    split: DataSplit, model: TrainableModel, tokenizer: TurnTokenizer, recipe: Recipe
) -> tuple[Schedule, Evaluator, Refitter]:
    schedule: PairSchedule | SupervisedSchedule
    if recipe.objective == "dpo":
        schedule = PairSchedule(cast(list[Pair], split.train), tokenizer, recipe, model.starting_states)
    else:
        schedule = SupervisedSchedule(split.train, tokenizer, recipe, model.starting_states, split.held_out)
        model.expect_again(schedule.repeated_turns())
    options: dict[str, Any] = {"selector": tokenizer.selector, "longest_reply": schedule.longest_reply}
    score = partial(held_out.score, rows=split.held_out, catalogue=split.catalogue, **options)
    return schedule, score, partial(refitting.on_rows, split=split, **options)


def _on_tasks(
    split: TaskSplit, served: Served, model: TrainableModel, tokenizer: TurnTokenizer, recipe: Recipe
) -> tuple[Schedule, Evaluator, Refitter]:
    if jax.process_count() > 1:
        raise TrainingError("training in an environment runs in one process, which may have several devices")
    imitation = DaggerSchedule if split.environment.has_reference_policy else SelfImitationSchedule
    kind = {"imitate": imitation, "grpo": GrpoSchedule, "dpo": RolloutPairSchedule}[recipe.objective]
    options: dict[str, Any] = {"split": split, "selector": tokenizer.selector, "settings": recipe.episodes()}
    score, refit = partial(held_out.score_tasks, **options), partial(refitting.on_tasks, **options)
    return kind(split, served, model, tokenizer, recipe), score, refit
