"""Chooses the rows of each set, pairs them with declines, and keeps training apart from development."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

from needle.training.default_adapter.public.declines import Context, Pair, negated, no_tool
from needle.training.default_adapter.public.labelled import DEVELOPMENT, TRAINING, Labelled, gist
from needle.training.default_adapter.public.sources import FILES, Sources
from needle.training.default_adapter.public.values import missing_value, out_of_range
from needle.training.synthesis.rows import Row, digest
from needle.training.synthesis.source import Skip

# The kinds that few requests allow choose first.
_KINDS = (out_of_range, missing_value, negated, no_tool)


class Size(NamedTuple):
    requests: int  # at most, as the source labels them
    declines: int  # at most, of each kind


_DEVELOPMENT_SIZE = Size(120, 20)
_TRAINING_SIZES = {"slurp": Size(600, 100), "snips": Size(400, 70), "clinc": Size(200, 0)}
_SMALL_TRAINING_SIZE = Size(150, 30)


def public_sets(folder: Path) -> tuple[dict[str, list[Row]], list[Row]]:
    """The development rows of each source, and the training rows of them all."""
    sources = Sources(folder)
    development = {name: _development(sources, name) for name in FILES}
    requests = {gist(item.query) for items in development.values() for item in items}
    training: list[Row] = []
    for name in FILES:
        # Each source keeps its own two parts apart, but two sources can have a tool of the same name.
        tools = _tool_names(item for other in FILES if other != name for item in development[other])
        items = [item for item in sources.part(name, TRAINING) if gist(item.query) not in requests]
        context = Context(_varied(items), sources.spare_tools(TRAINING), TRAINING)
        chosen = paired(context, _TRAINING_SIZES.get(name, _SMALL_TRAINING_SIZE))
        apart = [
            item
            for item in chosen
            if tools.isdisjoint(_tool_names([item])) and gist(item.query) not in requests
        ]
        training += as_rows(f"{name}-training", apart)
    return {name: as_rows(name, items) for name, items in development.items()}, training


def paired(context: Context, size: Size) -> list[Labelled]:
    """Declines of each kind, the requests that they pair with, and more requests up to the size."""
    chosen: dict[str, Labelled] = {}
    declined: dict[str, Labelled] = {}
    for kind in _KINDS:
        found = 0
        for item in sorted(context.peers, key=lambda item: item.query in chosen):
            if found == size.declines:
                break
            with suppress(Skip):
                pair: Pair = kind(item, context, Random(f"{kind.__name__}/{item.query}"))
                # A request that is already chosen with other tools stays as it is.
                if (key := _identity(pair.declined)) not in declined:
                    chosen.setdefault(pair.served.query, pair.served)
                    declined[key], found = pair.declined, found + 1
    for item in context.peers:
        if len(chosen) < size.requests:
            chosen.setdefault(item.query, item)
    return [*chosen.values(), *declined.values()]


def as_rows(name: str, items: Iterable[Labelled]) -> list[Row]:
    """Each id is a hash of its row, so it survives changes to other rows. Sorting by it shuffles them."""
    return sorted(
        (item.to_row(f"{name}-{_identity(item)[:10]}") for item in items), key=lambda row: row["id"]
    )


def _development(sources: Sources, name: str) -> list[Labelled]:
    items, spare = sources.part(name, DEVELOPMENT), sources.spare_tools(DEVELOPMENT)
    if name != "home_commands":
        return paired(Context(_varied(items), spare, DEVELOPMENT), _DEVELOPMENT_SIZE)
    # Every command is kept as it was published, so that a score on them is a score on the whole source.
    pairs = paired(Context(_varied(items), (), DEVELOPMENT), _DEVELOPMENT_SIZE._replace(declines=12))
    return [*items, *(item for item in pairs if item.decline)]


def _varied(items: Sequence[Labelled]) -> list[Labelled]:
    """Without near duplicates, in a fixed order in which the tools take turns."""
    distinct = {gist(item.query): item for item in sorted(items, key=_identity)}
    seen: Counter[str] = Counter()

    def turns() -> Iterator[tuple[int, str, Labelled]]:
        for item in distinct.values():
            names = json.dumps([call.name for call in item.conversation.messages[1].calls])
            seen[names] += 1
            yield seen[names], _identity(item), item

    return [item for *_, item in sorted(turns(), key=lambda turn: turn[:2])]


def _identity(item: Labelled) -> str:
    return digest([item.query, item.conversation.tools, item.conversation.system])


def _tool_names(items: Iterable[Labelled]) -> set[str]:
    return {tool["name"] for item in items for tool in item.conversation.tools}
