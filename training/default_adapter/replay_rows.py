"""The rows on which the KL penalty holds the writer near the stock model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from random import Random

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.training.default_adapter import long_rows
from needle.training.default_adapter.public.labelled import distinct_tools
from needle.training.default_adapter.public.sources import Sources
from needle.training.default_adapter.writer_rows import people_commands
from needle.training.synthesis.rows import Row, as_row

SEAL_REQUESTS, CHOICE_GROUPS = 72, 40
_GROUP, _TOOLS_TO_CHOOSE_FROM = 4, 8
_NO_PARAMETERS = {"type": "object", "properties": {}, "required": []}


def replay_rows(sources: Sources) -> list[Row]:
    first = long_rows.TAKEN["seal_tools"]
    requests = long_rows.long_requests(sources, "seal_tools")[first : first + SEAL_REQUESTS]
    groups = [
        *long_rows.on_shared_catalogues(item.conversation for item in requests),
        *islice(_choices(sources), CHOICE_GROUPS),
    ]
    return [
        as_row(f"replay-{number}-{place}", "replay", row)
        for number, group in enumerate(groups)
        for place, row in enumerate(group)
    ]


def _choices(sources: Sources) -> Iterator[list[Conversation]]:
    """People's commands among similar tools, between which the stock model chooses well.

    The tools have no parameters, because the stock model also fills in arguments that nobody gave.
    """
    commands, rng = people_commands(sources), Random("choices")
    tools = {
        tool["name"]: tool | {"parameters": _NO_PARAMETERS}
        for tool in distinct_tools(item.with_tools([item.called_tool]).conversation for item in commands)
    }
    by_tool = {name: [item for item in commands if item.called_tool["name"] == name] for name in tools}
    while tools:
        group = [rng.choice(by_tool[rng.choice(list(tools))]) for _ in range(_GROUP)]
        called = [item.called_tool["name"] for item in group]
        similar = sorted(tools.keys() & frozenset().union(*(item.alike for item in group)))
        names = list(dict.fromkeys([*called, *rng.sample(similar, len(similar))]))[:_TOOLS_TO_CHOOSE_FROM]
        shared = tuple(tools[name] for name in rng.sample(names, len(names)))
        yield [
            replace(
                item.conversation,
                tools=shared,
                messages=(Message("user", item.query), Message("assistant", calls=(Call(name, {}),))),
            )
            for item, name in zip(group, called, strict=True)
        ]
