"""The requests that the judge is fitted to. The writer has been trained on none of them."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random

from needle.agent.chat.conversation import Message
from needle.agent.choosing.declines import REASONS, Decline
from needle.agent.schema.validation import argument_errors
from needle.training.data import Example, read_examples
from needle.training.default_adapter import writer_rows
from needle.training.default_adapter.public.declines import Context, Pair, negated
from needle.training.default_adapter.public.labelled import TRAINING, Labelled, gist, tool_gist
from needle.training.default_adapter.public.sources import Sources
from needle.training.default_adapter.public.values import missing_value, out_of_range
from needle.training.default_adapter.verified_rows import contrast_rows, one_tool_requests
from needle.training.default_adapter.world_pairs import first_turn
from needle.training.default_adapter.worlds.tasks import generate, single_call_world
from needle.training.synthesis.source import Skip
from needle.training.tuning.judge_fitting import LabelledRequest, labelled_requests

COMMAND_GROUPS, WORLDS, SINGLE_CALL_WORLDS, CORPUS_GROUPS, SEAL_REQUESTS = 40, 14, 16, 56, 84
_LONGEST_CATALOGUE = 2400  # characters of JSON
_CORPUS_SHARES = {"single": 3, "parallel": 1, "chain": 1, "follow_up": 1, "no_tool": 2} | dict.fromkeys(
    REASONS[1:], 1
)


def judge_requests(sources: Sources, folder: Path) -> list[LabelledRequest]:
    return [
        *commands(sources, 0, COMMAND_GROUPS),
        *_worlds(),
        *_corpus(),
        *_seal_tools(folder),
        *(
            request
            for item in sources.part("tooltalk", TRAINING)
            for request in labelled_requests(read_examples([item.to_row("tooltalk")]))
        ),
    ]


def commands(sources: Sources, skipped: int, count: int) -> Iterator[LabelledRequest]:
    """`count` groups of people's commands with their declines, after the writer's and `skipped` more."""
    first, rng = writer_rows.COMMAND_GROUPS + skipped, Random("judged commands")
    groups = list(islice(writer_rows.people_groups(sources), first, first + count))
    commands, unrelated = [item for group in groups for item in group], sources.part("clinc", TRAINING)
    for group in groups:
        served = frozenset().union(*(item.alike | {item.called_tool["name"]} for item in group))
        others = [item for item in commands if item.called_tool["name"] not in served]
        yield from _with_declines(group, [_unserved(group, pool, rng) for pool in (others, unrelated)], rng)


def _worlds() -> Iterator[LabelledRequest]:
    size, rng = writer_rows.TASKS_IN_A_WORLD, Random("judged worlds")
    tasks = generate("training", (writer_rows.WORLDS + WORLDS) * size)[writer_rows.WORLDS * size :]
    worlds = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    worlds += [single_call_world(writer_rows.SINGLE_CALL_WORLDS + n) for n in range(SINGLE_CALL_WORLDS)]
    groups = [[first_turn(task) for task in world if task["goal"]["plan"]] for world in worlds]
    everything = [item for group in groups for item in group]
    for group in groups:
        yield from _with_declines(group, [_unserved(group, everything, rng)], rng)


def _unserved(group: Sequence[Labelled], pool: Sequence[Labelled], rng: Random) -> str | None:
    """A request that shares no topic with the group's tools."""
    topics = frozenset().union(*map(tool_gist, group[0].conversation.tools))
    return next((i.query for i in rng.sample(pool, len(pool)) if topics.isdisjoint(gist(i.query))), None)


def _with_declines(
    group: list[Labelled], unserved: Sequence[str | None], rng: Random
) -> Iterator[LabelledRequest]:
    """The group on a stricter catalogue, which some of its requests break, and more requests to decline."""
    for kind in out_of_range, missing_value:
        group = _on_stricter_catalogue(group, kind, rng)
    shared = replace(group[0].conversation, messages=())
    prohibitions = []
    for item in group:
        calls = item.conversation.messages[1].calls
        if decline := _broken_rule(item):
            yield LabelledRequest(item.conversation.before(1), (), decline)
            continue
        yield LabelledRequest(item.conversation.before(1), calls)
        with suppress(Skip):
            prohibitions.append(negated(item, Context((), (), TRAINING), rng).declined.query)
    for reason, queries in ("negated", prohibitions[:2]), ("no_tool", unserved):
        for query in filter(None, queries):
            yield LabelledRequest(shared.extended(Message("user", query)), (), Decline(reason))


def _on_stricter_catalogue(group: list[Labelled], kind: Callable[..., Pair], rng: Random) -> list[Labelled]:
    """`kind` makes one request invalid, by its words or by a schema that the whole group then shares."""
    for item in rng.sample(group, len(group)):
        if not _broken_rule(item) and (kind is out_of_range or item.requirable):
            with suppress(Skip):
                declined = kind(item, Context(group, (), TRAINING), rng).declined
                if declined.query != item.query:
                    return [*group, declined]
                return [each.with_tools(declined.conversation.tools) for each in group]
    return group


def _broken_rule(item: Labelled) -> Decline | None:
    if item.decline:
        return item.decline
    tool, arguments = item.called_tool, item.conversation.messages[1].calls[0].arguments
    if any(key not in arguments for key in tool["parameters"].get("required", ())):
        return Decline("missing_value")
    return Decline("out_of_range") if argument_errors(tool, arguments) else None


def corpus_catalogues() -> list[list[Example]]:
    catalogues = (
        rows
        for rows in writer_rows.corpus_split()[1]
        if len(json.dumps(rows[0].conversation.tools)) <= _LONGEST_CATALOGUE
        and any(row.category in REASONS for row in rows)
    )
    # No other source has functions without descriptions, or texts to extract a record from.
    ordered = sorted(catalogues, key=lambda rows: not rows[0].where.startswith(("bare_", "dev_extract_")))
    return ordered[:CORPUS_GROUPS]


def _corpus() -> Iterator[LabelledRequest]:
    for rows in corpus_catalogues():
        shuffled = Random(rows[0].where).sample(rows, len(rows))
        for category, most in _CORPUS_SHARES.items():
            yield from labelled_requests([row for row in shuffled if row.category == category][:most])


def _seal_tools(folder: Path) -> Iterator[LabelledRequest]:
    """Each request with a few tools, and the most similar request that those tools cannot serve."""
    requests = list(one_tool_requests([folder / writer_rows.REPLAY_FILE]))
    replayed = {row["messages"][0]["content"] for row in writer_rows.replay_rows(folder)}
    unseen = [request for request in requests if request.query not in replayed]
    chosen = Random("seal").sample(unseen, min(SEAL_REQUESTS, len(unseen)))
    return labelled_requests(read_examples(contrast_rows(chosen, unseen)))
