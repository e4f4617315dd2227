"""Evaluates a model on rows with written answers: asks for each turn, and writes each row's record."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from needle.agent.backends.protocol import Backend, TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.catalogue import Catalogue, catalogue_from
from needle.agent.chat.conversation import Conversation
from needle.agent.decoding.response import without_internals
from needle.agent.retrieval import Selector
from needle.errors import DataError
from needle.training.code_identity import code_identity
from needle.training.data.example_tools import TOOLS as EXAMPLE_TOOLS
from needle.training.data.sources import is_example_name
from needle.training.evaluation.bfcl import is_bfcl, read_bfcl
from needle.training.evaluation.cases import Case, read_cases, with_system
from needle.training.evaluation.checked_cases import CheckedCases
from needle.training.evaluation.episodes import play_episodes, require_functions
from needle.training.evaluation.folder import EPISODES, FORMAT, RECORDS
from needle.training.evaluation.harm import read_only_names
from needle.training.evaluation.job import Job
from needle.training.evaluation.matching import Matcher
from needle.training.evaluation.rescoring import rescore
from needle.training.evaluation.result import Evaluation
from needle.training.evaluation.scoring import call_names, score_turn
from needle.training.evaluation.unscored import ENDPOINT_ERROR, unscored_entry


def evaluate_rows(job: Job, tools: Any, episodes: bool) -> Evaluation:
    if is_bfcl(job.data) and (tools is not None or episodes):
        raise DataError("BFCL rows bring their own tools, which cannot be executed: drop tools and episodes")
    if tools is None and is_example_name(job.data):
        tools = EXAMPLE_TOOLS
    catalogue = catalogue_from(tools)
    try:
        code = _tools_code(tools, catalogue) if episodes and catalogue and catalogue.functions else None
        return _evaluate_rows(job, catalogue, episodes, code)
    finally:
        if catalogue and catalogue is not tools:
            catalogue.close()


def _tools_code(tools: Any, catalogue: Catalogue) -> str:
    """Functions from a file count as that file, because running it again makes them anew."""
    entries = tools if isinstance(tools, list | tuple) else [tools]
    paths = [os.fspath(entry) for entry in entries if isinstance(entry, str | os.PathLike)]
    if files := [Path(path) for path in paths if path.lower().endswith(".py")]:
        return code_identity(*files, *filter(callable, entries))
    return code_identity(*catalogue.functions.values())


def _evaluate_rows(job: Job, tools: Catalogue | None, episodes: bool, code: str | None) -> Evaluation:
    bfcl, catalogue = is_bfcl(job.data), tools or Catalogue()
    declared = catalogue.read_only
    job = replace(job, options=replace(job.options, read_only=declared))
    cases = read_bfcl(job.data) if bfcl else read_cases(job.data, tools)
    if episodes and catalogue.functions:
        cases = require_functions(cases, catalogue)

    with tempfile.TemporaryFile() as spool:
        checked = CheckedCases((with_system(case, job.system) for case in cases), spool, job.options.seed)
        job.selector.check_pinned(checked.tool_names)
        chosen = job.choose(checked.draws, checked.strata if bfcl else None)
        upgrade = partial(rescore, checked=checked, catalogue=catalogue)
        with job.folder(
            FORMAT, checked.sha256, chosen, upgrade, episodes=episodes, code=code, read_only=declared or None
        ) as folder:
            left = chosen & ~folder.recorded(RECORDS)
            records = score_rows(checked.cases(left), job.backend, job.selector, job.options, catalogue)
            job.record(folder, RECORDS, map(_stored, records), int(chosen.sum()), int(left.sum()))
            if episodes:
                left = chosen & ~folder.recorded(EPISODES)
                records = play_episodes(checked.cases(left), catalogue.functions, job)
                job.record(folder, EPISODES, records, int(chosen.sum()), int(left.sum()))
            return Evaluation.finish(folder)


def _stored(record: dict[str, Any]) -> dict[str, Any]:
    """A row is scored whole or not at all, so after one failed request all its turns are asked again."""
    for turn in record["turns"]:
        if turn["response"]["error_code"] == ENDPOINT_ERROR:
            return unscored_entry(record, "row", ENDPOINT_ERROR, turn["response"]["error"])
        turn["response"] = without_internals(turn["response"])
    return record


def score_rows(
    cases: Iterable[tuple[int, Case]],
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
