"""Ordinary applications with conversations, which show whether a model changes the right record.

Each application is a plain class in `NAME.py`, and `NAME.jsonl` has its conversations. All are model-written.
docs/development-sets.md describes them.
"""

import importlib
import json
from importlib.resources import files
from typing import Any

DEVELOPMENT, TRAINING = "development", "training"


def names(part: str) -> list[str]:
    found = (file.name for file in files(f"{__name__}.{part}").iterdir())
    return sorted(name.removesuffix(".jsonl") for name in found if name.endswith(".jsonl"))


def tasks(part: str, name: str) -> list[dict[str, Any]]:
    lines = (files(f"{__name__}.{part}") / f"{name}.jsonl").read_bytes().splitlines()
    rows = []
    for number, row in enumerate(map(json.loads, lines), 1):
        query, *follow_ups = (turn["user"] for turn in row["turns"])
        rows.append(
            {"id": f"{name}-{number}", "application": name, "query": query, "follow_ups": follow_ups} | row
        )
    # The system prompt comes before the tools, so those that share it share most of their prompts.
    return sorted(rows, key=lambda row: row.get("system", ""))


def application_class(name: str) -> type:
    part = next((part for part in (DEVELOPMENT, TRAINING) if name in names(part)), None)
    if part is None:
        raise ValueError(f"there is no application {name!r}")
    module = importlib.import_module(f"{__name__}.{part}.{name}")
    own = [
        each
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == module.__name__
    ]
    return own[-1]


def tools_of(application: object) -> dict[str, Any]:
    """Its public methods, in the order in which they were written."""
    methods = (name for name, member in vars(type(application)).items() if callable(member))
    return {name: getattr(application, name) for name in methods if not name.startswith("_")}
