"""Builds `needle:requests`, the adapter that writes a request from its brief.

    python -m needle.training.synthesis.planned.request_model runs/requests model/requests_1

It learns from the requests of the training applications and of the corpus, whose briefs follow from their
calls. docs/model-card.md describes it.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from random import Random
from typing import Any

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.dates import meant_days
from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.results import record_text
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import terms
from needle.model.files.hub import GRANITE
from needle.training.data import read_examples
from needle.training.default_adapter.writer import stored_in_float16
from needle.training.environments import applications
from needle.training.environments.applications.goal import Goal
from needle.training.synthesis.mentions import mentions, substituted
from needle.training.synthesis.planned.briefs import Brief, Given, How, asking_for, value_brief
from needle.training.tuning.api import finetune

_PLAIN_CATEGORIES = ("direct", "described", "create", "question", "several", "follow_up", "recover", "date")
_CORPUS_REQUESTS, _VALUES = 700, 800
_SHOWN_ANOTHER = 0.3  # the share of briefs that show another request for their tool

Written = tuple[Brief, str]


def training_rows() -> list[dict[str, Any]]:
    """A request is learned only if it passes the check that the model's own must pass."""
    rng = Random(0)
    on_applications, on_corpus = (
        [(brief, request) for brief, request in source if not brief.fault(request)]
        for source in (_application_requests(), _corpus_requests())
    )
    written = [*on_applications, *rng.sample(on_corpus, _CORPUS_REQUESTS)]
    by_tool = defaultdict(list)
    for brief, request in written:
        by_tool[brief.tool["name"], brief.tool["description"]].append(request)
    pairs = []
    for brief, request in written:
        others = [each for each in by_tool[brief.tool["name"], brief.tool["description"]] if each != request]
        like = rng.choice(others) if others and rng.random() < _SHOWN_ANOTHER else ""
        pairs.append((brief.text(like), request))
    values = [
        (value_brief(brief.tool, name), json.dumps({"value": values[0]}, ensure_ascii=False))
        for brief, _ in written
        for name, how, values in brief.given
        if how is How.STATED and _is_invented(brief, name, values)
    ]
    pairs += rng.sample(values, _VALUES)
    return [Conversation((), (Message("user", a), Message("assistant", b))).to_row() for a, b in pairs]


def _is_invented(brief: Brief, name: str, values: tuple[Any, ...]) -> bool:
    """Ids and dates are never asked for."""
    is_scalar = brief.tool["parameters"]["properties"][name].get("type") in ("string", "integer", "number")
    return is_scalar and not re.search(r"(^|_)id$|Id$|date|day", name) and not re.search(r"-\d", str(values))


def _corpus_requests() -> Iterator[Written]:
    for row in (row for part in ("train", "commands") for row in read_examples(f"corpus:{part}")):
        reply = row.conversation.messages[1]
        if len(reply.calls) == 1 and row.category == "single":
            yield from _briefed(reply.calls, Situation(row.conversation.before(1), {}))


def _application_requests() -> Iterator[Written]:
    for name in applications.names(applications.TRAINING):
        for task in applications.tasks(applications.TRAINING, name):
            if task["category"] in _PLAIN_CATEGORIES:
                yield from _turns_of(Goal(task))


def _turns_of(goal: Goal) -> Iterator[Written]:
    conversation, earlier = goal.opening(), set[str]()
    for number, (turn, steps) in enumerate(zip(goal.turns, goal.steps, strict=True)):
        conversation = conversation.extended(*goal.reference_messages(number))
        situation, cues = Situation(conversation, {}), cues_of(turn["user"])
        calls = [step.call for step in steps if step.writes] or [step.call for step in steps[-1:]]
        is_write, names = any(step.writes for step in steps), {call.name for call in calls}
        if not is_write and (cues.counting or cues.yes_no):
            pass  # such questions are planned from templates
        elif not is_write and turn.get("says") and goal.category != "direct":
            yield from _question(turn["says"], situation)
        # A turn that calls the tool of the turn before is mostly a correction.
        elif len(names) == 1 and not names & earlier and not (cues.condition or (is_write and cues.asks)):
            yield from _briefed(calls, situation)
        conversation, earlier = conversation.extended(Message("assistant", turn["reply"])), names


