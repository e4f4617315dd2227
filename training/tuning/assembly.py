"""Load the starting model, and put together the schedule, objective and scorer that a recipe asks for."""

from functools import partial
from typing import Any, cast

import jax

from needle.agent.fetch import LoadedModel, load_model
from needle.agent.retrieval import Selector
from needle.errors import TrainingError
from needle.model.folder import ModelFiles
from needle.training.tuning import held_out
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.dpo import DpoObjective, PairSchedule, RolloutPairSchedule
from needle.training.tuning.folder import TrainingFolder
from needle.training.tuning.grpo import GrpoObjective, GrpoSchedule
from needle.training.tuning.imitation import DaggerSchedule, SelfImitationSchedule
from needle.training.tuning.logger import MetricsLogger
from needle.training.tuning.methods import method_for
from needle.training.tuning.objective import Objective, Schedule
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import DataSplit, Pair, TurnTokenizer
from needle.training.tuning.schedule import SupervisedSchedule
from needle.training.tuning.supervised import SupervisedObjective
from needle.training.tuning.tasks import TaskSplit
from needle.training.tuning.trainer import JudgeFitter, Scorer, Trainer


def build_trainer(
    recipe: Recipe,
    start: ModelFiles,
    split: DataSplit | TaskSplit,
    selector: Selector,
    folder: TrainingFolder,
    logger: MetricsLogger,
) -> Trainer:
    loaded = load_model(start, dtype=recipe.dtype)
    config, frozen = loaded.engine.config, loaded.engine.params
    model = TrainableModel(method_for(recipe, config), frozen, recipe, DeviceMesh(tuple(jax.devices())))
    tokenizer = TurnTokenizer(loaded.format, min(recipe.max_length, config.max_positions), selector)
    if isinstance(split, TaskSplit):
        schedule, score, fit_judge = _on_tasks(split, loaded, model, tokenizer, recipe)
    else:
        schedule, score, fit_judge = _on_rows(split, loaded, model, tokenizer, recipe)
    objective = _objective(recipe, loaded)
    scorer = score if split.held_out else None
    return Trainer(recipe, start, model, schedule, objective, scorer, folder, logger, loaded.judge, fit_judge)


def _objective(recipe: Recipe, loaded: LoadedModel) -> Objective:
    if recipe.objective == "grpo":
        return GrpoObjective(recipe, loaded.format.opening)
    if recipe.objective == "dpo":
        return DpoObjective(recipe)
    return SupervisedObjective(recipe, loaded.format.opening)


def _on_rows(
    split: DataSplit, loaded: LoadedModel, model: TrainableModel, tokenizer: TurnTokenizer, recipe: Recipe
) -> tuple[Schedule, Scorer, JudgeFitter]:
    schedule: PairSchedule | SupervisedSchedule
    if recipe.objective == "dpo":
        schedule = PairSchedule(cast(list[Pair], split.train), tokenizer, recipe, model.starting_states)
    else:
        schedule = SupervisedSchedule(split.train, tokenizer, recipe, model.starting_states, split.held_out)
        model.expect_again(schedule.repeated_turns())
    options: dict[str, Any] = {"selector": tokenizer.selector, "longest_reply": schedule.longest_reply}
    score = partial(held_out.score, loaded, rows=split.held_out, **options)
    return schedule, score, partial(held_out.refit_judge, loaded, rows=split.train, **options)


def _on_tasks(
    split: TaskSplit, loaded: LoadedModel, model: TrainableModel, tokenizer: TurnTokenizer, recipe: Recipe
) -> tuple[Schedule, Scorer, JudgeFitter]:
    if jax.process_count() > 1:
        raise TrainingError("training in an environment runs in one process, which may have several devices")
    imitation = DaggerSchedule if split.environment.has_reference_policy else SelfImitationSchedule
    kind = {"imitate": imitation, "grpo": GrpoSchedule, "dpo": RolloutPairSchedule}[recipe.objective]
    options: dict[str, Any] = {"split": split, "selector": tokenizer.selector, "settings": recipe.episodes()}
    score = partial(held_out.score_tasks, loaded, **options)
    fit_judge = partial(held_out.refit_judge_on_tasks, loaded, **options)
    return kind(split, loaded, model, tokenizer, recipe), score, fit_judge
