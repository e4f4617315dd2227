"""`finetune`: check everything that can be checked early, claim the folder, and run the trainer."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import Any

from needle.agent.catalogue import catalogue_from
from needle.agent.fetch import weights_identity
from needle.agent.retrieval import Selector
from needle.errors import TrainingError
from needle.model.hub import Weights, locate
from needle.training.recipe import load_recipe
from needle.training.tuning.allocator import keeping_freed_memory
from needle.training.tuning.folder import START, TrainingFolder
from needle.training.tuning.journal import Journal
from needle.training.tuning.result import Training
from needle.training.tuning.rows import read_split


def finetune(
    data: Any,
    out: str | os.PathLike[str],
    *,
    weights: Weights = None,
    recipe: str | os.PathLike[str] | None = None,
    tools: Any = None,
    system: str | None = None,
    eval_data: Any = None,
    max_tools: int | None = None,
    pinned_tools: Iterable[str] | None = None,
    tool_index_path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> Training:
    """Train on `data`, a file or an iterable of rows, and leave weights in the folder `out`.

    The same call resumes the run. `weights` is where training starts. `recipe` is "lora", "full", "scratch"
    or a TOML file, and `overrides` replace its keys, such as `epochs=2`. `tools` and `system` serve the rows
    that have none. `eval_data` is scored in place of a held-out share of `data`. Large catalogues are
    narrowed as `Needle` narrows them. See docs/finetuning.md.
    """
    settled = load_recipe(recipe, overrides)
    folder = TrainingFolder(out)
    folder.refuse_foreign()
    if settled.tensorboard and find_spec("tensorboardX") is None:
        raise TrainingError("tensorboard needs the extra of that name: pip install tensorboardX")
    if settled.model and weights is not None:
        raise TrainingError(
            "training from scratch starts from no weights: drop weights, or change the method"
        )
    split = read_split(data, eval_data, catalogue_from(tools), system, settled)
    selector = Selector(max_tools, pinned_tools, tool_index_path)
    selector.check_pinned(tool["name"] for row in split.train for tool in row.conversation.tools)
    start = None if settled.model else locate(weights)
    if start and folder.path.resolve() in (start.base, start.adapter):
        raise TrainingError(f"training starts from {folder.path}, so its result needs another folder")
    settings = {
        "recipe": settled.model_dump(mode="json"),
        "data": split.identity()
        | {"max_tools": selector.max_tools, "pinned_tools": [*selector.pinned_tools]},
        "start": weights_identity(weights) if start else {},
    }

    from needle.training.tuning.devices import is_leader, wait_for_all
    from needle.training.tuning.scratch import write_start
    from needle.training.tuning.trainer import Trainer

    with keeping_freed_memory(), ExitStack() as stack:
        if is_leader():
            stack.enter_context(folder.writing(settings, overwrite))
            if settled.model and not (folder.path / START / "config.json").exists():
                write_start(folder.path / START, settled.model, split.train, settled.seed)
        wait_for_all("claimed")
        journal = Journal(folder, leader=is_leader(), progress=progress, tensorboard=settled.tensorboard)
        wait_for_all("read")
        if not any(entry["event"] == "end" for entry in journal.entries):
            with closing(journal):
                Trainer(settled, split, start or locate(folder.path / START), selector, folder, journal).run()
        wait_for_all("finished")
    return Training(folder)
