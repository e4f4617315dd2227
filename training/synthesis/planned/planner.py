"""Explores the tools, and then plans, writes and saves rows in parts, so that a stopped run can go on."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from os import PathLike
from random import Random

from needle.agent.backends.protocol import Backend
from needle.agent.chat.conversation import Conversation
from needle.agent.opening import with_today
from needle.errors import DataError, NeedleError, checked_count
from needle.training.data import read_examples
from needle.training.synthesis.argument_values import parameter_schemas
from needle.training.synthesis.out_of_range import with_value_out_of_range
from needle.training.synthesis.output import growing_file
from needle.training.synthesis.planned import acting, asking, conditions, declining
from needle.training.synthesis.planned.arguments import Arguments, form_of
from needle.training.synthesis.planned.examples import OwnRequest, by_tool
from needle.training.synthesis.planned.exploration import Exploration
from needle.training.synthesis.planned.requests import RequestWriter
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.synthesis.planned.script import Script
from needle.training.synthesis.planned.steps import Steps
from needle.training.synthesis.rows import Row, Seen, Skipped, as_row, digest
from needle.training.synthesis.source import Skip, SourceData


@dataclass(frozen=True)
class Kind:
    weight: int
    plan: Callable[[Steps], None]
    rule: Callable[[Conversation, SourceData, Random], Conversation] | None = None  # edits the finished row


KINDS = {
    "direct": Kind(17, acting.direct),
    "described": Kind(24, acting.described),
    "story": Kind(4, acting.story),
    "follow_up": Kind(9, acting.follow_up),
    "several": Kind(7, acting.several),
    "all_matching": Kind(7, acting.all_matching),
    "condition": Kind(13, conditions.condition),
    "recover": Kind(3, acting.recover),
    "question": Kind(7, asking.question),
    "yes_or_no": Kind(2, asking.yes_or_no),
    "exists": Kind(2, asking.exists),
    "count": Kind(2, asking.count),
    "not_found": Kind(4, declining.not_found),
    "ambiguous": Kind(4, declining.ambiguous),
    "refused": Kind(2, declining.refused),
    "no_tool": Kind(4, declining.no_tool),
    "missing_value": Kind(3, declining.missing_value),
    "negated": Kind(2, declining.negated),
    "out_of_range": Kind(3, acting.direct, with_value_out_of_range),
}
DEFAULT_COUNT, MAX_COUNT = 560, 100_000
_VERSION = 1  # of the row ids, which are all that a resumed run knows about the earlier one
_PART = 96  # episodes whose requests are written together
_TRIES = 25  # at planning one episode, before its kind is taken to be impossible
_LEAST_YIELD = 0.1  # the share of a part's episodes that must be new rows, for another part to be worth it
_DAYS = 4  # that system prompts give, so that a date is worked out and not learned by heart


def checked_size(count: int | None, least: int = 1) -> int:
    count = checked_count("count", DEFAULT_COUNT if count is None else count, least, DataError)
    if count > MAX_COUNT:
        raise DataError(f"count can be at most {MAX_COUNT:,}, not {count:,}")
    return count


class Planner:
    def __init__(
        self,
        sandbox: Sandbox,
        server: Backend | None,
        system: str | None,
        examples: Sequence[OwnRequest],
        seed: int,
        skipped: Skipped,
    ):
        self._sandbox, self._seed, self._skipped = sandbox, seed, skipped
        self._writer = RequestWriter(server, seed, skipped)
        self._writer.examples = by_tool(examples, sandbox.schemas, self._writer)
        self.explored = Exploration(sandbox, Arguments(self._writer.invented_values(sandbox.schemas)), seed)
        if not self.explored.usable:
            name, cause = next(iter(self.explored.skipped.items()))
            raise NeedleError(f"every tool failed while it was explored; for {name}, {cause}")
        self._openings = self._varied(Conversation(sandbox.schemas, (), system))
        own = [each.text for each in examples]
        self._inputs = [server and server.identity["model"], seed, sandbox.schemas, system, own]

    def rows(
        self,
        kinds: Sequence[str],
        count: int,
        out: str | PathLike[str] | None,
        advance: Callable[[int], object],
    ) -> list[Row]:
        """Up to `count` rows, with those already in `out`. `advance` is told how many there are so far."""
        prefix, kinds = f"planned{_VERSION}-{digest([self._inputs, kinds])[:8]}-", list(kinds)
        with growing_file(out, prefix) as (rows, append):
            seen = Seen(example.conversation for example in (read_examples(rows) if rows else ()))
            part = max((int(row["id"].split("-")[2]) for row in rows), default=0)
            while len(rows) < count:
                advance(len(rows))
                part, before, size = part + 1, len(rows), min(_PART, 2 * (count - len(rows)) + 8)
                for number, (kind, conversation, says) in enumerate(self._part(kinds, size, part), 1):
                    if len(rows) < count and seen.add(conversation):
                        append(as_row(f"{prefix}{part}-{number}", kind, conversation) | {"says": says})
                if len(rows) < count and len(rows) - before < _LEAST_YIELD * size:
                    break
        advance(len(rows))
        return rows

    def _part(
        self, kinds: list[str], size: int, part: int
    ) -> Iterator[tuple[str, Conversation, list[list[str]]]]:
        rng, possible, failures = Random(f"{self._seed}:{part}"), list(kinds), Counter[str]()
        planned: list[tuple[str, Script]] = []
        while len(planned) < size and possible:
            [kind] = rng.choices(possible, [KINDS[each].weight for each in possible])
            if script := self._script(kind, rng):
                planned.append((kind, script))
            else:
                failures[kind] += 1
                if failures[kind] > sum(kind == each for each, _ in planned):
                    possible.remove(kind)
        requests = self._writer.requests([brief for _, script in planned for brief in script.briefs], part)
        for kind, script in planned:
            try:
                conversation = script.finished(requests, self._sandbox.declared)
                if rule := KINDS[kind].rule:
                    conversation = rule(conversation, SourceData([conversation], ()), rng)
                yield kind, conversation, [[]] if rule else script.says(conversation)
            except Skip as skip:
                self._skipped[kind, str(skip)] += 1

    def _script(self, kind: str, rng: Random) -> Script | None:
        for _ in range(_TRIES):
            with self._sandbox.session() as session, suppress(Skip):
                script = Script(rng.choice(self._openings), session)
                KINDS[kind].plan(Steps(self.explored, script, rng))
                return script
        return None

    def _varied(self, opening: Conversation) -> list[Conversation]:
        """A few orders of the tools, and a few days. Rows that share an opening are trained together."""
        rng, tools = Random(self._seed), opening.tools
        shuffled = [replace(opening, tools=tuple(rng.sample(tools, len(tools)))) for _ in range(_DAYS)]
        if not any("date" in form_of(tool, name) for tool in tools for name in parameter_schemas(tool)):
            return [opening, opening, *shuffled[:2]]
        days = (self.explored.arguments.present + timedelta(rng.randint(0, 90)) for _ in range(_DAYS))
        return [*[opening] * _DAYS, shuffled[0], *map(with_today, shuffled, days)]
