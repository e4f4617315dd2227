"""People's commands from SLURP and SNIPS in groups on one catalogue, with requests that it cannot serve."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from needle.agent.chat.conversation import Message
from needle.agent.choosing.declines import Decline
from needle.training.default_adapter.catalogue_rows import command_groups
from needle.training.default_adapter.public.labelled import DEVELOPMENT, TRAINING, Labelled, gist, tool_gist
from needle.training.default_adapter.public.sources import FILES, Sources
from needle.training.tuning.judge_fitting import LabelledRequest

_GROUP = 10


def command_requests(sources: Sources) -> Iterator[list[LabelledRequest]]:
    """The writer takes the first groups, the judge the next, and then the scorer."""
    held = {gist(item.query) for name in FILES for item in sources.part(name, DEVELOPMENT)}
    found = {gist(item.query): item for name in ("slurp", "snips") for item in sources.part(name, TRAINING)}
    # Both sources have a tool that plays music, with different parameters.
    usable = [
        item
        for key, item in found.items()
        if key not in held
        and not (
            "service" in json.dumps(item.conversation.tools) and item.called_tool["name"] == "play_music"
        )
    ]
    rng, unrelated = Random("declined commands"), sources.part("clinc", TRAINING)
    for group in command_groups(usable, sources.spare_tools(TRAINING), _GROUP, Random("commands")):
        served = frozenset().union(*(item.alike | {item.called_tool["name"]} for item in group))
        others = [item for item in usable if item.called_tool["name"] not in served]
        requests = [
            LabelledRequest(i.conversation.before(1), i.conversation.messages[1].calls) for i in group
        ]
        for query in filter(None, (_unserved(group, pool, rng) for pool in (others, unrelated))):
            asked = replace(group[0].conversation, messages=(Message("user", query),))
            requests.append(LabelledRequest(asked, (), Decline("no_tool")))
        yield requests


def _unserved(group: Sequence[Labelled], pool: Sequence[Labelled], rng: Random) -> str | None:
    """A request that shares no topic with the group's tools."""
    topics = frozenset().union(*map(tool_gist, group[0].conversation.tools))
    return next((i.query for i in rng.sample(pool, len(pool)) if topics.isdisjoint(gist(i.query))), None)
