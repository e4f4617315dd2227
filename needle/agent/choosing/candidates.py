"""A candidate for a turn, and the candidates that follow from a written call with no further decoding."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from needle.agent.chat.conversation import Call
from needle.agent.choosing.declines import Decline
from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import terms
from needle.agent.planning import is_mentioned

FIRST = "first"  # the source of what the model wrote by itself
_OTHER_RECORDS, _OTHER_DAYS = 2, 3


class Likelihood(NamedTuple):
    """One writer's log-probabilities for the parts of a turn. For words, only `opening` is measured."""

    opening: float  # of opening a call, or of not doing so
    name: float = 0.0  # of the first call's tool
    rest: float = 0.0


@dataclass
class Candidate:
    """Some calls, a decline, or, with neither, an answer in words."""

    source: str
    calls: tuple[Call, ...] = ()
    decline: Decline | None = None
    own: Likelihood | None = None
    base: Likelihood | None = None
    judged: float = 0.0  # for a decline, the judge's score
    is_base_choice: bool = False
    is_unsound: bool = False  # for words: what the model wrote fails the checks of an answer

    def to_dict(self) -> dict[str, Any]:
        decline = self.decline and self.decline._asdict()
        return {"calls": [call.to_dict() for call in self.calls], "decline": decline, "source": self.source}


def at_first_look(candidate: Candidate) -> Candidate | None:
    """A measured candidate as it was before the others were gathered, if it was there."""
    if candidate.source != FIRST and not candidate.decline:
        return None
    return replace(candidate, base=None, is_base_choice=False)


def identity(calls: Sequence[Call]) -> str:
    return json.dumps([call.to_dict() for call in calls], sort_keys=True)


def is_rash(call: Call, situation: Situation) -> bool:
    """Whether it repeats a lasting failure, or acts on an unknown id, before a check, or on a question."""
    if any(step.call == call and not step.result.is_passing for step in situation.standing_failures):
        return True
    if situation.only_reads(call.name):
        return False
    is_question = cues_of(situation.request).only_yes_no and situation.has_records
    return is_question or situation.has_unknown_id(call) or bool(situation.checks_for(call))


def is_suspect(call: Call, situation: Situation) -> bool:
    """Whether other candidates are worth gathering, however likely the model finds this one."""
    return is_rash(call, situation) or bool(situation.misdated(call))


def edited(
    written: Sequence[tuple[Call, ...]], situation: Situation
) -> Iterator[tuple[str, tuple[Call, ...]]]:
    """Each edit with its source, from the most promising. The likeliest `written` turns come first."""
    firsts = [calls[0] for calls in written]
    guesses = [call for call in firsts if situation.has_unknown_id(call) or situation.has_word_as_id(call)]
    missed = [step.call for step in situation.steps[-1:] if step.result.is_miss]
    for call in (guesses or missed)[:1]:
        yield from (("look-up", (listing,)) for listing in listings(situation, call.name)[:1])
    for check in [check for call in firsts for check in situation.checks_for(call)][:1]:
        yield "look-up", (check,)
    for calls in written:
        first, *later = stated = without_unstated(calls, situation)
        yield from (("other date", (call, *calls[1:])) for call in on_meant_days(calls[0], situation))
        yield from (("other record", (call, *later)) for call in on_other_records(first, situation))
        yield "arguments left out", stated
        yield "first call alone", (first,)
        yield from (("shorter search", (call,)) for call in shorter_searches(first, situation))
        yield from (
            ("other value", (call, *later)) for call in islice(with_other_values(first, situation), 1)
        )
    for first, *later in written[:2]:
        yield from (
            ("arguments left out", (call, *later)) for call in islice(with_one_left_out(first, situation), 2)
        )


def without_unstated(calls: Sequence[Call], situation: Situation) -> tuple[Call, ...]:
    """`calls` without the optional arguments whose values nobody has stated."""

    def is_kept(call: Call, key: str) -> bool:
        return key in situation.required(call.name) or is_stated(call.arguments[key], key, situation)

    return tuple(Call(c.name, {k: v for k, v in c.arguments.items() if is_kept(c, k)}) for c in calls)


