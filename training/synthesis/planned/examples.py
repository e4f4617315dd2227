"""The user's own few requests, whose words the written ones follow."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from needle.agent.catalogue import Catalogue
from needle.errors import DataError
from needle.training.data import Example, read_examples
from needle.training.data.arrow_nulls import Schema

if TYPE_CHECKING:
    from needle.training.synthesis.planned.requests import RequestWriter

MAX_EXAMPLES = 1_000
_MOST_CHARS = 300  # of a request that a brief shows


class OwnRequest(NamedTuple):
    text: str
    row: Example | None = None  # if the user gave its calls too


def read_own_requests(source: Any, tools: Sequence[Schema]) -> list[OwnRequest]:
    """`source` is data rows, a list of strings, or a .txt file with a request on each line."""
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".txt"):
        try:
            source = Path(source).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise DataError(f"{source} cannot be read as UTF-8 text: {error}") from None
    if isinstance(source, list | tuple) and all(isinstance(each, str) for each in source):
        found = [OwnRequest(text.strip()) for text in source if text.strip()]
    else:
        rows = () if source is None else read_examples(source, Catalogue(tuple(tools)))
        found = [
            OwnRequest(row.conversation.messages[0].content, row) for row in rows if not row.is_failed_episode
        ]
    if source is not None and not 0 < len(found) <= MAX_EXAMPLES:
        raise DataError(f"the examples must be 1 to {MAX_EXAMPLES:,} requests, not {len(found):,}")
    return found


def by_tool(
    requests: Sequence[OwnRequest], tools: Sequence[Schema], writer: "RequestWriter"
) -> dict[str, list[str]]:
    """Each request under the last tool that serves it. A model chooses for those that have no calls."""
    short = [each for each in requests if len(each.text) <= _MOST_CHARS]
    unlabelled = [each.text for each in short if not each.row]
    read = dict(zip(unlabelled, writer.read([(tools, text) for text in unlabelled]), strict=True))
    found = defaultdict(list)
    for text, row in short:
        name = _last_tool(row) if row else read[text].get("name")
        if name:
            found[name].append(" ".join(text.split()))
    return dict(found)


def _last_tool(row: Example) -> str | None:
    calls = (call for message in reversed(row.conversation.exchanges()[0]) for call in message.calls[-1:])
    return next((call.name for call in calls), None)
