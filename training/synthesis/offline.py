"""Derives rows from examples by rule, without a model or a network."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from needle.agent.chat.conversation import Conversation
from needle.errors import DataError
from needle.training.data import Example, read_examples
from needle.training.data.arrow_nulls import Schema
from needle.training.data.families import origin
from needle.training.synthesis.catalogues import with_distractors, without_tool
from needle.training.synthesis.mentions import mentions
from needle.training.synthesis.missing import with_value_missing
from needle.training.synthesis.negation import negated
from needle.training.synthesis.out_of_range import with_value_out_of_range
from needle.training.synthesis.renaming import declared_names, renamed, result_words
from needle.training.synthesis.rows import Row, Seen, Skipped, as_row
from needle.training.synthesis.source import Skip, SourceData, require_simple_tools
from needle.training.synthesis.values import value_variants


def _with_other_values(conversation: Conversation, source: SourceData, rng: Random) -> Conversation:
    require_simple_tools(conversation)
    for variant in value_variants(conversation, source.observed, 1, rng):
        return variant
    raise Skip("it copies no value, or a result, call or answer may depend on the value")


KINDS: dict[str, Callable[[Conversation, SourceData, Random], Conversation]] = {
    "values": _with_other_values,
    "renamed": renamed,
    "distractors": with_distractors,
    "no_tool": without_tool,
    "negated": negated,
    "missing_value": with_value_missing,
    "out_of_range": with_value_out_of_range,
}
_SAME_RESULTS = ("renamed", "distractors")
_SPARE_TRIES = 3


def derived_rows(
    examples: Sequence[Example],
    pool: Sequence[Schema],
    kinds: Sequence[str],
    copies: int,
    seed: int,
    skipped: Skipped,
) -> Iterator[Row]:
    conversations = [example.conversation for example in examples]
    source, seen = SourceData(conversations, pool), Seen(conversations)
    places: dict[str, str] = {}
    for example in examples:
        if example.id in places:
            raise DataError(f"{example.where}: id {example.id!r} is already used at {places[example.id]}")
        places[example.id] = example.where
        if example.is_failed_episode:
            skipped["example", "it is a failed episode"] += 1
            continue
        for kind in kinds:
            rng = Random(f"{seed}:{kind}:{example.id}")
            rows, reason = _rows_of_kind(example, kind, copies, source, seen, rng)
            yield from rows
            if not rows:
                skipped[kind, reason] += 1


def _rows_of_kind(
    example: Example, kind: str, copies: int, source: SourceData, seen: Seen, rng: Random
) -> tuple[list[Row], str]:
    """Up to `copies` rows, and the reason why the last failed attempt was skipped."""
    rows: list[Row] = []
    reason, failures = "", 0
    while len(rows) < copies and failures <= _SPARE_TRIES + len(rows):
        try:
            conversation = KINDS[kind](example.conversation, source, rng)
            row = as_row(f"{example.id}/{kind}-{len(rows) + 1}", kind, conversation)
            row["derived_from"] = origin(example)
            if kind in _SAME_RESULTS and example.results is not None:
                row["results"] = _unchanged_results(example, conversation)
            _check(row, conversation, seen)
        except Skip as skip:
            reason, failures = str(skip), failures + 1
            continue
        rows.append(row)
    return rows, reason


def _unchanged_results(example: Example, derived: Conversation) -> list[Any] | None:
    gone = declared_names(example.conversation) - declared_names(derived)
    if any(mentions(name, result_words(example.results)) for name in gone):
        raise Skip("its expected results name a tool or parameter that would change")
    return example.results


def _check(row: Row, conversation: Conversation, seen: Seen) -> None:
    if not conversation.tools:
        raise Skip("it has no tools")
    try:
        next(read_examples([row]))
    except DataError:
        raise Skip("the new row does not fit its schemas") from None
    if not seen.add(conversation):
        raise Skip("the new row repeats another")