def is_stated(value: Any, key: str, situation: Situation) -> bool:
    """A flag is stated by its name, and a choice such as "in_progress" by its words."""
    if isinstance(value, bool):
        return bool(terms(key) & terms(situation.request))
    if value in (None, "", [], {}):
        return False
    if situation.is_meant_day(value):
        return True
    wanted = terms(value) if isinstance(value, str) else None
    return is_mentioned(value, situation.known) or bool(wanted and wanted <= terms(situation.asked))


def with_one_left_out(call: Call, situation: Situation) -> Iterator[Call]:
    for left_out in reversed(call.arguments):
        if left_out not in situation.required(call.name):
            yield Call(call.name, {key: value for key, value in call.arguments.items() if key != left_out})


def with_other_values(call: Call, situation: Situation) -> Iterator[Call]:
    """`call` with a flag turned over, or with a choice that the request names."""
    for key, value in call.arguments.items():
        if isinstance(value, bool) and not situation.only_reads(call.name):
            yield Call(call.name, call.arguments | {key: not value})
    for key in situation.tools[call.name]["parameters"].get("properties", ()):
        if not (key in call.arguments and is_stated(call.arguments[key], key, situation)):
            choices = [
                each for each in situation.parameter(call.name, key).get("enum", ()) if isinstance(each, str)
            ]
            named = (each for each in choices if terms(each) and terms(each) <= terms(situation.request))
            if (choice := next(named, None)) and choice not in call.arguments.values():
                yield Call(call.name, call.arguments | {key: choice})


def on_meant_days(call: Call, situation: Situation) -> Iterator[Call]:
    """`call` with a day that the request means, in place of one that it does not. A time of day is kept."""
    for key in situation.misdated(call)[-1:]:
        for day in situation.meant_days[:_OTHER_DAYS]:
            yield Call(call.name, call.arguments | {key: day + call.arguments[key][len(day) :]})


def on_other_records(call: Call, situation: Situation) -> Iterator[Call]:
    """`call` on the records that fit the request best, of those that the results have shown."""
    for key in situation.identifiers(call)[:1]:
        value = call.arguments[key]
        if reference := situation.reference(value):
            table, field = reference.table, reference.field
        elif not (situation.steps and (found := _table_for(key, situation))):
            return
        else:
            table, field = found
        matches = table.matches(situation.description_of(call, key))
        done = [step.call.arguments.get(key) for step in situation.steps if step.call.name == call.name]
        order = sorted(range(len(matches)), key=lambda at: -matches[at])
        values = [table.records[at][field] for at in order if matches[at] or len(matches) == 1]
        for other in [each for each in values if each not in done][:_OTHER_RECORDS]:
            typed = int(other) if isinstance(value, int) and str(other).isdecimal() else other
            yield Call(call.name, call.arguments | {key: str(other) if isinstance(value, str) else typed})


def _table_for(key: str, situation: Situation) -> tuple[Any, str] | None:
    for table in situation.tables:
        if table.keys:
            return table, next((field for field in (key, "id") if field in table.keys), table.keys[0])
    return None


def shorter_searches(call: Call, situation: Situation) -> Iterator[Call]:
    """Many searches need every word to match, so one telling word finds more than a phrase does."""
    texts = [(key, value) for key, value in call.arguments.items() if isinstance(value, str)]
    if not situation.only_reads(call.name) or len(texts) != 1 or not situation.is_search(call.name):
        return
    [(key, text)] = texts
    generic = frozenset().union(*map(situation.tool_terms, situation.tools))
    words = [word for word in re.findall(r"[^\W_][\w-]*", text) if terms(word) - generic]
    if words and len(text.split()) > 1:
        yield Call(call.name, call.arguments | {key: max(words, key=len)})


def listings(situation: Situation, near: str) -> list[Call]:
    """The reads that need no argument, with those that are most like the tool `near` first."""
    wanted = terms(situation.request) | terms(near) | situation.tool_terms(near)
    names = [name for name in situation.tools if situation.only_reads(name) and not situation.required(name)]
    names.sort(key=lambda name: -2 * len(wanted & terms(name)) - len(wanted & situation.tool_terms(name)) / 2)
    done = [step.call for step in situation.steps]
    return [call for name in names if (call := Call(name, {})) not in done]
