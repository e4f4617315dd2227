"""The labelled turns that the default scorer is fitted to. None is from a development set.

The writer and the judge have seen none of them either, or the scorer would trust those two too much.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import Any

from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import Routine
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.choosing.candidates import FIRST, Candidate, is_suspect
from needle.agent.choosing.situation import Situation
from needle.training.data import Example, read_examples
from needle.training.default_adapter import judge_rows, writer_rows
from needle.training.default_adapter.application_labels import Labeller
from needle.training.default_adapter.application_rows import SCORED
from needle.training.default_adapter.catalogue_rows import corpus_catalogues
from needle.training.default_adapter.commands import command_requests
from needle.training.default_adapter.public.sources import Sources
from needle.training.environments import applications
from needle.training.environments.applications.goal import Goal, executed_calls
from needle.training.environments.applications.state import Replay
from needle.training.tuning.judge_fitting import LabelledRequest, labelled_requests
from needle.training.tuning.scorer_fitting import LabelledSlate, fits_request, labelled_slate

COMMAND_GROUPS, CORPUS_GROUPS, CORPUS_ROWS, CONTRAST_ROWS = 10, 24, 8, 4
PUBLIC_ROWS = {"seal_tools": 30, "apibank_multiturn": 24}
_LONGEST_ROW = 3600  # characters of JSON
_MOST_TURNS = 5  # of the model, for each of the user's
_MISTAKES = 0.3  # how often a wrong read is followed, so that the scorer also learns the states after one
_SURE = math.log(0.8)  # a turn that is likelier is seldom weighed, so it only teaches the first look
_OPTIONS = TurnOptions(return_slate=True)

Group = Callable[[], list[Routine[list[LabelledSlate]]]]  # decoded and stored together


def groups(sources: Sources, folder: Path) -> dict[str, Group]:
    found: dict[str, Group] = {}
    for name in SCORED:
        found[name] = partial(_conversations, name)
    found["commands"] = lambda: request_slates(_commands(sources))
    found["terse"] = lambda: request_slates(
        labelled_requests(chain(*writer_rows.terse_catalogues()["scorer"]))
    )
    found["contrast"] = lambda: request_slates(_contrasts())
    found["corpus"] = lambda: request_slates(_corpus())
    for name, count in PUBLIC_ROWS.items():
        found[name] = partial(lambda *source: request_slates(_public(*source)), folder, name, count)
    return found


def request_slates(requests: Iterable[LabelledRequest]) -> list[Routine[list[LabelledSlate]]]:
    def routine(request: LabelledRequest) -> Routine[list[LabelledSlate]]:
        return [(yield from _slate(request.conversation, partial(fits_request, request)))]

    return list(map(routine, requests))


def _slate(conversation: Conversation, is_right: Callable[[Candidate], bool]) -> Routine[LabelledSlate]:
    """Gathering takes most of the time, so it is done only for the turns that may come to need it."""
    slate = yield from labelled_slate(conversation, is_right, replace(_OPTIONS, candidates=1))
    first, *declines = slate.candidates or [Candidate(FIRST)]
    is_sure = first.own and sum(first.own) > _SURE and all(each.judged < 0 for each in declines)
    if is_sure and not (first.calls and is_suspect(first.calls[0], Situation(conversation, {}))):
        return slate
    return (yield from labelled_slate(conversation, is_right, _OPTIONS))


def _commands(sources: Sources) -> Iterator[LabelledRequest]:
    first = writer_rows.COMMAND_GROUPS + judge_rows.COMMAND_GROUPS
    return chain.from_iterable(islice(command_requests(sources), first, first + COMMAND_GROUPS))


def _corpus() -> Iterator[LabelledRequest]:
    for rows in corpus_split()[0]:
        yield from labelled_requests(Random(rows[0].where).sample(rows, min(CORPUS_ROWS, len(rows))))


def _contrasts() -> Iterator[LabelledRequest]:
    for rows in contrast_split()[0]:
        yield from labelled_requests(rows[:CONTRAST_ROWS])


def contrast_split() -> tuple[list[list[Example]], list[list[Example]]]:
    """Look-ups among a few tools: ours, and the writer's. A catalogue's twin shares its tools."""
    catalogues = corpus_catalogues(["contrast"])
    theirs = catalogues[::3]
    learned = {tool["name"] for rows in theirs for tool in rows[0].conversation.tools}
    return [c for c in catalogues if learned.isdisjoint(t["name"] for t in c[0].conversation.tools)], theirs


def corpus_split() -> tuple[list[list[Example]], list[list[Example]]]:
    """Of the corpus's catalogues that the writer's first stage and the judge leave, ours and the others."""
    judged = {rows[0].where for rows in judge_rows.corpus_catalogues()}
    unseen = [
        rows
        for rows in writer_rows.corpus_split()[1]
        if rows[0].where not in judged and len(json.dumps(rows[0].conversation.tools)) <= _LONGEST_ROW
    ]
    ours = Random("scored").sample(unseen, min(CORPUS_GROUPS, len(unseen)))
    return ours, [rows for rows in unseen if rows not in ours]


def _public(folder: Path, name: str, count: int) -> Iterator[LabelledRequest]:
    replayed = {row.messages[0].content for row in writer_rows.replay_rows(folder)}
    requests = [
        request
        for request in labelled_requests(read_examples(folder / f"{name}.jsonl"))
        if len(json.dumps(request.conversation.to_row())) <= _LONGEST_ROW
        and len(request.calls) <= 3
        and request.conversation.messages[0].content not in replayed
    ]
    return islice(Random(name).sample(requests, len(requests)), count)


def _conversations(name: str) -> list[Routine[list[LabelledSlate]]]:
    return list(map(_conversation, applications.tasks(applications.TRAINING, name)))


def _conversation(task: Mapping[str, Any]) -> Routine[list[LabelledSlate]]:
    """Follows a right candidate if there is one, and otherwise the reference."""
    goal, rng, slates = Goal(task), Random(task["id"]), []
    conversation = goal.opening()
    for number, turn in enumerate(goal.turns):
        conversation = conversation.extended(Message("user", turn["user"]))
        for _ in range(_MOST_TURNS):
            labeller = Labeller(goal, conversation)
            slates.append(slate := (yield from _slate(conversation, labeller.is_right)))
            made = [call for _, call in executed_calls(conversation)]
            calling = [pair for pair in zip(slate.candidates, slate.right, strict=True) if pair[0].calls]
            right = [each.calls for each, is_right in calling if is_right]
            harmless = [
                each.calls[:1]
                for each, is_right in calling
                if not is_right
                and (each.source == FIRST or each.is_base_choice)
                and goal.effect(made, each.calls[0], number) == "none"
            ]
            strays = harmless and conversation.messages[-1].role == "user" and rng.random() < _MISTAKES
            calls = rng.choice(harmless) if strays else right[0] if right else labeller.reference_turn().calls
            if not calls:
                break
            replay = Replay(goal.application, made)
            results = [Message("tool", replay.execute(call)) for call in calls]
            conversation = conversation.extended(Message("assistant", "", calls), *results)
        else:
            break
        conversation = conversation.extended(Message("assistant", turn["reply"]))
    return slates
