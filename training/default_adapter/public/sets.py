"""Chooses the rows of each development set, and derives requests that must be declined from them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random

from needle.agent.choosing.declines import ARGUMENT_REASONS, REASONS, Decline
from needle.training.data.arrow_nulls import Schema
from needle.training.default_adapter.public.labelled import DEVELOPMENT, Labelled, gist, unrelated_tools
from needle.training.default_adapter.public.sources import FILES, Sources
from needle.training.synthesis.mentions import mentions
from needle.training.synthesis.offline import KINDS
from needle.training.synthesis.rows import Row, digest
from needle.training.synthesis.source import FirstRequest, Skip, SourceData

_MOST_REQUESTS, _MOST_DECLINES = 120, 20  # in a set; the declines are of each kind
_DISTRACTORS = 4
_COUNTS = range(2, 100)  # A number in this range gets a limit. Larger ones are years and ids.


def development_sets(folder: Path) -> dict[str, list[Row]]:
    """The rows of each source: its requests as it labels them, and declines of each kind."""
    sources, sets = Sources(folder), {}
    spare = sources.spare_tools(DEVELOPMENT)
    for name in FILES:
        items = sources.part(name, DEVELOPMENT)
        varied = _varied(items)
        declines = [row for kind in REASONS for row in islice(_declines(varied, kind, spare), _MOST_DECLINES)]
        # Every home command is kept, so that a score on them is a score on the whole source.
        requests = items if name == "home_commands" else varied[:_MOST_REQUESTS]
        sets[name] = _as_rows(name, [*requests, *declines])
    return sets


def _declines(items: Iterable[Labelled], reason: str, spare: Sequence[Schema]) -> Iterator[Labelled]:
    seen: set[str] = set()
    for item in items:
        with suppress(Skip):
            declined = _declined(item, reason, spare, Random(f"{reason}/{item.query}"))
            if declined.query not in seen:
                seen.add(declined.query)
                yield declined


def _declined(item: Labelled, reason: str, spare: Sequence[Schema], rng: Random) -> Labelled:
    request = FirstRequest(item.conversation)
    if reason in ARGUMENT_REASONS:
        item = _with_strict_tool(item, request, reason)
    if reason == "no_tool":  # Synthesis knows only the tools that look alike, and not all that might serve.
        unlike = [tool for tool in request.other_tools if tool["name"] not in item.alike]
        item = item.with_tools([*request.tools, *unlike])
    source = SourceData((), unrelated_tools(item, spare, _DISTRACTORS, rng))
    declined = Labelled(KINDS[reason](item.conversation, source, rng))
    name = None if reason == "no_tool" else request.calls[0].name
    if reason not in ARGUMENT_REASONS:
        return replace(declined, decline=Decline(reason, name))
    gone = [each for each in request.stated_arguments() if not mentions(each.value, declined.query)]
    if len(gone) != 1:
        raise Skip("it is not clear which value changed")
    if reason == "missing_value" and mentions(gone[0].words[-1], declined.query):
        raise Skip('the request may give the value in other words, as "next year" does')
    return replace(declined, decline=Decline(reason, name, gone[0].path[0]))


def _with_strict_tool(item: Labelled, request: FirstRequest, reason: str) -> Labelled:
    """The sources' schemas seldom require or limit anything, so most requests could not break them."""
    arguments, tool = request.only_call().arguments, request.tools[0]
    properties = dict(tool["parameters"]["properties"])
    required = list(tool["parameters"].get("required", ()))
    for key, value in arguments.items():
        if reason == "missing_value" and key in item.requirable and key not in required:
            required.append(key)
        elif reason == "out_of_range" and value in _COUNTS and key in properties:
            properties[key] = {"maximum": 10 ** len(str(int(value)))} | properties[key]
    strict = tool | {"parameters": tool["parameters"] | {"properties": properties, "required": required}}
    return item.with_tools(strict if each is tool else each for each in item.conversation.tools)


def _as_rows(name: str, items: Iterable[Labelled]) -> list[Row]:
    """Each id is a hash of its row, so it survives changes to other rows. Sorting by it shuffles them."""
    return sorted(
        (item.to_row(f"{name}-{_identity(item)[:10]}") for item in items), key=lambda row: row["id"]
    )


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
