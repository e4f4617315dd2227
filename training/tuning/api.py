"""`finetune` checks its inputs, prepares the output folder, and then builds and runs the trainer."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from needle.agent.backends.local import MAX_CONTEXT
from needle.agent.catalogue import schemas_from
from needle.agent.fetch import weights_identity
from needle.agent.retrieval import Selector
from needle.errors import TrainingError
from needle.model.engine.allocator import keeping_freed_memory
from needle.model.files.hub import Weights, locate
from needle.training.environments.environment import Environment, load_environment
from needle.training.environments.tasks import own_environment, read_tasks, refuse_training
from needle.training.tuning import output
from needle.training.tuning.folder import START, TENSORBOARD, TrainingFolder
from needle.training.tuning.full_disk import reporting_full_disk
from needle.training.tuning.logger import Callback, MetricsLogger, TensorBoard
from needle.training.tuning.pairs import read_pairs
from needle.training.tuning.recipe import Recipe, load_recipe
from needle.training.tuning.result import ScoreDropWarning, Training
from needle.training.tuning.rows import DataSplit, read_rows, read_split, refuse_test_data
from needle.training.tuning.tasks import TaskSplit, read_task_split
from needle.training.tuning.user_functions import load_user_functions


def finetune(
    data: Any,
    out: str | os.PathLike[str],
    *,
    weights: Weights = None,
    recipe: str | os.PathLike[str] | None = None,
    environment: Any = None,
    tools: Any = None,
    system: str | None = None,
    eval_data: Any = None,
    max_tools: int | None = None,
    pinned_tools: Iterable[str] | None = None,
    tool_index_path: str | os.PathLike[str] | None = None,
    loss: Any = None,
    optimizer: Any = None,
    callbacks: Sequence[Callback] = (),
    metrics: Any = None,
    overwrite: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> Training:
    """Train on `data`, which is a file or an iterable of rows, and save the weights in the folder `out`.

    Repeating the call resumes an interrupted run. With `overwrite`, the weights in `out` are replaced once
    the new run has finished. `weights` is the model or adapter to start from. `recipe` is "lora", "full",
    "scratch" or a TOML file, and `overrides` such as `epochs=2` replace its keys. `tools` and `system` apply
    to the rows that have none. `eval_data` is scored instead of a held-out share of `data`. Large catalogues
    are narrowed in the same way as in `Needle`. If tuning lowers the held-out score beyond noise, it
    warns and keeps the starting weights. See docs/finetuning.md.

    With an `environment`, the rows are tasks, and `recipe` is "imitate", "grpo" or "dpo". Without one, "dpo"
    takes preference pairs. See docs/tasks.md.

    `loss` is a function of a `needle.training.Batch`, and replaces the recipe's. `optimizer` is one of optax.
    Each of `callbacks` gets every event of metrics.jsonl. `metrics` are computed on the held-out data, as in
    `needle.evaluate`, and `select` names the one that chooses the weights.
    """
    refuse_test_data(data)
    source = own_environment(data) if environment is None else environment
    loaded = None if source is None else load_environment(source)
    settled = load_recipe(recipe, overrides, _limits(loaded) if loaded else {})
    user = load_user_functions(loss, optimizer, callbacks, metrics, settled, overrides)
    destination = TrainingFolder(out)
    output.refuse_unrelated(destination)
    if settled.tensorboard and find_spec("tensorboardX") is None:
        raise TrainingError("tensorboard logging needs the tensorboardX package: pip install tensorboardX")
    if settled.model and weights is not None:
        raise TrainingError(
            "training from scratch starts from no weights: drop weights, or change the method"
        )
    split = _read_data(data, eval_data, loaded, tools, system, settled)
    if user.metrics and not split.held_out:
        raise TrainingError("metrics need held-out data: raise held_out, or add --eval-data (eval_data=)")
    if loaded and max_tools is None:
        max_tools = loaded.setting("max_tools", None)
    selector = Selector(max_tools, pinned_tools, tool_index_path)
    rows = split.train if isinstance(split, DataSplit) else []
    if rows:
        selector.check_pinned(tool["name"] for row in rows for tool in row.conversation.tools)
    if loaded:
        loaded.check_pinned(selector)
    start = None if settled.model else locate(weights)
    if start:
        output.refuse_start_inside(destination, start)
    code = user.identity(settled)
    reads_fields = bool(user.loss or settled.select)
    identity = split.identity(reads_fields) if isinstance(split, DataSplit) else split.identity()
    settings = {
        "recipe": settled.stored(),
        "data": identity | {"max_tools": selector.max_tools, "pinned_tools": [*selector.pinned_tools]},
        "start": weights_identity(weights) if start else {},
        **({"code": code} if code else {}),
        "held_out": [each.id for each in split.held_out],
        "failed_episodes": split.failed_episodes if isinstance(split, DataSplit) else 0,
    }

    # JAX is imported only now, so that mistakes in the inputs are reported quickly.
    from needle.training.tuning.assembly import build_trainer
    from needle.training.tuning.devices import is_leader, wait_for_all
    from needle.training.tuning.scratch import write_start

    with reporting_full_disk(destination.path), keeping_freed_memory(), ExitStack() as stack:
        if is_leader():
            stack.enter_context(output.writing(destination, settings, overwrite))
            random_start = output.working_folder(destination, settings).path / START
            if settled.model and not (random_start / "config.json").exists():
                write_start(random_start, settled.model, rows, settled.seed)
        wait_for_all("prepared")
        folder = output.working_folder(destination, settings)
        stack.callback((board := TensorBoard(folder.path / TENSORBOARD)).close)
        listeners: list[Callback] = [board, *user.callbacks] if settled.tensorboard else user.callbacks
        logger = MetricsLogger(folder, listeners, leader=is_leader(), progress=progress)
        wait_for_all("read")
        if not any(entry["event"] == "end" for entry in logger.entries):
            if folder is not destination:
                logger.say(f"training in {folder.path}; the old run stays until this one has finished")
            # A random start is recorded under the path that it will have in the end.
            final_path = str(destination.path.resolve() / START)
            start = start or replace(locate(folder.path / START), base_name=final_path)
            stack.callback(logger.close)
            build_trainer(settled, user, start, split, selector, folder, logger).run()
    wait_for_all("finished")
    result = Training(destination)
    if is_leader() and (drop := result.drop_warning()):
        warnings.warn(drop, ScoreDropWarning, stacklevel=2)
    return result


def _limits(environment: Environment) -> dict[str, int]:
    limits = {key: n for key in ("max_steps", "max_new_tokens") if (n := environment.setting(key, None))}
    return limits | {"max_length": environment.setting("max_context", MAX_CONTEXT)}


def _read_data(
    data: Any, eval_data: Any, environment: Environment | None, tools: Any, system: str | None, recipe: Recipe
) -> DataSplit | TaskSplit:
    if environment is None:
        if recipe.objective in ("imitate", "grpo"):
            raise TrainingError(f"{recipe.objective} needs an environment: add --environment (environment=)")
        read = read_pairs if recipe.objective == "dpo" else read_rows
        catalogue = schemas_from(tools)
        split = read_split(data, eval_data, partial(read, tools=catalogue, system=system), recipe)
        return replace(split, catalogue=catalogue)
    if recipe.objective == "supervised":
        if own_environment(data):  # test data is refused first, because no recipe would help
            refuse_training(task.row for task in read_tasks(data))
        raise TrainingError(
            "an environment needs one of the recipes imitate, grpo and dpo: add --recipe (recipe=)"
        )
    if tools is not None:
        raise TrainingError("an environment brings its own tools: drop --tools (tools=)")
    if recipe.objective != "imitate" and recipe.episodes().samples + recipe.episodes().branches < 2:
        raise TrainingError(
            f"{recipe.objective} compares the episodes of a task, so it needs 2 samples or more"
        )
    return read_task_split(data, eval_data, environment, system, recipe)
