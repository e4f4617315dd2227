"""Gives today's scores to a run that matched calls only as they were written, so that it can resume."""

import warnings
from typing import Any

from needle.agent.catalogue import Catalogue
from needle.training.evaluation.checked_cases import CheckedCases
from needle.training.evaluation.folder import EPISODES, RECORDS, RunFolder
from needle.training.evaluation.harm import read_only_names
from needle.training.evaluation.matching import Matcher
from needle.training.evaluation.replay import NO_RESULT, recorded_calls
from needle.training.evaluation.scoring import score_turn


def rescore(folder: RunFolder, checked: CheckedCases, catalogue: Catalogue) -> None:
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
        warnings.warn(
            f"{folder.path} does not record the code that its episodes executed. If you have edited the "
            "tools since, start again in another folder",
            stacklevel=1,
        )
    if changed or outdated:
        warnings.warn(
            f"{folder.path} was scored by an earlier Needle, which matched calls only as they were written. "
            f"Turns that are now correct: {changed:,}. Episodes that are played again: {outdated:,}",
            stacklevel=1,
        )


def _unanswered(episode: dict[str, Any] | None) -> list[dict[str, Any]]:
    pairs = zip(episode["steps"], episode["results"], strict=False) if episode else ()
    return [step for step, result in pairs if result == {"error": NO_RESULT}]
