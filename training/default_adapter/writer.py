"""Train the writer from the stock weights, and store it in float16."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from tqdm import tqdm

from needle.agent.backends.local import LocalBackend
from needle.agent.chat.conversation import Conversation
from needle.model.files.adapter import Factors, read_adapter, write_adapter
from needle.model.files.folder import RECORD, replace_file
from needle.model.files.hub import Weights, locate
from needle.training.default_adapter.application_rows import demonstration, goal_groups
from needle.training.default_adapter.base_answers import is_worth_asking, with_base_answers
from needle.training.default_adapter.data import write_sets
from needle.training.synthesis.rows import Row, as_row
from needle.training.tuning.api import finetune
from needle.training.tuning.recipe import load_recipe

RECIPE = "writer"


def train_writer(
    applications: Sequence[str],
    others: Sequence[tuple[str, Conversation]],
    replay: Sequence[Conversation],
    runs: Path,
    base: Weights,
    **overrides: Any,
) -> Path:
    """Returns the adapter's folder. `overrides` replace keys of the recipe."""
    most = load_recipe(RECIPE, {}).batch_size
    rows = list(_application_rows(applications, most, runs / "applications", base))
    rows += [as_row(f"{source}-{number}", source, row) for number, (source, row) in enumerate(others)]
    replayed = [as_row(f"replay-{number}", "replay", row) for number, row in enumerate(replay)]
    write_sets({"writer.jsonl": rows, "replay.jsonl": replayed}, runs)
    overrides["replay"] = str(runs / "replay.jsonl")
    run = finetune(runs / "writer.jsonl", runs / "writer", weights=base, recipe=RECIPE, **overrides)
    files, out = locate(run), runs / "float16"
    halved = {
        name: Factors(down.astype(np.float16), up.astype(np.float16), scale)
        for name, (down, up, scale) in read_adapter(runs / "writer").items()
    }
    out.mkdir(exist_ok=True)
    write_adapter(out, halved, files.base_name, files.revision)
    record = files.record()
    record["recipe"]["replay"] = "replay.jsonl"  # a local path means nothing on another machine
    replace_file(out / RECORD, json.dumps(record, indent=1).encode())
    return out


def _application_rows(names: Sequence[str], most: int, folder: Path, base: Weights) -> Iterator[Row]:
    backend = LocalBackend(base)
    for name in tqdm(names, unit="application"):
        if not (path := folder / f"{name}.jsonl").exists():
            write_sets({path.name: list(_rows_of(name, most, backend))}, folder)
        yield from map(json.loads, path.read_bytes().splitlines())


def _rows_of(name: str, most: int, backend: LocalBackend) -> Iterator[Row]:
    rng = Random(name)
    played = [
        (goal, demonstration(opening, goal, rng))
        for opening, goals in goal_groups(name, most)
        for goal in goals
    ]
    asked = [pair for pair in played if is_worth_asking(*pair, rng)]
    answered = dict(zip((goal for goal, _ in asked), with_base_answers(backend, asked), strict=True))
    for number, (goal, row) in enumerate(played):
        yield as_row(f"{name}-{number}", goal.category, answered.get(goal, row))
