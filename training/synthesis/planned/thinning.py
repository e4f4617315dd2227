"""Cuts a long list down to a few of its records.

Most of the cost of a row is its lists. A list that differs from row to row also cannot be learned by heart.
"""

import json
import re
from collections.abc import Sequence
from random import Random
from typing import Any

from needle.agent.choosing.results import read_result
from needle.agent.choosing.words import terms
from needle.agent.results import as_text
from needle.training.synthesis.planned.records import (
    Clue,
    Collection,
    Record,
    is_partial,
    is_total,
    terms_of_clues,
)

_OTHERS = (2, 2, 3, 3, 4, 5, 7, 12)  # how many records stay beside those that the episode needs


def thinned(
    result: str, collection: Collection, needed: Sequence[Record], clues: Sequence[Clue], rng: Random
) -> str:
    """The `needed` records stay. Those that share a word with the clues teach the most, and tend to stay."""
    ids = [terms(str(record[collection.key])) for record in collection.records]
    needed_ids = [key for key, record in zip(ids, collection.records, strict=True) if record in needed]
    wanted, others = terms_of_clues(clues), rng.choice(_OTHERS)

    def kept(entries: Sequence[Any]) -> list[Any]:
        shown = [terms(as_text(entry)) for entry in entries]
        spare = [
            place
            for place, each in enumerate(shown)
            if any(key <= each for key in ids) and not any(key <= each for key in needed_ids)
        ]
        spare.sort(key=lambda place: rng.random() - 0.7 * bool(wanted & shown[place]))
        return [entry for place, entry in enumerate(entries) if place not in spare[others:]]

    def cut(value: Any) -> Any:
        if isinstance(value, list):
            return kept(value)
        if not isinstance(value, dict):
            return value
        if _is_map_of_records(value, ids):
            return dict(kept(list(value.items())))
        fields = {name: cut(each) for name, each in value.items()}
        sizes = {
            len(value[name]): len(each) for name, each in fields.items() if isinstance(each, list | dict)
        }
        return {
            name: sizes.get(each, each) if is_total(name, each) else each for name, each in fields.items()
        }

    if isinstance(value := read_result(result).value, str):
        heading, *lines = result.split("\n")
        return "\n".join([heading, *kept(lines)])
    if (short := cut(value)) == value:
        return result
    indent = found[1] if (found := re.match(r"[\[{]\n([ \t]+)", result)) else None
    text = json.dumps(short, ensure_ascii=False, indent=indent)
    return text if is_partial(text) == is_partial(result) else result


def _is_map_of_records(value: dict[str, Any], ids: Sequence[frozenset[str]]) -> bool:
    """Its keys or its values are their ids."""
    sides = (value.keys(), value.values())
    return any(2 * len({terms(str(each)) for each in side}.intersection(ids)) > len(ids) for side in sides)
