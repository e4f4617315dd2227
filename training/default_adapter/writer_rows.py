"""The rows that the writer learns, which hold only calls and answers."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from random import Random

from needle.agent.chat.conversation import Conversation, Message
from needle.training.data import Example
from needle.training.default_adapter.catalogue_rows import command_groups, corpus_catalogues
from needle.training.default_adapter.long_rows import long_groups
from needle.training.default_adapter.public.labelled import TRAINING, Labelled, gist
from needle.training.default_adapter.public.sources import Sources
from needle.training.default_adapter.worlds.demonstrations import correction, demonstration
from needle.training.default_adapter.worlds.tasks import generate, several_call_world, single_call_world
from needle.training.synthesis.rows import Row, as_row

GROUP = 8  # rows on one catalogue, which make one step
WORLDS, SEVERAL_CALL_WORLDS, SINGLE_CALL_WORLDS, COMMAND_GROUPS, CORPUS_GROUPS = 48, 68, 20, 48, 48
TASKS_IN_A_WORLD = 6
_LONGEST_CATALOGUE = 2000  # characters of JSON; training time grows with the tokens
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
        *([_first_turn(demonstration(t)) for t in single_call_world(n)] for n in range(SINGLE_CALL_WORLDS)),
        *(
            [as_row("command", "single", item.conversation) for item in group]
            for group in islice(people_groups(sources), COMMAND_GROUPS)
        ),
        *(_corpus_group(rows) for rows in corpus_split()[0]),
    ]
    rng = Random("small talk")
    for group, (said, reply) in zip(rng.sample(groups, len(_SMALL_TALK)), _SMALL_TALK, strict=True):
        messages = Conversation(messages=(Message("user", said), Message("assistant", reply))).to_row()
        system = [message for message in group[-1]["messages"] if message["role"] == "system"]
        group[-1] = group[-1] | {"category": "small_talk", "messages": system + messages["messages"]}
    groups += [*_world_groups(), *map(_several_call_group, range(SEVERAL_CALL_WORLDS)), *long_groups(sources)]
    return [row | {"id": f"{n}-{place}"} for n, group in enumerate(groups) for place, row in enumerate(group)]


def people_groups(sources: Sources) -> Iterator[list[Labelled]]:
    """The writer takes the first groups, and the judge the next."""
    return command_groups(people_commands(sources), sources.spare_tools(TRAINING), GROUP, Random("commands"))


def people_commands(sources: Sources) -> list[Labelled]:
    """The training commands of SLURP and SNIPS."""
    held = sources.development_gists
    commands = {
        gist(item.query): item for name in ("slurp", "snips") for item in sources.part(name, TRAINING)
    }
    # Both sources have a tool of this name, with different parameters.
    return [
        item
        for key, item in commands.items()
        if key not in held and not ("service" in json.dumps(item.conversation.tools) and _plays_music(item))
    ]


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
        corrections = filter(
            None, (correction(task, True) for task in Random(start).sample(world, len(world)))
        )
        shortest = sorted(corrections, key=lambda row: len(json.dumps(row["messages"])))
        yield [*(demonstration(task, True) for task in world), *shortest[1 : 1 + GROUP - TASKS_IN_A_WORLD]]


def _several_call_group(number: int) -> list[Row]:
    """A world's reference episodes, one of which has a mistake to correct."""
    tasks = several_call_world(number)
    rows = [demonstration(task, True) for task in tasks]
    at = Random(number).randrange(len(tasks))
    rows[at] = correction(tasks[at], True) or rows[at]
    return rows


def _first_turn(row: Row) -> Row:
    roles = [message["role"] for message in row["messages"]]
    return row | {"messages": row["messages"][: roles.index("assistant") + 1]}
