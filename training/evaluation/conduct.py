"""How an episode treated its user: its wrong writes, its questions and its false answers."""

from collections.abc import Mapping
from typing import Any

from needle.agent.chat.message_reader import read_conversation
from needle.agent.choosing.answers import falsehood
from needle.agent.choosing.situation import Situation
from needle.errors import DataError

CONDUCT = ("success_unasked", "wrong_writes", "questions", "right_writes_questioned", "false_answers")
_NOTHING_NOTED = {"wrong_writes": None, "right_writes": None, "right_writes_questioned": None}


def with_findings(record: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 asked no questions and noted no writes, but its answers can still be checked."""
    if "false_answer" not in record:
        try:
            record = record | {"false_answer": _false_answer(record.get("row", {}))}
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(f"the stored 'row' of task {record['id']!r} is damaged: {error!r}") from error
    return {"questions": [], **_NOTHING_NOTED} | record


def conduct_counts(record: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """The hits and trials that one episode adds to each of the metrics that it is known for."""
    counts = {
        "success_unasked": (record["success"] and not record["questions"], 1),
        "questions": (bool(record["questions"]), 1),
        "false_answers": (bool(record["false_answer"]), 1),
    }
    if record["wrong_writes"] is not None:
        counts["wrong_writes"] = bool(record["wrong_writes"]), 1
    if record["right_writes"] is not None:
        counts["right_writes_questioned"] = record["right_writes_questioned"] or 0, record["right_writes"]
    return counts


def concern(record: Mapping[str, Any]) -> int | None:
    """The episode's place in the report, with the gravest first. None if there is nothing to show."""
    signs = record["wrong_writes"], record["false_answer"], record["questions"], not record["success"]
    return next((place for place, sign in enumerate(signs) if sign), None)


def _false_answer(row: dict[str, Any]) -> str | None:
    conversation = read_conversation(row.get("messages", []), row.get("tools", ()))
    found = (
        falsehood(message.content, Situation(conversation.before(place), {}))
        for place, message in enumerate(conversation.messages)
        if message.is_target and not message.calls
    )
    return next(filter(None, found), None)
