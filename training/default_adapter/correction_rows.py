"""The rows that the writer's second stage learns besides the applications. None is in its first."""

from collections.abc import Iterator
from itertools import islice

from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.declines import REASONS
from needle.training.default_adapter import judge_rows, scorer_turns, writer_rows
from needle.training.default_adapter.commands import command_requests
from needle.training.default_adapter.public.sources import Sources

_COMMAND_GROUPS = 30
# The first stage declines too readily on small catalogues, so these have few declines.
_CORPUS_SHARES = {"single": 7, "parallel": 3, "chain": 2, "follow_up": 1}


def correction_rows(sources: Sources) -> Iterator[tuple[str, Conversation]]:
    """Each with its source."""
    taken = writer_rows.COMMAND_GROUPS + judge_rows.COMMAND_GROUPS + scorer_turns.COMMAND_GROUPS
    yield from writer_rows.command_rows(islice(command_requests(sources), taken, taken + _COMMAND_GROUPS))
    yield from writer_rows.corpus_rows(writer_rows.terse_catalogues()["writer"])
    yield from writer_rows.corpus_rows(scorer_turns.contrast_split()[1])
    for number, rows in enumerate(scorer_turns.corpus_split()[1]):
        declines = {REASONS[(number + each) % len(REASONS)]: 1 for each in range(2)}
        yield from writer_rows.corpus_rows([writer_rows.sampled(rows, _CORPUS_SHARES | declines)])
