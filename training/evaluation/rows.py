"""Evaluates a model on rows with written answers: asks for each turn, and gives each row's record."""

import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from needle.agent.backends.protocol import Backend, TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.catalogue import Catalogue, catalogue_from
from needle.agent.chat.conversation import Conversation
from needle.agent.decoding.response import without_internals
from needle.agent.retrieval import Selector
from needle.errors import DataError
from needle.training.code_identity import tools_identity
from needle.training.data import read_examples
from needle.training.data.example_tools import TOOLS as EXAMPLE_TOOLS
from needle.training.data.sources import is_example_name
from needle.training.evaluation.bfcl import is_bfcl, read_bfcl
from needle.training.evaluation.cases import Case, CheckedCases, case_of, draw
from needle.training.evaluation.earlier_runs import rescore_rows
from needle.training.evaluation.episodes import play_episodes, require_functions
from needle.training.evaluation.folder import EPISODES, FORMAT, RECORDS
from needle.training.evaluation.job import Job, Plan
from needle.training.evaluation.matching import Matcher
from needle.training.evaluation.result import Evaluation
from needle.training.evaluation.scores import Record
from needle.training.evaluation.scoring import call_names, read_only_names, score_turn
from needle.training.evaluation.unscored import ENDPOINT_ERROR, unscored_entry

_Numbered = Iterable[tuple[int, Case]]


def evaluate_rows(job: Job, tools: Any, episodes: bool) -> Evaluation:
    bfcl = is_bfcl(job.data)
    if bfcl and (tools is not None or episodes):
        raise DataError("BFCL rows bring their own tools, which cannot be executed: drop tools and episodes")
    if tools is None and is_example_name(job.data):
        tools = EXAMPLE_TOOLS
    shared = catalogue_from(tools)
    catalogue = shared or Catalogue()
    job = replace(job, options=replace(job.options, read_only=catalogue.read_only))
    with ExitStack() as stack:
        if shared and shared is not tools:
            stack.callback(shared.close)
        cases: Iterable[Case] = read_bfcl(job.data) if bfcl else map(case_of, read_examples(job.data, shared))
        is_executed = episodes and catalogue.functions
        options = {
            "episodes": episodes,
            "code": tools_identity(tools, catalogue) if is_executed else None,
            "read_only": catalogue.read_only or None,
            "samples": job.samples if job.samples > 1 else None,
        }
        if is_executed:
            cases = require_functions(cases, catalogue)
        rows: list[dict[str, Any]] = []
        if job.metrics:  # a row may hold any Python object, so it cannot wait in the file
            cases = list(cases)
            rows = [case.row for case in cases]
        checked = CheckedCases(cases, stack.enter_context(tempfile.TemporaryFile()), job.seed, job.system)
        job.selector.check_pinned(checked.tool_names)

        def answer(cases: _Numbered, job: Job) -> Iterator[Record]:
            return map(_stored, score_rows(cases, job.backend, job.selector, job.options, catalogue))

        def play(cases: _Numbered, job: Job) -> Iterator[Record]:
            return play_episodes(cases, catalogue.functions, job)

        plays = {RECORDS: answer, EPISODES: play} if episodes else {RECORDS: answer}
        players: Any = {name: partial(_each_sample, each, checked, job) for name, each in plays.items()}
        upgrade = partial(rescore_rows, checked=checked, catalogue=catalogue)
        strata = checked.strata if bfcl else None
        return job.run(Plan(FORMAT, checked.sha256, options, checked.draws, strata, rows, players, upgrade))


def _each_sample(
    play: Callable[[_Numbered, Job], Iterator[Record]], checked: CheckedCases, job: Job, left: np.ndarray
) -> Generator[Record, None, None]:
    """The first sample has the run's own seed, and each later one has a seed that is drawn from it."""
    for sample in np.flatnonzero(left.any(0)).tolist():
        drawn = draw(job.options.seed, str(sample)) >> 33  # servers take an int32
        options = replace(job.options, seed=drawn) if sample else job.options
        for record in play(checked.cases(left[:, sample]), replace(job, options=options)):
            record["index"] = record["index"] * job.samples + sample
            yield record | {"sample": sample} if job.samples > 1 else record


def _stored(record: dict[str, Any]) -> dict[str, Any]:
    """A row is scored whole or not at all, so after one failed request all its turns are asked again."""
    for turn in record["turns"]:
        if turn["response"]["error_code"] == ENDPOINT_ERROR:
            return unscored_entry(record, "row", ENDPOINT_ERROR, turn["response"]["error"])
        turn["response"] = without_internals(turn["response"])
    return record


def score_rows(
    cases: _Numbered,
    backend: Backend,
    selector: Selector,
    options: TurnOptions,
    catalogue: Catalogue | None = None,
) -> Iterator[dict[str, Any]]:
    """Each row's record, as soon as all its turns are answered. `catalogue` has the tools' functions."""
    waiting: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
    positions = count()

    def prompts() -> Iterator[Conversation]:
        for index, case in cases:
            asked = [case.conversation.before(place) for place, _ in case.targets]
            turns = [
                {"query": _query(prompt), "after_results": _after_results(prompt), "expected": expected}
                for prompt, (_, expected) in zip(asked, case.targets, strict=True)
            ]
            record = {
                "index": index,
                "id": case.id,
                "category": case.category,
                "tools": case.conversation.tools,
                "turns": turns,
            }
            for prompt, turn in zip(asked, turns, strict=True):
                waiting[next(positions)] = record, turn
                yield prompt

    for position, response in respond_all(backend, selector, prompts(), options):
        record, turn = waiting.pop(position)
        matcher = Matcher(record["tools"], catalogue)
        turn.update(response=response, **score_turn(turn["expected"], response, matcher))
        if all("response" in each for each in record["turns"]):
            offered = _offered(record["tools"], record["turns"])
            read_only = read_only_names(offered, record["tools"], options.read_only)
            yield record | {"tools": offered, "read_only": read_only}


def _offered(tools: Iterable[dict[str, Any]], turns: list[dict[str, Any]]) -> list[str]:
    """The names of the row's tools. For a narrowed catalogue, only those that were shown or expected."""
    if "shown_tools" not in turns[0]["response"]:
        return [schema["name"] for schema in tools]
    shown = [name for turn in turns for name in turn["response"]["shown_tools"]]
    return list(dict.fromkeys([*shown, *(name for turn in turns for name in call_names(turn["expected"]))]))


def _query(prompt: Conversation) -> str:
    return next((message.content for message in reversed(prompt.messages) if message.role == "user"), "")


def _after_results(prompt: Conversation) -> list[str]:
    """The tool results that arrived since the user last spoke."""
    results: list[str] = []
    for message in prompt.messages:
        if message.role == "user":
            results = []
        elif message.role == "tool":
            results.append(message.content)
    return results
