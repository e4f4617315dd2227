"""A `Case` is one row's prompts and expected calls, in the same form for every source of data."""

import hashlib
import heapq
import json
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import IO, Any

import numpy as np

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.errors import DataError
from needle.training.data import Example

# The calls that a turn should make. [] means no call, and None means that any call is right.
Expected = list[dict[str, Any]] | None


@dataclass(frozen=True)
class Case:
    id: str
    category: str | None
    where: str
    conversation: Conversation
    targets: list[tuple[int, Expected]]  # Each scored turn's message index and expected calls.
    results: list[Any] | None = None  # What an episode's tools should return, if the row gives it.
    row: dict[str, Any] = field(default_factory=dict)  # As the user gave it.


def case_of(example: Example) -> Case:
    conversation, results, row = example.conversation, example.results, example.row
    targets: list[tuple[int, Expected]] = [
        (place, [call.to_dict() for call in message.calls])
        for place, message in enumerate(conversation.messages)
        if message.is_target
    ]
    return Case(example.id, example.category, example.where, conversation, targets, results, row)


def draw(seed: int, row_id: str) -> int:
    """A row's random sort key for sampling. It does not depend on the other rows in the data."""
    return int.from_bytes(hashlib.blake2b(json.dumps([seed, row_id]).encode(), digest_size=8).digest())


class CheckedCases:
    """Reads and checks all the cases once, and keeps them in `spool` with the hash that identifies them.

    This way memory use stays low, a generator can be the source, and editing the data file during a run
    does not affect the run. `system` is for the cases that have no system prompt.
    """

    def __init__(self, cases: Iterable[Case], spool: IO[bytes], seed: int, system: str | None) -> None:
        self._spool = spool
        draws, strata = array("Q"), array("I")
        self._starts = array("Q")  # of each case's line
        self._tool_lines = array("Q")  # for each case, the start of the first line that has its tools
        first_lines: dict[bytes, int] = {}  # by the hash of the tools
        categories: dict[str | None, int] = {}
        digest = hashlib.sha256()
        self.tool_names: set[str] = set()
        schemas, tools, tool_line = None, "", 0
        for case in cases:
            # Rows often share one large catalogue, so it is written only when it changes.
            previous = tools
            if case.conversation.tools is not schemas:
                schemas = case.conversation.tools
                tools = json.dumps(schemas)
                tool_line = first_lines.setdefault(hashlib.sha256(tools.encode()).digest(), spool.tell())
                self.tool_names.update(schema["name"] for schema in schemas)
            content = json.dumps(_content(case, system))
            line = f"{'' if tools == previous else tools}\t{content}"
            self._starts.append(spool.tell())
            self._tool_lines.append(tool_line)
            spool.write(f"{json.dumps(case.where)}\t{line}\n".encode())
            digest.update(line.encode())
            draws.append(draw(seed, case.id))
            strata.append(categories.setdefault(case.category, len(categories)))
        self.sha256, self.draws, self.strata = digest.hexdigest(), np.asarray(draws), np.asarray(strata)
        if not draws:
            raise DataError("the data has no rows")
        self._refuse_repeated_ids()

    def cases(self, wanted: np.ndarray) -> Iterator[tuple[int, Case]]:
        """Those with the same tools come together, so that the model reads each catalogue once."""
        order = np.argsort(self._tool_lines, kind="stable")
        for tool_line, indices in groupby(order[wanted[order]].tolist(), self._tool_lines.__getitem__):
            tools = tuple(json.loads(self._fields_at(tool_line)[1]))
            for index in indices:
                where, _, content = self._fields_at(self._starts[index])
                yield index, _case(json.loads(content), json.loads(where), tools)

    def _fields_at(self, start: int) -> list[bytes]:
        self._spool.seek(start)
        return self._spool.readline().split(b"\t")

    def _refuse_repeated_ids(self) -> None:
        draws, counts = np.unique(self.draws, return_counts=True)
        if counts.max() > 1:
            sharing = self.cases(self.draws == draws[counts.argmax()])
            (_, first), (_, second) = heapq.nsmallest(2, sharing, key=itemgetter(0))
            raise DataError(f"{second.where}: the id {second.id!r} is already used at {first.where}")


def _content(case: Case, system: str | None) -> dict[str, Any]:
    return {
        "id": case.id,
        "category": case.category,
        "system": system if system and not case.conversation.system else case.conversation.system,
        "messages": [_message_fields(message) for message in case.conversation.messages],
        "targets": case.targets,
        "results": case.results,
    }


def _message_fields(message: Message) -> dict[str, Any]:
    """Stored runs identify their data by a hash of these fields, so a new field appears only when set."""
    later_fields = "context_only", "decision_only", "echo"
    return {key: value for key, value in asdict(message).items() if key not in later_fields or value}


def _case(content: dict[str, Any], where: str, tools: tuple[dict[str, Any], ...]) -> Case:
    messages = tuple(
        Message(**entry | {"calls": tuple(Call(**call) for call in entry["calls"])})
        for entry in content.pop("messages")
    )
    return Case(where=where, conversation=Conversation(tools, messages, content.pop("system")), **content)
