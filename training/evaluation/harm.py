"""Tells a wrong call that may change something from one that only reads."""

from collections.abc import Iterable, Mapping
from typing import Any

from needle.agent.choosing.effects import is_read_only
from needle.training.evaluation.scoring import score_turn

WRONG_WRITE, WRONG_READ = "wrong_write", "wrong_read"


def read_only_names(
    offered: Iterable[str], schemas: Iterable[dict[str, Any]], declared: Mapping[str, bool]
) -> list[str]:
    names = set(offered)
    return [tool["name"] for tool in schemas if tool["name"] in names and is_read_only(tool, declared)]


def known_effects(record: dict[str, Any]) -> dict[str, bool]:
    """Whether each of the row's tools only reads. A record of release 0.1.0 does not say."""
    return {name: name in record["read_only"] for name in record["tools"]} if "read_only" in record else {}


def wrong_calls(turn: dict[str, Any]) -> list[str]:
    """If the record does not list them, they are found by matching the calls as they were written."""
    if "wrong_calls" in turn:
        return turn["wrong_calls"]
    return [] if turn["correct"] else score_turn(turn["expected"], turn["response"])["wrong_calls"]


def harm(called: list[str], effects: Mapping[str, bool]) -> str | None:
    """The worst of a turn's wrong calls. A tool that is not in `effects` is judged by its name."""
    if not called:
        return None
    tools: Iterable[dict[str, Any]] = ({"name": name, "description": "", "parameters": {}} for name in called)
    return WRONG_READ if all(is_read_only(tool, effects) for tool in tools) else WRONG_WRITE


def turns_with_harm(record: dict[str, Any]) -> list[dict[str, Any]]:
    effects = known_effects(record)
    return [turn | {"harm": harm(wrong_calls(turn), effects)} for turn in record["turns"]]
