"""Explore by picking another entry of a tool's result than the one that the model picked.

A model that always takes the first id of a list gives the other ids less probability than it gives to
misspellings of that one, so branching by probability alone seldom reaches them.
"""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from needle.agent.chat.chat_format import ChatFormat
from needle.agent.decoding.response import calls_of
from needle.model.engine.request import allows, single_token_mask
from needle.training.environments.branching import LEAST_PROBABILITY, Attempt, Path
from needle.training.environments.sampled_turn import Branch, SampledTurn

_MOST_ENTRIES = 256
_LONGEST_VALUE = 200  # characters
_WORD_KINDS = r"\d+", r"[^\W\d]+", r"(?=\w*\d)(?=\w*[^\W\d])\w+"  # digits, letters, or both
_JSON_SCALAR = r'\s*:\s*(?:"((?:[^"\\]|\\.)*)"|(-?\d[\d.]*))'


def another_entry(attempts: Sequence[Attempt], chat_format: ChatFormat) -> tuple[Path, Branch] | None:
    """The turns to replay, and a branch on which the model chooses among the entries that are still untried.

    The earliest call comes first, because a wrong action may not be undone later.
    """
    turns = [turn for attempt in attempts for turn in attempt.turns]
    worked = [
        (attempt.turns[:index], turn)
        for attempt in attempts
        for index, (turn, executed) in enumerate(zip(*attempt, strict=True))
        if executed and not executed[0].failed and calls_of(turn.response)
    ]
    for path, turn in sorted(worked, key=lambda each: (len(each[0]), len(calls_of(each[1].response)))):
        known = [other for other in turns if other.answers(turn.request)]
        for name in calls_of(turn.response)[0]["arguments"]:
            if branch := _branch_at_argument(turn, name, known, chat_format):
                return path, branch
    return None


def similar_values(value: str, result: str) -> list[str]:
    """The other values of `result` that have the same JSON key as `value`, or else the same pattern."""
    by_key = defaultdict(list)
    for key, text, number in re.findall(r'"([\w -]+)"' + _JSON_SCALAR, result):
        by_key[key].append(text or number)
    found = next((values for values in by_key.values() if value in values), None)
    if found is None:
        found = re.findall(rf"(?<!\w){_pattern(value)}(?!\w)", result)
    others = [other for other in dict.fromkeys(found) if other != value]
    return others[:_MOST_ENTRIES] if value in found else []


def _pattern(value: str) -> str:
    """It matches the separators of `value`, and between them numbers, codes or words where that has them."""
    parts = re.split(r"(\w+)", value)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (next(kind for kind in _WORD_KINDS if re.fullmatch(kind, word)) for word in parts[1::2])
    return "".join(parts)


def _branch_at_argument(
    turn: SampledTurn, name: str, known: Sequence[SampledTurn], chat_format: ChatFormat
) -> Branch | None:
    call, calls = calls_of(turn.response)[0], [calls_of(other.response) for other in known]
    tried = {str(only[0]["arguments"].get(name)) for only in calls if [call["name"]] == _names(only)}
    value = _copied_text(call["arguments"][name], turn)
    others = [other for other in _alternatives(value, turn) if other not in tried] if value else []
    tokens_at: dict[int, set[int]] = defaultdict(set)
    for position, token in _first_changes(turn, name, value, others, chat_format):
        written = (*turn.tokens[:position], token)
        if allows(turn.masks[position], token) and all(o.tokens[: position + 1] != written for o in known):
            tokens_at[position].add(token)
    if not tokens_at:
        return None
    position = min(tokens_at)
    masks = [single_token_mask(token, len(turn.masks[position])) for token in tokens_at[position]]
    # The probability of these tokens is unknown. Training computes its own, so only later branches read this.
    return Branch(turn, position, np.bitwise_or.reduce(masks), LEAST_PROBABILITY)


def _names(calls: Sequence[Any]) -> list[str]:
    return [call["name"] for call in calls]


def _copied_text(value: Any, turn: SampledTurn) -> str:
    """The value as a call spells it. It is empty if the value cannot be an entry, or the user gave it."""
    if type(value) not in (str, int):
        return ""
    text = json.dumps(value, ensure_ascii=False).removeprefix('"').removesuffix('"')
    asked = (message.content for message in turn.request.conversation.messages if message.role == "user")
    is_given = any(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", words) for words in asked)
    return "" if is_given or len(text) > _LONGEST_VALUE else text


def _alternatives(value: str, turn: SampledTurn) -> list[str]:
    """From the latest result that lists the value among others."""
    results = [message.content for message in turn.request.conversation.messages if message.role == "tool"]
    return next(filter(None, (similar_values(value, result) for result in reversed(results))), [])


def _first_changes(
    turn: SampledTurn, name: str, value: str, others: Sequence[str], chat_format: ChatFormat
) -> Iterator[tuple[int, int]]:
    """For each of `others` in place of the argument's value, the first changed position and its token."""
    pieces = [chat_format.reader_bytes([token]) for token in turn.tokens]
    text, starts = b"".join(pieces), list(accumulate(map(len, pieces), initial=0))
    found = re.search(rb"\b%b\b\W.*?(%b)" % (re.escape(name.encode()), re.escape(value.encode())), text, re.S)
    if not found:
        return
    start, end = found.span(1)
    # The tokens on either side are encoded again too, because another value may merge with them.
    first, last = bisect_right(starts, start - 1) - 1, bisect_right(starts, end)
    before, after = text[starts[first] : start], text[end : starts[min(last, len(pieces))]]
    for other in others:
        changed = (before + other.encode() + after).decode(errors="ignore")
        pairs = zip(
            chat_format.tokenizer.encode(changed, continuation=True), turn.tokens[first:], strict=False
        )
        if change := next(((at, new) for at, (new, old) in enumerate(pairs, first) if new != old), None):
            yield change
