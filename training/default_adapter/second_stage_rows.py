"""The rows of the writer's second stage, which correct three faults of the first.

After the first stage, the writer misreads results, so these episodes say what a result shows before they act
on it. It is weak at long requests, so those are added. It also favours the first of several similar tools, so
some catalogues have requests for all of their tools.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from random import Random

from needle.training.data import Example
from needle.training.default_adapter import judge_rows, writer_rows
from needle.training.default_adapter.long_rows import long_groups
from needle.training.default_adapter.public.sources import Sources
from needle.training.default_adapter.worlds.demonstrations import correction, demonstration
from needle.training.default_adapter.worlds.tasks import several_call_world
from needle.training.synthesis.rows import Row, as_row

WORLDS, SINGLE_CALL_WORLDS, COMMAND_GROUPS, CORPUS_GROUPS = 68, 4, 20, 32
_FIRST_TURNS = ("single", "parallel", "chain")


def second_stage_rows(sources: Sources) -> list[Row]:
    """Neither the first stage nor the judge has seen them."""
    first_single = writer_rows.SINGLE_CALL_WORLDS + judge_rows.SINGLE_CALL_WORLDS
    first_command = writer_rows.COMMAND_GROUPS + judge_rows.COMMAND_GROUPS
    commands = islice(writer_rows.people_groups(sources), first_command, first_command + COMMAND_GROUPS)
    judged = judge_rows.judged_catalogues()
    unused = (_first_turns(rows) for rows in writer_rows.corpus_split()[1] if rows not in judged)
    full = [group for group in unused if len(group) == writer_rows.GROUP]
    return writer_rows.numbered(
        [
            *map(_world_group, range(WORLDS)),
            *long_groups(sources),
            *map(writer_rows.single_call_group, range(first_single, first_single + SINGLE_CALL_WORLDS)),
            *map(writer_rows.command_group, commands),
            *sorted(full, key=lambda group: -len(group[0]["tools"]))[:CORPUS_GROUPS],
        ]
    )


def _world_group(number: int) -> list[Row]:
    """A world's reference episodes, one of which has a mistake to correct."""
    tasks = several_call_world(number)
    rows = [demonstration(task, gives_reasons=True) for task in tasks]
    at = Random(number).randrange(len(tasks))
    rows[at] = correction(tasks[at], gives_reasons=True) or rows[at]
    return rows


def _first_turns(rows: Sequence[Example]) -> list[Row]:
    """One catalogue's requests, taken in turn from each tool and each kind of request."""
    kinds: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in Random(rows[0].where).sample(rows, len(rows)):
        opening = row.conversation.before(2)
        if row.category in _FIRST_TURNS and (calls := opening.messages[-1].calls):
            kinds[row.category, calls[0].name].append(as_row(row.id, row.category, opening))
    return list(filter(None, chain(*zip_longest(*kinds.values()))))[: writer_rows.GROUP]
