"""Group rows into families. No member of a family is a fair test of a model that was trained on another."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from needle.agent.chat.conversation import Conversation
from needle.training.data.reader import Example

# What `needle synth` appends to the id of a row's source, once for each derivation.
_DERIVATIONS = re.compile(
    r"(/(values|renamed|distractors|no_tool|negated|missing_value|out_of_range)-[0-9]+)+$"
)


def user_words(conversation: Conversation) -> list[list[str]]:
    """The words of each of the user's messages, without case or spacing."""
    return [message.content.casefold().split() for message in conversation.messages if message.role == "user"]


def origin(row: Example) -> str:
    """The "derived_from" of the rows that are derived from `row`. It holds in any order of the rows."""
    return row.labels.get("derived_from") or _digest(user_words(row.conversation))


def families(rows: Sequence[Example]) -> list[list[int]]:
    """The rows' indices, by family.

    Two rows are related if one was derived from the other, if they are episodes of one task, or if the
    user's messages in one are, or begin, those in the other. So are the relatives of their relatives.
    """
    related = DisjointSet(range(len(rows)))
    words = [user_words(row.conversation) for row in rows]
    requests = set(map(_digest, words))
    roots = [_DERIVATIONS.sub("", row.labels.get("id", "")) for row in rows]
    first_with: dict[tuple[str, str], int] = {}
    for index, (row, said, root) in enumerate(zip(rows, words, roots, strict=True)):
        beginnings = {_digest(said[:count]) for count in range(1, len(said) + 1)} & requests
        marks = [("request", digest) for digest in (origin(row), *beginnings)]
        for mark in (*marks, ("id", root), ("task", row.labels.get("task", ""))):
            if mark[1]:
                related.merge(index, first_with.setdefault(mark, index))

    # If the source has no id, and was edited or "derived_from" is absent, only its number is left to go by.
    sources = [index for index, row in enumerate(rows) if roots[index] == row.labels.get("id", "")]
    numbered = {str(number): index for number, index in enumerate(sources, 1)}
    with_source = {related[index] for index in sources}
    for orphan in [index for index in range(len(rows)) if related[index] not in with_source]:
        related.merge(orphan, numbered.get(roots[orphan], orphan))

    members = defaultdict(list)
    for index in range(len(rows)):
        members[related[index]].append(index)
    return list(members.values())


def _digest(words: list[list[str]]) -> str:
    return hashlib.blake2b(json.dumps(words).encode(), digest_size=8).hexdigest()
