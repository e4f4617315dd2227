"""The rows that the writer learns, which hold only calls and answers, and the rows of its KL penalty."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from random import Random

from needle.agent.chat.conversation import Conversation, Message
from needle.training.data import Example, read_examples
from needle.training.default_adapter.catalogue_rows import command_groups, corpus_catalogues
from needle.training.default_adapter.public.labelled import DEVELOPMENT, TRAINING, Labelled, gist
from needle.training.default_adapter.public.sources import FILES, Sources
from needle.training.default_adapter.worlds.demonstrations import correction, demonstration
from needle.training.default_adapter.worlds.tasks import generate, single_call_world
from needle.training.synthesis.rows import Row, as_row

GROUP = 8  # rows on one catalogue, which make one step
WORLDS, SINGLE_CALL_WORLDS, COMMAND_GROUPS, CORPUS_GROUPS, REPLAY_GROUPS = 132, 20, 40, 48, 64
REPLAY_FILE = "seal_tools.jsonl"
TASKS_IN_A_WORLD = 6
# Training time grows with the tokens. Both limits are in characters of JSON.
_LONGEST_CATALOGUE, _LONGEST_REPLAYED_TOOL = 2000, 400
# The most rows of each category in a group from the corpus. Single calls fill the rest.
_CORPUS_SHARES = {"parallel": 3, "chain": 2, "follow_up": 1, "recovery": 1}
_SMALL_TALK = (
    ("hello", "Hello! What can I do for you?"),
    ("Hi there!", "Hi! How can I help?"),
    ("good morning", "Good morning! What do you need?"),
    ("Thanks, that's all for now.", "You're welcome."),
    ("thank you so much", "You're welcome!"),
    ("How are you doing today?", "I'm doing well, thank you. What can I help with?"),
    ("bye", "Goodbye!"),
    ("Who am I talking to?", "I'm an assistant that can call tools for you."),
    ("ok cool", "Let me know if you need anything else."),
    ("Good night.", "Good night!"),
    ("are you there?", "Yes, I'm here. What do you need?"),
    ("Nice to meet you.", "Nice to meet you too."),
)


def writer_rows(sources: Sources) -> list[Row]:
    groups = [
        *_world_groups(),
        *([_first_turn(demonstration(t)) for t in single_call_world(n)] for n in range(SINGLE_CALL_WORLDS)),
        *(
            [as_row("command", "single", item.conversation) for item in group]
            for group in islice(people_groups(sources), COMMAND_GROUPS)
        ),
        *(_corpus_group(rows) for rows in corpus_split()[0]),
    ]
    rng = Random("small talk")
    for group, (said, reply) in zip(rng.sample(groups[WORLDS:], len(_SMALL_TALK)), _SMALL_TALK, strict=True):
        messages = Conversation(messages=(Message("user", said), Message("assistant", reply))).to_row()
        system = [message for message in group[-1]["messages"] if message["role"] == "system"]
        group[-1] = group[-1] | {"category": "small_talk", "messages": system + messages["messages"]}
    return [row | {"id": f"{n}-{place}"} for n, group in enumerate(groups) for place, row in enumerate(group)]


def people_groups(sources: Sources) -> Iterator[list[Labelled]]:
    """The training commands of SLURP and SNIPS. The writer takes the first groups, and the judge the next."""
    held = {gist(item.query) for name in FILES for item in sources.part(name, DEVELOPMENT)}
    commands = {
        gist(item.query): item for name in ("slurp", "snips") for item in sources.part(name, TRAINING)
    }
    # Both sources have a tool of this name, with different parameters.
    usable = [
        item
        for key, item in commands.items()
        if key not in held and not ("service" in json.dumps(item.conversation.tools) and _plays_music(item))
    ]
    return command_groups(usable, sources.spare_tools(TRAINING), GROUP, Random("commands"))


def _plays_music(item: Labelled) -> bool:
    return item.conversation.messages[1].calls[0].name == "play_music"


@cache
def corpus_split() -> tuple[list[list[Example]], list[list[Example]]]:
    """The corpus's catalogues for the writer, and the others."""
    catalogues = corpus_catalogues(("train", "mixed", "contrast"))
    Random("corpus").shuffle(catalogues)
    fitting = [
        rows
        for rows in catalogues
        if len(json.dumps(rows[0].conversation.tools)) <= _LONGEST_CATALOGUE
        and sum(row.category in ("single", *_CORPUS_SHARES) for row in rows) >= GROUP
    ][:CORPUS_GROUPS]
    return fitting, [rows for rows in catalogues if rows not in fitting]


def _corpus_group(rows: Sequence[Example]) -> list[Row]:
    rows = Random(rows[0].where).sample(rows, len(rows))
    chosen = [
        row
        for category, most in (_CORPUS_SHARES | {"single": GROUP}).items()
        for row in [row for row in rows if row.category == category][:most]
    ]
    chosen += [row for row in rows if row.category in _CORPUS_SHARES and row not in chosen]
    return [as_row(row.id, str(row.category), row.conversation) for row in chosen[:GROUP]]


def _world_groups() -> Iterator[list[Row]]:
    """Each world's reference episodes, and two of them again with a mistake to correct."""
    tasks = generate("training", WORLDS * TASKS_IN_A_WORLD)
    for start in range(0, len(tasks), TASKS_IN_A_WORLD):
        world = tasks[start : start + TASKS_IN_A_WORLD]
        corrections = filter(None, map(correction, Random(start).sample(world, len(world))))
        shortest = sorted(corrections, key=lambda row: len(json.dumps(row["messages"])))
        yield [*map(demonstration, world), *shortest[1 : 1 + GROUP - TASKS_IN_A_WORLD]]


def _first_turn(row: Row) -> Row:
    roles = [message["role"] for message in row["messages"]]
    return row | {"messages": row["messages"][: roles.index("assistant") + 1]}


def replay_rows(folder: Path) -> list[Row]:
    """Seal-Tools' requests in groups of three, one of which needs several calls at once."""
    by_calls: dict[bool, list[Conversation]] = {False: [], True: []}
    for example in read_examples(folder / REPLAY_FILE):
        row = example.conversation
        names = [call.name for call in row.messages[1].calls]
        tools = tuple(tool for tool in row.tools if tool["name"] in names)
        if 0 < len(names) <= 3 and all(len(json.dumps(tool)) <= _LONGEST_REPLAYED_TOOL for tool in tools):
            by_calls[len(names) > 1].append(replace(row, tools=tools))
    rng, rows = Random("replay"), []
    single, several = (rng.sample(each, len(each)) for each in by_calls.values())
    for number in range(min(REPLAY_GROUPS, len(several), len(single) // 2)):
        group = [several[number], *single[2 * number : 2 * number + 2]]
        shared = list({tool["name"]: tool for row in group for tool in row.tools}.values())
        rng.shuffle(shared)
        rows += [
            as_row(f"replay-{number}-{place}", "replay", replace(row, tools=tuple(shared)))
            for place, row in enumerate(group)
        ]
    return rows
