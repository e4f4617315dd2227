"""Train the writer from the stock weights in two stages, and store their sum as one adapter in float16."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from needle.agent.backends.local import LocalBackend
from needle.agent.chat.conversation import Conversation
from needle.model.files.adapter import Factors, read_adapter, write_adapter
from needle.model.files.folder import RECORD, replace_file
from needle.model.files.hub import Weights, locate, weights_name
from needle.training.data import read_examples
from needle.training.default_adapter.application_rows import demonstration, goal_groups
from needle.training.default_adapter.base_answers import is_worth_asking, with_base_answers
from needle.training.default_adapter.data import write_sets
from needle.training.default_adapter.detours import Played, with_detours
from needle.training.synthesis.rows import Row, as_row
from needle.training.tuning.api import finetune
from needle.training.tuning.recipe import load_recipe

FIRST, SECOND = "writer", "correction"  # the stages' recipes, and their folders
_STORED_RANK = 16  # on all of Granite's layers, this takes 13 MB

Sourced = Sequence[tuple[str, Conversation]]


class WriterData(NamedTuple):
    applications: Sequence[str]
    first: Sourced  # the other rows of each stage
    second: Sourced
    replay: Sequence[Conversation]


def train_writer(data: WriterData, runs: Path, base: Weights, **overrides: Any) -> Path:
    """Returns the adapter's folder. `overrides` replace keys of both recipes."""
    write_sets({"replay.jsonl": list(_as_rows(("replay", row) for row in data.replay))}, runs)
    runs = runs.resolve()
    overrides["replay"] = str(runs / "replay.jsonl")
    most, backend = load_recipe(FIRST, {}).batch_size, cache(LocalBackend)

    def train(stage: str, start: Weights, play: Callable[[str], Iterable[Played]], others: Sourced) -> None:
        rows = [*_stored_rows(data.applications, play, runs / f"{stage}_rows"), *_as_rows(others)]
        backend.cache_clear()  # training needs the memory
        write_sets({f"{stage}.jsonl": rows}, runs)
        finetune(runs / f"{stage}.jsonl", runs / stage, weights=start, recipe=stage, **overrides)

    def correct(name: str) -> Iterable[Played]:
        goals = [goal for _, group in goal_groups(name, most) for goal in group]
        rows = [row.conversation for row in read_examples(runs / f"{FIRST}_rows" / f"{name}.jsonl")]
        return with_detours(backend(runs / FIRST), list(zip(goals, rows, strict=True)), Random(name))

    train(FIRST, base, lambda name: _demonstrations(name, most, backend(weights_name(base))), data.first)
    train(SECOND, runs / FIRST, correct, data.second)
    return stored_in_float16(runs / SECOND, runs / "float16", _STORED_RANK)


def _as_rows(rows: Iterable[tuple[str, Conversation]]) -> Iterator[Row]:
    return (as_row(f"{source}-{number}", source, row) for number, (source, row) in enumerate(rows))


def _stored_rows(
    names: Sequence[str], play: Callable[[str], Iterable[Played]], folder: Path
) -> Iterator[Row]:
    for name in tqdm(names, unit="application"):
        if not (path := folder / f"{name}.jsonl").exists():
            rows = [as_row(f"{name}-{at}", goal.category, row) for at, (goal, row) in enumerate(play(name))]
            write_sets({path.name: rows}, folder)
        yield from map(json.loads, path.read_bytes().splitlines())


def _demonstrations(name: str, most: int, base: LocalBackend) -> list[Played]:
    rng = Random(name)
    played = [
        (goal, demonstration(opening, goal, rng))
        for opening, goals in goal_groups(name, most)
        for goal in goals
    ]
    asked = [pair for pair in played if is_worth_asking(*pair, rng)]
    answered = dict(zip((goal for goal, _ in asked), with_base_answers(base, asked), strict=True))
    return [(goal, answered.get(goal, row)) for goal, row in played]


def stored_in_float16(run: Path, out: Path, rank: int) -> Path:
    if (out / RECORD).exists():  # other threads would round it differently, and so void the decoded turns
        return out
    files = locate(run)
    out.mkdir(exist_ok=True)
    adapter = {name: truncated(factors, rank) for name, factors in read_adapter(run).items()}
    write_adapter(out, adapter, files.base_name, files.revision)
    record = files.record()
    for part, key in ("recipe", "replay"), ("start", "name"):
        if (path := Path(record[part][key])).is_absolute():  # it would mean nothing on another machine
            record[part][key] = path.name
    replace_file(out / RECORD, json.dumps(record, indent=1).encode())
    return out


def truncated(factors: Factors, rank: int) -> Factors:
    """The nearest change of at most that rank, in float16."""
    up_basis, up = np.linalg.qr(factors.up)  # [out, r], [r, r]
    down_basis, down = np.linalg.qr(factors.down.T)  # [in, r], [r, r]
    left, values, right = np.linalg.svd(factors.scale * up @ down.T)
    roots = np.sqrt(values[:rank])
    halve = partial(np.asarray, dtype=np.float16)
    return Factors(
        halve(roots[:, None] * right[:rank] @ down_basis.T), halve(up_basis @ left[:, :rank] * roots), 1.0
    )
