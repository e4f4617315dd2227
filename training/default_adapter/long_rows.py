"""The writer's long requests and conversations, which other people wrote.

A writer that learns only short commands comes to leave out optional arguments that a request does give, and
to stop before the last of several calls.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random

from needle.agent.chat.conversation import Conversation, Message
from needle.training.data.arrow_nulls import Schema
from needle.training.default_adapter.public.labelled import TRAINING, Labelled, distinct_tools, gist
from needle.training.default_adapter.public.sources import Sources
from needle.training.synthesis.rows import Row, as_row

# The writer takes this many from each source, and the judge some of the rest.
TAKEN = {"seal_tools": 112, "acebench": 56, "apibank": 16, "toolalpaca": 16}
_GROUP = 4  # requests on one catalogue, where each one's tools are the others' distractors
# Training time grows with the tokens. The limits are in characters of JSON.
_LONGEST_CATALOGUE = 3400
_LONGEST_TOOLS = {"seal_tools": 1300, "acebench": 1600}  # of one request


def long_requests(sources: Sources, name: str) -> list[Labelled]:
    """A source's training requests in a fixed order, without any that resembles a development request."""
    items = [
        item
        for item in sources.part(name, TRAINING)
        if gist(item.query) not in sources.development_gists
        and len(json.dumps(item.conversation.tools)) <= _LONGEST_TOOLS.get(name, _LONGEST_CATALOGUE)
    ]
    return Random(name).sample(items, len(items))


def long_groups(sources: Sources) -> Iterator[list[Row]]:
    for name, count in TAKEN.items():
        rows = [item.conversation for item in long_requests(sources, name)[:count]]
        # The other sources' own distractors are similar tools, which are worth their tokens.
        groups = on_shared_catalogues(rows) if name in ("seal_tools", "acebench") else ([row] for row in rows)
        yield from ([as_row(name, name, _in_schema_order(row)) for row in group] for group in groups)


def on_shared_catalogues(rows: Iterable[Conversation]) -> Iterator[list[Conversation]]:
    by_system: defaultdict[str | None, list[list[Conversation]]] = defaultdict(list)
    for row in rows:
        groups = by_system[row.system]
        if (group := next((group for group in groups if _fits(row, group)), None)) is None:
            groups.append(group := [])
        group.append(row)
    for group in (group for groups in by_system.values() for group in groups):
        tools = distinct_tools(group)
        shared = tuple(Random(group[0].messages[0].content).sample(tools, len(tools)))
        yield [replace(row, tools=shared) for row in group]


def _fits(row: Conversation, group: Sequence[Conversation]) -> bool:
    tools = distinct_tools(group)
    return (
        len(group) < _GROUP
        and len(json.dumps([*tools, *row.tools])) <= _LONGEST_CATALOGUE
        and {tool["name"] for tool in tools}.isdisjoint(tool["name"] for tool in row.tools)
    )


def _in_schema_order(row: Conversation) -> Conversation:
    """The writer's other rows go through the parameters in order, so that it considers each one in turn."""
    tools: dict[str, Schema] = {tool["name"]: tool for tool in row.tools}

    def ordered(message: Message) -> Message:
        calls = []
        for call in message.calls:
            keys = [key for key in tools[call.name]["parameters"]["properties"] if key in call.arguments]
            calls.append(replace(call, arguments=dict.fromkeys(keys) | call.arguments))
        return replace(message, calls=tuple(calls))

    return replace(row, messages=tuple(map(ordered, row.messages)))
