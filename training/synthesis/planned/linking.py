"""Finds the field that feeds each parameter: by their names, and then by calls, where the tool may run."""

import re
from contextlib import suppress
from random import Random

from needle.agent.chat.conversation import Call, Conversation
from needle.agent.choosing.results import read_result
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import terms
from needle.agent.results import excerpt
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import name_words, parameter_schemas
from needle.training.synthesis.english import subject
from needle.training.synthesis.planned.arguments import Arguments, Parameter, as_argument, form_of, item_type
from needle.training.synthesis.planned.probing import Prober
from needle.training.synthesis.planned.records import Reference
from needle.training.synthesis.source import Skip

_BEST_GUESSES, _OTHER_GUESSES, _MORE_CALLS = 16, 40, 6
_MOST_HINTED = 24  # words of an error and a description, that are tried as values
_NONSENSE = "qzx 9071", 907_153
_CREATING = {"add", "create", "new", "register", "insert", "invite", "make", "submit", "join", "book"}
_ANY_ID = "id ref reference number no key"
_WORTH_TRYING, _SURE = 0.9, 2  # affinities: for a first guess, and for a link that no call confirms

_Ranked = dict[str, list[tuple[float, Reference]]]  # each parameter's fields, from the highest affinity


class Links:
    def __init__(self, prober: Prober, arguments: Arguments, rng: Random):
        self.references: dict[Parameter, Reference] = {}  # the parameters that name a record
        self.failures: dict[str, str] = {}  # why no call to some tools succeeded
        self._prober, self._sandbox, self._arguments, self._rng = prober, prober.sandbox, arguments, rng
        self._situation = Situation(Conversation(self._sandbox.schemas), {})
        arguments.accepted = {}
        sources = [tool for each in arguments.collections for tool in each.sources]
        # The tools that can run come first, since what they confirm also holds for the others.
        for tool in sorted(
            self._sandbox.schemas, key=lambda tool: tool["name"] not in self._sandbox.runnable
        ):
            if tool not in sources:
                self._link(tool)

    def _link(self, tool: Schema) -> None:
        name, required = tool["name"], tool["parameters"].get("required", [])
        ranked = {key: found for key in parameter_schemas(tool) if (found := self._ranked(tool, key))}
        links = self._by_name(tool, ranked)
        if name in self._sandbox.runnable:
            confirmed = self._confirmed(tool, {key: ranked[key] for key in required if key in ranked})
            if confirmed is None:
                error = self._prober.errors.get(name) or "no value was found for its parameters"
                self.failures[name] = f"no call succeeded: {excerpt(error, 200)}"
            links |= confirmed or {}
        for key, reference in links.items():
            if reference.names_a_record:
                self.references[name, key] = reference
            else:
                self._arguments.accepted[name, key] = reference.collection.column(reference.field)

    def _by_name(self, tool: Schema, ranked: _Ranked) -> dict[str, Reference]:
        """A budget or a title may also differ in every record, and then shares its name with a parameter."""
        name, links = tool["name"], dict[str, Reference]()
        can_run, is_creating = name in self._sandbox.runnable, not _CREATING.isdisjoint(name_words(name))
        for key, [(affinity, reference), *_] in ranked.items():
            if affinity < _SURE or not reference.names_a_record:
                continue
            if self._situation.looks_like_id(name, key):
                is_linked = not (can_run and is_creating and key in tool["parameters"].get("required", ()))
            else:
                is_of_another = all(each.collection is not reference.collection for each in links.values())
                is_linked = is_of_another and not (can_run or is_creating)
            links |= {key: reference} if is_linked else {}
        return links

    def _ranked(self, tool: Schema, key: str) -> list[tuple[float, Reference]]:
        if form_of(tool, key) != "free" or (kind := item_type(tool, key)) not in ("string", "integer", None):
            return []
        fields = (Reference(each, field) for each in self._arguments.collections for field in each.records[0])
        ranked = [
            (self._affinity(tool, key, each), each)
            for each in fields
            if (values := each.collection.column(each.field))
            if all(str(value).isdecimal() for value in values) or kind != "integer"
        ]
        # Any id would pass for an amount, so a number needs more than a call to link it.
        return sorted((pair for pair in ranked if pair[0] >= (kind == "integer")), key=lambda pair: -pair[0])

    def _affinity(self, tool: Schema, key: str, reference: Reference) -> float:
        collection, field = reference
        if not reference.names_a_record:
            return _WORTH_TRYING * (terms(field) == terms(key))
        named = terms(" ".join(" ".join(subject(each)) for each in collection.sources))
        described = terms(" ".join(each["description"] for each in collection.sources))
        own = terms(key) - terms(_ANY_ID)
        is_id = self._situation.looks_like_id(tool["name"], key) or key == next(iter(parameter_schemas(tool)))
        is_known = any(name == key and each == reference for (_, name), each in self.references.items())
        is_same_name = name_words(field) == name_words(key) or (bool(own) and terms(field) == own)
        # A bare "id" may be that of any collection, and only the tool's name says which.
        of_collection = 2 * bool((own or terms(tool["name"])) & named) + _WORTH_TRYING * bool(own & described)
        return (
            (4 if own else 1) * is_known
            + 2 * is_same_name
            + (field == collection.key) * (of_collection + is_id)
        )

    def _confirmed(self, tool: Schema, ranked: _Ranked) -> dict[str, Reference] | None:
        """The links of a call that succeeds, and fails on nonsense in their place. None if no call does."""
        self._prober.errors.pop(tool["name"], None)  # the best guess's error says the most
        best = {key: found[0][1] for key, found in ranked.items() if found[0][0] >= _WORTH_TRYING}
        for attempt in range(-_BEST_GUESSES, _OTHER_GUESSES):
            guess = best if attempt < 0 else self._other_guess(ranked, best, attempt)
            if call := self._succeeding(tool, guess):
                for _ in range(_MORE_CALLS * self._sandbox.has_instances):  # it may have changed nothing yet
                    self._succeeding(tool, guess)
                return {key: each for key, each in guess.items() if self._refuses_nonsense(tool, call, key)}
            if tool["name"] in self._sandbox.hung:
                return None
        return {} if self._accepts_a_hinted_value(tool, best) else None

    def _other_guess(self, ranked: _Ranked, best: dict[str, Reference], attempt: int) -> dict[str, Reference]:
        """Each parameter gets its best field, another, or none. Later attempts reach less likely fields."""
        options = {
            key: [best.get(key), self._rng.choice(each[: attempt + 6])[1], None]
            for key, each in ranked.items()
        }
        return {key: chosen for key, each in options.items() if (chosen := self._rng.choice(each))}

    def _succeeding(self, tool: Schema, guess: dict[str, Reference]) -> Call | None:
        def value(key: str) -> object:
            if key not in guess:
                return self._arguments.draw(tool, key, None, self._rng).value
            return as_argument(tool, key, self._rng.choice(guess[key].collection.column(guess[key].field)))

        with suppress(Skip):
            call = Call(
                tool["name"], {key: value(key) for key in self._arguments.names(tool, [*guess], self._rng)}
            )
            return call if self._prober.succeeding(call) else None
        return None

    def _refuses_nonsense(self, tool: Schema, call: Call, key: str) -> bool:
        nonsense = as_argument(tool, key, _NONSENSE[item_type(tool, key) == "integer"])
        outcome = self._sandbox.trial(Call(call.name, call.arguments | {key: nonsense}))
        return outcome is None or outcome.has_failed or read_result(outcome.text).is_empty

    def _accepts_a_hinted_value(self, tool: Schema, guess: dict[str, Reference]) -> bool:
        """With no listing, an error or a description may still name the values that a parameter takes."""
        name, pools = tool["name"], self._arguments.accepted
        for key in tool["parameters"].get("required", ()):
            about = parameter_schemas(tool).get(key, {}).get("description", "")
            words = re.findall(
                r"\w(?:[\w.@-]*\w)?", f"{tool['description']} {about} {self._prober.errors.get(name)}"
            )
            known = [value for (_, other), values in pools.items() if other == key for value in values]
            others, accepted = {other: each for other, each in guess.items() if other != key}, []
            for word in [*known, *dict.fromkeys(filter(terms, reversed(words)))][:_MOST_HINTED]:
                pools[name, key] = [value := as_argument(tool, key, word)]
                accepted += [value] if self._succeeding(tool, others) else []
            pools[name, key] = accepted
            if accepted:
                return True
            del pools[name, key]
        return False
