"""Runs the tools to learn their records, which of them only read, and which field feeds which parameter."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import Any

from needle.agent.chat.conversation import Call, Conversation
from needle.agent.choosing.results import read_result
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import terms
from needle.agent.execution import Outcome
from needle.agent.results import excerpt
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import name_words, parameter_schemas
from needle.training.synthesis.planned.arguments import Arguments, Parameter, form_of
from needle.training.synthesis.planned.records import (
    Collection,
    Reference,
    collections_in,
    is_named,
    lone_record,
    noun_for,
)
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.synthesis.source import Skip

_SEARCH_SEEDS = ("", "a", "e", "o", "1")  # most records match one of these
_MOST_MEMBERS = 8  # of an enum, that a listing is tried with
_BEST_GUESSES, _OTHER_GUESSES, _MORE_CALLS = 16, 40, 6
_MOST_HINTED = 24  # words of an error and a description, that are tried as values
_NONSENSE = "qzx 9071", 907_153
_CREATING = {"add", "create", "new", "register", "insert", "invite", "make", "submit", "join", "book"}
_SURE = 2  # the affinity at which names alone link a parameter to a field


class Exploration:
    def __init__(self, sandbox: Sandbox, arguments: Arguments, seed: int):
        self.sandbox, self.arguments, self._rng = sandbox, arguments, Random(seed)
        self.references: dict[Parameter, Reference] = {}  # the parameters that name a record
        self.failures: dict[str, str] = {}  # why some tools have no episodes
        self._situation = Situation(Conversation(sandbox.schemas), sandbox.declared)
        self._results: dict[str, list[str]] = defaultdict(list)  # of each tool's successful calls
        self._errors: dict[str, str] = {}
        self._changing: set[str] = set()  # the tools that were seen to change an instance
        self.reads = [name for name in self._situation.tools if self._situation.only_reads(name)]
        listed = {tool["name"]: self._survey(tool) for tool in sandbox.schemas}
        if sandbox.has_instances:  # a first pass shows which tools change one
            self._link_all(listed, [*self.reads, *(name for name in listed if name not in self._changing)])
            self.reads = [name for name in listed if self._only_reads(name)]
        self._link_all(listed, self.reads)
        for collection in self.collections:
            self._describe(collection)

    @property
    def collections(self) -> list[Collection]:
        return list(self.arguments.collections)

    @property
    def usable(self) -> list[Schema]:
        return [t for t in self.sandbox.schemas if t["name"] not in self.failures.keys() | self.sandbox.hung]

    def references_of(self, tool: Schema) -> dict[str, Reference]:
        return {name: each for (owner, name), each in self.references.items() if owner == tool["name"]}

    def findings(self) -> dict[str, Any]:
        """What a report says of the exploration."""
        hung = dict.fromkeys(sorted(self.sandbox.hung), "it timed out")
        return {
            "executed": self.sandbox.runnable,
            "not_executed": [name for name in self._situation.tools if name not in self.sandbox.runnable],
            "skipped": self.failures | hung,
            "reads": self.reads,
            "records": {each.sources[0]["name"]: len(each.records) for each in self.collections},
            "links": {
                f"{tool}.{name}": f"{collection.sources[0]['name']}.{field}"
                for (tool, name), (collection, field) in self.references.items()
            },
        }

    def _survey(self, tool: Schema) -> list[str]:
        """The results of the calls that might list records."""
        calls = self._listing_calls(tool) if tool["name"] in self.sandbox.runnable else ()
        return [outcome.text for call in calls if (outcome := self._succeeding(call))]

    def _listing_calls(self, tool: Schema) -> Iterator[Call]:
        required = tool["parameters"].get("required", [])
        if not required:
            yield Call(tool["name"], {})
        for name, schema in parameter_schemas(tool).items():
            if set(required) <= {name}:
                is_text = required and schema.get("type") == "string" and form_of(tool, name) == "free"
                values = schema.get("enum", _SEARCH_SEEDS if is_text else ())[:_MOST_MEMBERS]
                yield from (Call(tool["name"], {name: value}) for value in values if value is not None)

    def _succeeding(self, call: Call) -> Outcome | None:
        with self.sandbox.session() as session:
            before, outcome = session.state(), session.execute(call)
            if outcome is None or outcome.has_failed:
                self._errors.setdefault(call.name, outcome.text if outcome else "")
                return None
            if session.state() != before:
                self._changing.add(call.name)
        self._results[call.name].append(outcome.text)
        return outcome

    def _only_reads(self, name: str) -> bool:
        """The estimate from its name stands if no attribute ever changes, or if every call changes one."""
        if name in self.sandbox.declared or not self._changing or self._changing >= self._results.keys():
            return name in self.reads
        # A tool that only sends a message changes no attribute either, but it returns no records.
        tables = (table for text in self._results.get(name, ()) for table in read_result(text).tables)
        shows_records = any(len(table.records) > 1 or len(table.records[0]) > 3 for table in tables)
        return name not in self._changing and (shows_records or name in self.reads)

    def _link_all(self, listed: dict[str, list[str]], reads: list[str]) -> None:
        tools = self._situation.tools
        self.arguments.collections = collections_in((tools[n], listed[n]) for n in tools if n in reads)
        self.references, self.failures, self.arguments.accepted = {}, {}, {}
        sources = [tool for each in self.collections for tool in each.sources]
        # The tools that can run come first, since what they confirm also holds for the others.
        for tool in sorted(tools.values(), key=lambda tool: tool["name"] not in self.sandbox.runnable):
            if tool not in sources:
                self._link(tool)

    def _link(self, tool: Schema) -> None:
        name, required = tool["name"], tool["parameters"].get("required", [])
        ranked = {key: self._ranked(tool, key) for key in parameter_schemas(tool)}
        is_creating = not _CREATING.isdisjoint(name_words(name))
        by_name = {
            key: found[0][1]
            for key, found in ranked.items()
            if found and found[0][0] >= _SURE and found[0][1].names_a_record
            if self._situation.looks_like_id(name, key)
            or (name not in self.sandbox.runnable and not is_creating)
        }
        confirmed: dict[str, Reference] | None = {}
        if name in self.sandbox.runnable:
            confirmed = self._confirmed(tool, {key: ranked[key] for key in required if ranked.get(key)})
            by_name = {k: each for k, each in by_name.items() if not (is_creating and k in required)}
        if confirmed is None:
            self.failures[name] = (
                f"no call succeeded: {excerpt(self._errors.get(name) or 'no value fits', 200)}"
            )
        for key, reference in (by_name | (confirmed or {})).items():
            if reference.names_a_record:
                self.references[name, key] = reference
            else:
                self.arguments.accepted[name, key] = reference.collection.column(reference.field)

    def _ranked(self, tool: Schema, key: str) -> list[tuple[float, Reference]]:
        """The fields that could feed a parameter, from the likeliest by their names."""
        schema = parameter_schemas(tool)[key]
        kind = schema.get("items", {}).get("type") if schema.get("type") == "array" else schema.get("type")
        if form_of(tool, key) != "free" or kind not in ("string", "integer", None):
            return []
        fields = (Reference(each, field) for each in self.collections for field in each.records[0])
        ranked = [
            (self._affinity(tool, key, each), each)
            for each in fields
            if (values := each.collection.column(each.field))
            if all(str(value).isdecimal() for value in values) or kind != "integer"
        ]
        # Any id would pass for an amount.
        return sorted((pair for pair in ranked if pair[0] >= (kind == "integer")), key=lambda pair: -pair[0])

    def _affinity(self, tool: Schema, key: str, reference: Reference) -> float:
        collection, field = reference
        if not reference.names_a_record:
            return 0.9 * (terms(field) == terms(key))
        subject = terms(" ".join(f"{each['name']} {each['description']}" for each in collection.sources))
        named = terms(" ".join(each["name"] for each in collection.sources))
        own, is_first = terms(key) - terms("id"), field == collection.key
        is_same_name = name_words(field) == name_words(key) or (own and terms(field) == own)
        is_id = self._situation.looks_like_id(tool["name"], key) or key == next(iter(parameter_schemas(tool)))
        return (
            4 * any(name == key and each == reference for (_, name), each in self.references.items())
            + 2 * bool(is_same_name)
            + is_first * (2 * bool(own & named) + 0.9 * bool(own & subject) + is_id)
            + 0.05 * bool(terms(tool["name"]) & named)
        )

    def _confirmed(
        self, tool: Schema, ranked: dict[str, list[tuple[float, Reference]]]
    ) -> dict[str, Reference] | None:
        """The links of a call that succeeds, and fails on nonsense in their place. None if no call does."""
        self._errors.pop(tool["name"], None)  # the best guess's says most
        best = {key: found[0][1] for key, found in ranked.items() if found[0][0] >= 0.9}
        for attempt in range(_BEST_GUESSES + _OTHER_GUESSES):
            guess = best
            if attempt >= _BEST_GUESSES:
                options = {
                    key: [None, self._rng.choice(each[: attempt - 10])[1]] for key, each in ranked.items()
                }
                guess = {
                    key: each for key in ranked if (each := self._rng.choice([best.get(key), *options[key]]))
                }
            with suppress(Skip):
                if self._succeeding(call := self._guessed_call(tool, guess)):
                    for _ in range(
                        _MORE_CALLS * self.sandbox.has_instances
                    ):  # the first may have changed nothing
                        with suppress(Skip):
                            self._succeeding(self._guessed_call(tool, guess))
                    return {key: each for key, each in guess.items() if self._refuses_nonsense(call, key)}
            if tool["name"] in self.sandbox.hung:
                return None
        return {} if self._accepts_a_hinted_value(tool, best) else None

    def _guessed_call(self, tool: Schema, guess: dict[str, Reference]) -> Call:
        return Call(
            tool["name"],
            {
                key: as_argument(tool, key, self._rng.choice(guess[key].collection.column(guess[key].field)))
                if key in guess
                else self.arguments.draw(tool, key, None, self._rng).value
                for key in self.arguments.names(tool, list(guess), self._rng)
            },
        )

    def _refuses_nonsense(self, call: Call, key: str) -> bool:
        tool = self._situation.tools[call.name]
        nonsense = as_argument(tool, key, _NONSENSE[isinstance(call.arguments[key], int)])
        outcome = self.sandbox.trial(Call(call.name, call.arguments | {key: nonsense}))
        return outcome is None or outcome.has_failed or read_result(outcome.text).is_empty

    def _accepts_a_hinted_value(self, tool: Schema, guess: dict[str, Reference]) -> bool:
        """With no listing, an error or a description may still name the values that a parameter takes."""
        name = tool["name"]
        for key in tool["parameters"].get("required", ()):
            text = f"{self._errors.get(name, '')} {parameter_schemas(tool)[key].get('description', '')}"
            known = [
                v for (_, other), values in self.arguments.accepted.items() if other == key for v in values
            ]
            words = [
                word
                for word in re.findall(r"\w(?:[\w.@-]*\w)?", f"{text} {tool['description']}")
                if terms(word)
            ]
            accepted = []
            for word in dict.fromkeys([*known, *reversed(words)][:_MOST_HINTED]):
                self.arguments.accepted[name, key] = [value := as_argument(tool, key, word)]
                with suppress(Skip):
                    others = {other: each for other, each in guess.items() if other != key}
                    accepted += [value] if self._succeeding(self._guessed_call(tool, others)) else []
            self.arguments.accepted[name, key] = accepted
            if accepted:
                return True
            del self.arguments.accepted[name, key]
        return False

    def _describe(self, collection: Collection) -> None:
        tools = self._situation.tools
        users = [(tools[name], key) for (name, key), each in self.references.items() if each[0] is collection]
        collection.noun = noun_for([*collection.sources, *(tool for tool, _ in users)], (k for _, k in users))
        collection.details = [
            (tool, key)
            for tool, key in users
            if tool["name"] in self.reads and tool["parameters"].get("required") == [key]
            if any(map(lone_record, self._results.get(tool["name"], ())))
        ]
        whole = [lone_record(self._results[tool["name"]][-1]) for tool, _ in collection.details]
        collection.fields = [
            *dict.fromkeys(k for r in [collection.records[0], *whole] for k in r if is_named(k))
        ]


def as_argument(tool: Schema, key: str, value: Any) -> Any:
    """A field's value, in the type of the parameter."""
    schema = parameter_schemas(tool)[key]
    kind = schema.get("items", {}).get("type") if schema.get("type") == "array" else schema.get("type")
    if kind == "string" or (kind == "integer" and str(value).isdecimal()):
        value = str(value) if kind == "string" else int(value)
    return [value] if schema.get("type") == "array" else value