def _question(says: Sequence[Sequence[str]], situation: Situation) -> Iterator[Written]:
    """The brief of a question whose answer is one field of the record that fits it best."""
    tables = situation.steps[-1].result.tables if situation.steps else ()
    if len(says) != 1 or not tables or len(situation.steps[-1].call.arguments) > 1:
        return
    matches = tables[0].matches(terms(situation.request))
    record = tables[0].records[matches.index(max(matches))]
    fields = [
        name for name, value in record.items() if mentions(says[0][0], str(value)) and name[0].isalpha()
    ]
    parameter, key = next(iter((situation.steps[-1].call.arguments or record).items()))
    if fields and (given := _record_given(parameter, [key], record, situation, situation.request)):
        yield (
            Brief(asking_for(fields[0], parameter), (given,), is_question=True, must_ask=True),
            situation.request,
        )


def _briefed(calls: Sequence[Call], situation: Situation) -> Iterator[Written]:
    """The brief of calls to one tool, unless the request gives an argument in a way that briefs lack."""
    name, request = calls[0].name, situation.request
    arguments: dict[str, list[Any]] = defaultdict(list)
    for key, value in (pair for call in calls for pair in call.arguments.items()):
        new = value if isinstance(value, list) else [value]
        arguments[key] += [each for each in new if each not in arguments[key]]
    values = [value for each in arguments.values() for value in each]
    if any(value is None or isinstance(value, dict | list) for value in values):
        return
    rest, given = substituted(request, {v: "it" for v in values if not isinstance(v, bool)}), []
    for key, own in arguments.items():
        if not own:
            return
        if isinstance(own[0], bool) or "enum" in situation.parameter(name, key):
            found: Given | None = Given(key, How.CHOSEN, tuple(own))
        elif day := _words_for_day(own[0], situation):
            found = Given(key, How.STATED, (day,))
        else:
            reference = situation.reference(own[0])
            found = _record_given(key, own, reference.record if reference else {}, situation, rest)
        if not found:
            return
        given.append(found)
    yield Brief(situation.tools[name], tuple(given), is_question=cues_of(request).asks), request


def _record_given(
    parameter: str, values: list[Any], record: dict[str, Any], situation: Situation, rest: str
) -> Given | None:
    """`rest` is the request without the values that it states."""
    if all(type(value) in (str, int, float) and mentions(value, situation.request) for value in values):
        return Given(parameter, How.STATED, tuple(values))
    # The record may be as a change has left it, and words for the change do not describe it.
    changes = " ".join(f"{step.call.name} {step.call.arguments}" for step in situation.changes)
    shown, words = terms(record_text(record)) - terms(changes), re.findall(r"[^\W_][\w-]*", rest)
    runs = groupby(words, lambda word: bool(terms(word)) and terms(word) <= shown)
    if clues := tuple(" ".join(run) for is_clue, run in runs if is_clue):
        return Given(parameter, How.ALL if len(values) > 1 else How.DESCRIBED, clues)
    was_used = any(str(values[0]) in f"{step.call} {step.result.text}" for step in situation.earlier_steps)
    return Given(parameter, How.AS_BEFORE) if was_used and len(values) == 1 else None


def _words_for_day(value: Any, situation: Situation) -> str | None:
    words = re.findall(r"\w+", situation.request) if situation.is_meant_day(value) else []
    spans = (" ".join(words[at : at + size]) for size in range(1, 6) for at in range(len(words)))
    return next((s for s in spans if value in meant_days(s, situation.conversation.system or "")[:1]), None)


def main() -> None:
    parser = argparse.ArgumentParser(description="Build the adapter that writes requests.")
    parser.add_argument("run", type=Path, help="the folder of the training run; the command resumes it")
    parser.add_argument("out", type=Path, help="the folder for the adapter")
    args = parser.parse_args()
    run = finetune(training_rows(), args.run, weights=GRANITE, recipe="requests")
    print(stored_in_float16(run.folder, args.out, run.settings["recipe"]["rank"]))


if __name__ == "__main__":
    main()
