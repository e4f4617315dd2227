"""Brings the records of earlier releases up to date: when they are read, and when their run resumes."""

import warnings
from collections.abc import Mapping
from typing import Any

from needle.agent.catalogue import Catalogue
from needle.agent.chat.message_reader import read_conversation
from needle.agent.choosing.answers import falsehood
from needle.agent.choosing.situation import Situation
from needle.errors import DataError
from needle.training.environments.environment import Environment
from needle.training.environments.rewards import same_reward
from needle.training.evaluation.cases import CheckedCases
from needle.training.evaluation.folder import EPISODES, RECORDS, TASK_EPISODES, RunFolder
from needle.training.evaluation.matching import Matcher
from needle.training.evaluation.replay import NO_RESULT, recorded_calls
from needle.training.evaluation.scores import Record
from needle.training.evaluation.scoring import harm, read_only_names, score_turn

_NOTHING_NOTED = {"wrong_writes": None, "right_writes": None, "right_writes_questioned": None}


def completed(record: Record, effects: Mapping[str, bool] | None = None) -> Record:
    """The record with each turn's `harm`, and with the findings that its release did not store.

    `effects` says which tools only read, for a row's record that does not say so itself.
    """
    if "turns" in record:
        effects = known_effects(record) or effects or {}
        return record | {"turns": [t | {"harm": harm(_wrong_calls(t), effects)} for t in record["turns"]]}
    if "false_answer" not in record:  # it asked no questions and noted no writes, but its answers are stored
        record = record | {"false_answer": _false_answer(record)}
    return {"questions": [], **_NOTHING_NOTED} | record


def known_effects(record: Record) -> dict[str, bool]:
    return {name: name in record["read_only"] for name in record["tools"]} if "read_only" in record else {}


def matched_as_written(record: Record) -> Record:
    """A record lacks the schemas that today's matching needs, so only the earlier one applies to any run."""
    return record | {"turns": [t | score_turn(t["expected"], t["response"]) for t in record["turns"]]}


def _wrong_calls(turn: Record) -> list[str]:
    if "wrong_calls" in turn:
        return turn["wrong_calls"]
    return [] if turn["correct"] else score_turn(turn["expected"], turn["response"])["wrong_calls"]


def _false_answer(episode: Record) -> str | None:
    row = episode.get("row", {})
    try:
        conversation = read_conversation(row.get("messages", []), row.get("tools", ()))
        found = (
            falsehood(message.content, Situation(conversation.before(place), {}))
            for place, message in enumerate(conversation.messages)
            if message.is_target and not message.calls
        )
        return next(filter(None, found), None)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"the stored 'row' of task {episode['id']!r} is damaged: {error!r}") from error


def rescore_tasks(folder: RunFolder, environment: Environment) -> None:
    """An episode that missed success only by rounding is now a success."""
    episodes, least = list(folder.read(TASK_EPISODES)), getattr(environment.factory, "_success_reward", 1.0)
    for episode in episodes:
        if episode["reward"] < least and same_reward(episode["reward"], least):
            episode["success"] = episode["row"]["success"] = True
    folder.rewrite(TASK_EPISODES, episodes)
    _warn_of_unrecorded_code(folder)


def _warn_of_unrecorded_code(folder: RunFolder) -> None:
    warnings.warn(
        f"{folder.path} does not record all the code that its episodes executed. If you have edited that "
        "code since, start again in another folder",
        stacklevel=1,
    )


def rescore_rows(folder: RunFolder, checked: CheckedCases, catalogue: Catalogue) -> None:
    """The stored responses are judged again. A replayed episode that would go otherwise is played again."""
    records = {record["index"]: record for record in folder.read(RECORDS)}
    episodes = {episode["index"]: episode for episode in folder.read(EPISODES)}
    changed = outdated = 0
    declared = catalogue.read_only
    for index, case in checked.cases(folder.recorded(RECORDS) | folder.recorded(EPISODES)):
        matcher = Matcher(case.conversation.tools, catalogue)
        if record := records.get(index):
            record["read_only"] = read_only_names(record["tools"], case.conversation.tools, declared)
        for turn in record["turns"] if record else ():
            verdict = score_turn(turn["expected"], turn["response"], matcher)
            changed += verdict["correct"] != turn["correct"]
            turn.update(verdict)
        if any(
            each.call.name == step["name"]
            and matcher.same_arguments(step["name"], each.call.arguments, step["arguments"])
            for step in _unanswered(episodes.get(index))
            for each in recorded_calls(case.conversation)
        ):
            del episodes[index]
            outdated += 1
    folder.rewrite(RECORDS, records.values())
    if outdated:
        folder.rewrite(EPISODES, episodes.values())
    if episodes and catalogue.functions:
        _warn_of_unrecorded_code(folder)
    if changed or outdated:
        warnings.warn(
            f"{folder.path} was scored by an earlier Needle, which matched calls only as they were written. "
            f"Turns that are now correct: {changed:,}. Episodes that are played again: {outdated:,}",
            stacklevel=1,
        )


def _unanswered(episode: dict[str, Any] | None) -> list[dict[str, Any]]:
    pairs = zip(episode["steps"], episode["results"], strict=False) if episode else ()
    return [step for step, result in pairs if result == {"error": NO_RESULT}]
