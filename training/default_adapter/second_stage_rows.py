"""The rows of the writer's second stage. Its episodes say what the results show before they act on them."""

import json
from itertools import islice
from random import Random

from needle.training.default_adapter import judge_rows, writer_rows
from needle.training.default_adapter.public.sources import Sources
from needle.training.default_adapter.worlds.demonstrations import correction, demonstration
from needle.training.default_adapter.worlds.tasks import several_call_world
from needle.training.synthesis.rows import Row

WORLDS, SINGLE_CALL_WORLDS, COMMAND_GROUPS, CORPUS_GROUPS = 100, 6, 12, 20
_LEAST_TOOLS = 5  # After the first stage, the writer most often misses a tool that is late in a long list.
_LONGEST_CATALOGUE = 2400  # characters of JSON


def second_stage_rows(sources: Sources) -> list[Row]:
    """Neither the first stage nor the judge has seen them. The single calls keep that skill in practice."""
    first_world = writer_rows.SINGLE_CALL_WORLDS + judge_rows.SINGLE_CALL_WORLDS
    first_command = writer_rows.COMMAND_GROUPS + judge_rows.COMMAND_GROUPS
    judged = judge_rows.judged_catalogues()
    catalogues = (
        rows
        for rows in writer_rows.corpus_split()[1]
        if rows not in judged
        and len(rows[0].conversation.tools) >= _LEAST_TOOLS
        and len(json.dumps(rows[0].conversation.tools)) <= _LONGEST_CATALOGUE
    )
    full_groups = (g for g in map(writer_rows.corpus_group, catalogues) if len(g) == writer_rows.GROUP)
    commands = islice(writer_rows.people_groups(sources), first_command, first_command + COMMAND_GROUPS)
    return writer_rows.numbered(
        [
            *map(_world_group, range(WORLDS)),
            *map(writer_rows.single_call_group, range(first_world, first_world + SINGLE_CALL_WORLDS)),
            *map(writer_rows.command_group, commands),
            *islice(full_groups, CORPUS_GROUPS),
        ]
    )


def _world_group(number: int) -> list[Row]:
    """A world's reference episodes, one of which has a mistake to correct."""
    tasks = several_call_world(number)
    rows = [demonstration(task, gives_reasons=True) for task in tasks]
    at = Random(number).randrange(len(tasks))
    rows[at] = correction(tasks[at], gives_reasons=True) or rows[at]
    return rows
