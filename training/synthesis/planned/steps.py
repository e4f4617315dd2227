"""The steps that episodes are made of: choose an action that works, name its record, and look that up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

from needle.agent.chat.conversation import Call
from needle.agent.choosing.words import terms
from needle.agent.schema.validation import argument_errors
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import parameter_schemas
from needle.training.synthesis.planned.arguments import as_argument
from needle.training.synthesis.planned.briefs import Brief, Given, How
from needle.training.synthesis.planned.exploration import Exploration
from needle.training.synthesis.planned.records import (
    Clue,
    Collection,
    Record,
    Reference,
    count_matching,
    is_named,
    is_partial,
    lone_record,
    terms_of,
    terms_of_clues,
)
from needle.training.synthesis.planned.sandbox import HIDDEN
from needle.training.synthesis.planned.script import Script
from needle.training.synthesis.planned.thinning import thinned
from needle.training.synthesis.source import Skip

_TRIES = 12
_DETOURS = 0.2  # the share of look-ups that begin in the wrong place, to teach that another may follow
_MOST_ASKED_CHARS = 60  # of a value that a question asks for


class Target(NamedTuple):
    """A record, with the field by which a parameter names it."""

    reference: Reference
    record: Record

    @property
    def collection(self) -> Collection:
        return self.reference.collection

    @property
    def id(self) -> Any:
        return self.record[self.reference.field]


@dataclass(frozen=True)
class Action:
    """A call, and how its request gives each argument. At first, that is by stating each id."""

    tool: Schema
    arguments: dict[str, Any]
    given: dict[str, Given]
    targets: dict[str, Target]  # the first is the record that it acts on
    forbidden: frozenset[str] = frozenset()

    @property
    def call(self) -> Call:
        return Call(self.tool["name"], self.arguments)

    @property
    def parameter(self) -> str:
        return next(iter(self.targets))

    @property
    def target(self) -> Target:
        return self.targets[self.parameter]

    def on(self, record: Record) -> "Action":
        target = self.target._replace(record=record)
        arguments = self.arguments | {self.parameter: as_argument(self.tool, self.parameter, target.id)}
        changed = replace(self, arguments=arguments, targets=self.targets | {self.parameter: target})
        return changed.giving(Given(self.parameter, How.STATED, (target.id,)))

    def giving(self, given: Given) -> "Action":
        return replace(self, given=self.given | {given.parameter: given})

    def described_by(
        self, clues: Sequence[Clue], records: Sequence[Record], parameter: str = "", how: How = How.DESCRIBED
    ) -> "Action":
        """`records` are all that the clues fit."""
        collection = self.targets[parameter := parameter or self.parameter].collection
        described = self.giving(Given(parameter, how, tuple(clue.words for clue in clues)))
        return replace(described, forbidden=self.forbidden | collection.terms_of_others(records))

    def as_before(self) -> "Action":
        return self.giving(Given(self.parameter, How.AS_BEFORE))

    def terms(self) -> frozenset[str]:
        """Of its tool and its other values. A clue has none of these, or it could be read as one."""
        values = (value for key, value in self.arguments.items() if key not in self.targets)
        return terms(" ".join([self.tool["name"], *map(str, values)]))


class Steps:
    def __init__(self, explored: Exploration, script: Script, rng: Random):
        self.explored, self.script, self.rng = explored, script, rng
        self.changes = [tool for tool in explored.usable if tool["name"] not in explored.reads]
        self._acted_on: list[Record] = []  # no list leaves these out

    def pick(self, options: Sequence[Any]) -> Any:
        if not options:
            raise Skip("these tools do not allow it")
        return self.rng.choice(options)

    def changes_to(self, collection: Collection | None = None) -> list[Schema]:
        """The tools that change a record of the collection, or of any."""
        return [
            tool
            for tool in self.changes
            for name, first in list(self.explored.references_of(tool).items())[:1]
            if name in tool["parameters"].get("required", ()) and collection in (None, first.collection)
        ]

    def action(self, tools: Sequence[Schema], record: Record | None = None, works: bool = True) -> Action:
        """A call to one of `tools` that succeeds after the calls so far, or else one that fails."""
        tool = self.pick([tool for tool in tools for _ in range(_share(tool))])
        for _ in range(_TRIES):
            try:
                action = self._drawn(tool) if record is None else self._drawn(tool).on(record)
            except Skip:
                continue
            if not argument_errors(tool, action.arguments) and self.works(action) == works:
                self._acted_on += [target.record for target in action.targets.values()]
                return action
        raise Skip("no call to the tool went as planned")

    def works(self, action: Action) -> bool:
        """Where the tool may not run, it is taken to work, unless the record has these values already."""
        outcome = self.explored.sandbox.trial(*self.script.calls, action.call)
        return not (outcome and outcome.has_failed) and not _changes_nothing(action)

    def brief(self, action: Action, is_command: bool = False) -> Brief:
        schemas, is_read = parameter_schemas(action.tool), action.tool["name"] in self.explored.reads
        members = " ".join(str(member) for each in schemas.values() for member in each.get("enum", ()))
        own = terms(f"{action.tool['name']} {action.tool['description']} {' '.join(schemas)}")
        is_about_a_record = action.targets and not is_read  # a look-up could be right first, but not instead
        rivals = tuple(self.changes if is_about_a_record else self.explored.usable)
        forbidden = (action.forbidden | terms(members)) - own
        return Brief(action.tool, tuple(action.given.values()), rivals, forbidden, is_read, is_command)

    def clues(self, target: Target, avoided: frozenset[str], counts: range = range(1, 2)) -> list[Clue]:
        """Clues to the record that fit as many records as `counts` allows."""
        whole = terms(str(target.id))  # a part of an id describes the record only if the id is a name
        avoided |= frozenset() if " " in str(target.id) else whole
        for _ in range(_TRIES):
            clues = target.collection.clues_for(target.record, avoided, self.rng)
            is_id = whole <= terms_of_clues(clues)
            if clues and not (whole and is_id) and len(target.collection.matching(clues)) in counts:
                return clues
        raise Skip("no words describe the record")

    def described(self, action: Action, parameter: str | None = None) -> Action:
        """Looks the record up, for a request that describes it."""
        target = action.targets[parameter := parameter or action.parameter]
        clues = self.clues(target, action.terms())
        self.look_up(target.collection, clues, [target.record])
        return action.described_by(clues, [target.record], parameter)

    def look_up(self, collection: Collection, clues: Sequence[Clue], records: Sequence[Record]) -> str:
        """The result that shows the records. With no records, every look-up is made in vain.

        A search that cannot find them is sometimes made first, but is not learned.
        """
        wanted = terms_of_clues(clues)

        def shows_them(result: str, is_filtered: bool) -> bool:
            shown = [collection.shown_in(result, record) for record in records]
            has_clues = all(each and (is_filtered or wanted <= terms_of(each)) for each in shown)
            return bool(records) and has_clues

        for listing in collection.listings()[:1]:
            if shows_them(result := self.script.results.get(listing.name, ""), False):
                return result
        results = self._results(collection.look_ups(clues))
        showing = [at for at, (call, text) in enumerate(results) if shows_them(text, bool(call.arguments))]
        if not (showing if records else results):
            raise Skip("no look-up shows the record")
        if records:
            self._maybe_a_detour(collection, clues, [call for call, _ in results[: showing[0]]])
        cut = self._thinning(collection, records, clues)
        for call, _ in [results[showing[0]]] if records else results:
            if count_matching(result := self.script.call(call, cut=cut), clues) > len(records):
                raise Skip("the words fit other records too")
            if len(records) != 1 and is_partial(result):
                raise Skip("the result shows only some of the records")
        if records and not shows_them(result, bool(call.arguments)):
            raise Skip("an earlier call has changed the record")
        return result

    def target(self) -> tuple[str, Target]:
        """A record, with the name of a parameter that takes it."""
        (_, name), reference = self.pick(list(self.explored.references.items()))
        return name, Target(reference, self.pick(reference.collection.records))

    def facts(self, target: Target, clues: Sequence[Clue] = ()) -> Record:
        """Reads the record, which the clues describe if there are any. Returns what may be asked about it."""
        collection, readers, shown = target.collection, target.collection.details, {}
        if clues or not readers:
            words = clues or [Clue(target.reference.field, str(target.id))]
            shown = collection.shown_in(self.look_up(collection, words, [target.record]), target.record) or {}
        if readers and (not shown or self.rng.random() < 0.4):
            tool, key = self.rng.choice(readers)
            value = target.record.get(self.explored.references[tool["name"], key].field)
            whole = lone_record(self.script.call(Call(tool["name"], {key: as_argument(tool, key, value)})))
            shown = {name: each for name, each in whole.items() if name not in shown}
        return {
            name: value
            for name, value in shown.items()
            if is_named(name) and type(value) in (str, int, float, bool) and name not in dict(clues)
            if str(value) not in (str(target.id), HIDDEN)
            and str(value).lower() != "none"
            and 0 < len(str(value)) <= _MOST_ASKED_CHARS
        }

    def _results(self, calls: Iterable[Call]) -> list[tuple[Call, str]]:
        """A search may report that it found nothing as an error, which an episode does not plan for."""
        outcomes = ((call, self.explored.sandbox.trial(call)) for call in calls)
        return [(call, outcome.text) for call, outcome in outcomes if outcome and not outcome.has_failed]

    def _maybe_a_detour(self, collection: Collection, clues: Sequence[Clue], in_vain: list[Call]) -> None:
        if in_vain and self.rng.random() < 0.5:
            call, where = in_vain[0], collection
        elif (others := [c for c in self.explored.collections if c is not collection]) and (
            self.rng.random() < _DETOURS
        ):
            where = self.rng.choice(others)
            call, _ = self.pick(self._results(where.look_ups(clues))[:1])
        else:
            return
        self.script.call(call, is_mistake=True, cut=self._thinning(where, (), clues))

    def _thinning(
        self, collection: Collection, records: Sequence[Record], clues: Sequence[Clue]
    ) -> Callable[[str], str]:
        needed = [*records, *self._acted_on]
        return partial(thinned, collection=collection, needed=needed, clues=clues, rng=self.rng)

    def _drawn(self, tool: Schema) -> Action:
        references, arguments = self.explored.references_of(tool), self.explored.arguments
        action = Action(tool, {}, {}, {})
        for name in arguments.names(tool, list(references), self.rng):
            if reference := references.get(name):
                target = action.targets[name] = Target(
                    reference, self.rng.choice(reference.collection.records)
                )
                drawn = as_argument(tool, name, target.id), Given(name, How.STATED, (target.id,))
            else:
                drawn = arguments.draw(tool, name, self.script.opening.system, self.rng)
            action.arguments[name], action.given[name] = drawn
        return action


def _share(tool: Schema) -> int:
    """Each member of an enum has its own words to be learned."""
    members = sum(len(schema.get("enum", ())) for schema in parameter_schemas(tool).values())
    return 3 + min(members // 2, 3)


def _changes_nothing(action: Action) -> bool:
    values = {key: value for key, value in action.arguments.items() if key not in action.targets}
    return bool(values and action.targets) and all(
        action.target.record.get(k) == v for k, v in values.items()
    )
