"""Groups of requests that share a catalogue, from the corpus and from people's commands.

A catalogue costs far more tokens than a request, and both training and decoding compute it once per group.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from random import Random

from needle.training.data import Example, read_examples
from needle.training.data.arrow_nulls import Schema
from needle.training.default_adapter.public.labelled import Labelled, unrelated_tools
from needle.training.synthesis.argument_values import name_words

# The documentation and the tests use tools with these words in their names, so no such row is trained on.
_DEMONSTRATED_NAMES = """weather add multiply flaky fan_speed record_payment recording parking skip_ad
send_message search_logs list_rooms reserve_room rain roof get_balance open_document"""
_DEMONSTRATED = [set(name.split("_")) for name in _DEMONSTRATED_NAMES.split()]
# No command gives any of these, so they teach the model to leave an optional argument out.
_UNUSED_PARAMETERS: dict[str, Schema] = {
    "profile": {"type": "string", "description": "The profile to use."},
    "account": {"type": "string", "description": "Account name"},
    "device_name": {"type": "string", "description": "The device, when there are several."},
    "zone": {"type": "string", "description": "A part of the building."},
    "tag": {"type": "string", "description": "A short tag for later."},
    "delay_seconds": {"type": "integer", "description": "How long to wait first."},
    "repeat": {"type": "integer", "description": "Number of repeats"},
    "quiet": {"type": "boolean", "description": "Give no confirmation."},
    "language": {"type": "string", "description": "Language code"},
    "priority": {"type": "string", "enum": ["low", "medium", "high"]},
}


def corpus_catalogues(parts: Iterable[str]) -> list[list[Example]]:
    """The rows of each catalogue, without the `study_*` catalogues and rows that resemble our examples."""
    rows = (row for part in parts for row in read_examples(f"corpus:{part}") if _is_usable(row))
    return [list(group) for _, group in groupby(rows, lambda row: row.where.split(":")[0])]


def _is_usable(row: Example) -> bool:
    called = [name_words(call.name) for message in row.conversation.messages for call in message.calls]
    return not row.where.startswith("study_") and not any(
        words == set(name) or (words != {"add"} and words <= set(name))
        for name in called
        for words in _DEMONSTRATED
    )


def command_groups(
    commands: Sequence[Labelled], spare: Sequence[Schema], size: int, rng: Random
) -> Iterator[list[Labelled]]:
    """Groups of `size` commands for two to four tools. No command is used twice."""
    left: defaultdict[str, list[Labelled]] = defaultdict(list)
    for command in rng.sample(commands, len(commands)):
        left[command.called_tool["name"]].append(command)
    while True:
        names: list[str] = []
        wanted = rng.randint(2, 4)
        for name in rng.sample(list(left), len(left)):
            if left[name] and len(names) < wanted and left[name][0].alike.isdisjoint(names):
                names.append(name)
        if sum(len(left[name]) for name in names) < size or len(names) < 2:
            if sum(len(each) >= size for each in left.values()) < 4:
                return
            continue
        group: list[Labelled] = []
        while len(group) < size:
            group.append(left[rng.choice([name for name in names if left[name]])].pop())
        yield _on_one_catalogue(group, spare, rng)


def _on_one_catalogue(group: list[Labelled], spare: Sequence[Schema], rng: Random) -> list[Labelled]:
    own = {item.called_tool["name"]: item.called_tool for item in group}
    tools = [_restyled(tool, rng) for tool in own.values()]
    if len(tools) < 4:
        tools += unrelated_tools(group[0].with_tools(tools), spare, rng.choice((0, 1)), rng)
    shared = tuple(rng.sample(tools, len(tools)))
    return [replace(item, conversation=replace(item.conversation, tools=shared)) for item in group]


def _restyled(tool: Schema, rng: Random) -> Schema:
    """With more optional parameters, so that the same few tools do not always look the same."""
    added = rng.sample(sorted(_UNUSED_PARAMETERS.items()), rng.choice((0, 1, 1, 2)))
    properties = list(tool["parameters"]["properties"].items())
    for parameter in added:
        properties.insert(rng.randint(0, len(properties)), parameter)
    return tool | {"parameters": tool["parameters"] | {"properties": dict(properties)}}
