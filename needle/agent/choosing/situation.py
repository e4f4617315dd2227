"""What is known when a turn is written: the request, the calls so far, and the records that they showed."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from needle.agent.chat.conversation import Call, Conversation
from needle.agent.choosing.dates import ISO_DAY, meant_days
from needle.agent.choosing.effects import is_read_only
from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.results import Shown, Table, read_result
from needle.agent.choosing.words import numbers, terms
from needle.agent.planning import is_mentioned
from needle.agent.retrieval.texts import details, shortened, spelled

_ID = re.compile(r"\b(ids?|uuid|identifiers?)\b|^\w+ (no|ref)$|^ref$", re.I)
_ID_LIKE = re.compile(r"\b(key|ref|reference|no|number|code|slug|sku|handle)$")
_SEARCHING = "search find lookup look grep query"


class Step(NamedTuple):
    call: Call
    result: Shown
    is_read_only: bool


class Reference(NamedTuple):
    """The record that an argument names."""

    table: Table
    place: int
    field: str

    @property
    def record(self) -> dict[str, Any]:
        return self.table.records[self.place]


class Situation:
    def __init__(self, conversation: Conversation, declared: Mapping[str, bool]):
        """`declared` says, for the tools whose authors have said so, whether they only read."""
        self.conversation, self._declared = conversation, declared
        self.tools = {tool["name"]: tool for tool in conversation.tools}
        self.request = ""  # the user's latest words
        self.steps: list[Step] = []  # since those words
        self.earlier_steps: list[Step] = []
        pending: list[Call] = []
        for message in conversation.messages:
            if message.role == "user":
                self.request, pending = shortened(message.content), []
                self.earlier_steps, self.steps = [*self.earlier_steps, *self.steps], []
            elif message.role == "assistant":
                pending = list(message.calls)
            elif pending:
                call = pending.pop(0)
                self.steps.append(Step(call, read_result(message.content), self.only_reads(call.name)))

    def only_reads(self, name: str) -> bool:
        return name in self.tools and is_read_only(self.tools[name], self._declared)

    @cached_property
    def asked(self) -> str:
        """All that the user and the system prompt have said."""
        said = (message.content for message in self.conversation.messages if message.role == "user")
        return "\n".join([self.conversation.system or "", *said])

    @cached_property
    def known(self) -> str:
        """That, and the results. An error may only repeat a value that the model invented."""
        results = [self._news(step) for step in (*self.earlier_steps, *self.steps)]
        answers = (message.content for message in self.conversation.messages if message.role == "assistant")
        return "\n".join([self.asked, *results, *answers])

    @cached_property
    def changes(self) -> list[Step]:
        """The steps since the request that may have changed something."""
        return [step for step in self.steps if not (step.is_read_only or step.result.failed)]

    @cached_property
    def standing_failures(self) -> list[Step]:
        """The steps that have failed since the last change, which may have removed what stood in the way."""
        since = takewhile(lambda step: step not in self.changes, reversed(self.steps))
        return [step for step in since if step.result.failed]

    @cached_property
    def tables(self) -> list[Table]:
        """The latest first."""
        steps = reversed([*self.earlier_steps, *self.steps])
        return [table for step in steps if not step.result.failed for table in step.result.tables]

    @cached_property
    def has_records(self) -> bool:
        """Whether the tools manage records: some list or search them, and others act on one by its id."""
        reads = [name for name in self.tools if self.only_reads(name)]
        keys = [(name, key) for name in self.tools if name not in reads for key in self.required(name)[:1]]
        uses = Counter(key for _, key in keys)
        has_ids = any(self.looks_like_id(name, key) or uses[key] > 2 for name, key in keys)
        return has_ids and any(not self.required(name) or self.is_search(name) for name in reads)

    @cached_property
    def meant_days(self) -> tuple[str, ...]:
        return meant_days(self.request, self.conversation.system or "")

    def misdated(self, call: Call) -> list[str]:
        """The arguments with a day that the request's words neither mean nor spell."""
        return [
            key
            for key, value in call.arguments.items()
            if self.meant_days and isinstance(value, str) and (day := ISO_DAY.match(value))
            if day[0] not in self.meant_days and day[0] not in self.request
        ]

    def is_meant_day(self, value: Any) -> bool:
        return isinstance(value, str) and value[:10] in self.meant_days

    def is_search(self, name: str) -> bool:
        return self.only_reads(name) and not terms(name).isdisjoint(terms(_SEARCHING))

    def reference(self, value: Any) -> Reference | None:
        if type(value) not in (str, int):
            return None
        found = [Reference(table, *place) for table in self.tables if (place := table.find(value))]
        return max(found, key=lambda each: len(each.table.records) > 1, default=None)

    def parameter(self, name: str, key: str) -> dict[str, Any]:
        schema = self._tool(name)["parameters"].get("properties", {}).get(key)
        return schema if isinstance(schema, dict) else {}

    def required(self, name: str) -> list[str]:
        return self._tool(name)["parameters"].get("required", [])

    def is_id(self, name: str, key: str) -> bool:
        schema = self.parameter(name, key)
        return "enum" not in schema and any(
            map(_ID.search, (spelled(key), schema.get("description", "")[:60]))
        )

    def looks_like_id(self, name: str, key: str) -> bool:
        """Also true of names such as "code" and "number", which may be something else."""
        return self.is_id(name, key) or bool(_ID_LIKE.search(spelled(key)))

    def identifiers(self, call: Call) -> list[str]:
        """The arguments that say which record the call is about."""
        return [
            key
            for at, (key, value) in enumerate(call.arguments.items())
            if type(value) in (str, int)
            and (
                self.looks_like_id(call.name, key)
                or (not at and key in self.required(call.name) and self._names_a_listed_record(value))
            )
        ]

    def has_unknown_id(self, call: Call) -> bool:
        """Whether nobody has stated one of its ids. "job 14" states J-14, and a phrase is no id."""
        for key, argument in call.arguments.items():
            if not (self.is_id(call.name, key) and key in self.required(call.name)):
                continue
            for value in argument if isinstance(argument, list) else [argument]:
                if type(value) not in (str, int) or self.reference(value):
                    continue
                digits = numbers(terms(str(value)))
                is_stated = is_mentioned(value, self.known) or (digits and digits <= terms(self.asked))
                if not is_stated or (" " in str(value) and not digits):
                    return True
        return False

    def checks_for(self, call: Call) -> list[Call]:
        """The reads of the same record that must come before an action: for "if ...", or for "is it ...?"."""
        cues = cues_of(self.request)
        if self.steps or self.only_reads(call.name) or not (cues.condition or cues.yes_no):
            return []
        reads = ((name, self.required(name)) for name in self.tools if self.only_reads(name))
        return [
            Call(name, {key: call.arguments[key] for key in keys})
            for name, keys in reads
            if keys and call.arguments.keys() >= set(keys)
        ]

    def has_word_as_id(self, call: Call) -> bool:
        """A plain word may be a slug, but is more often the user's description of the record."""
        values = (
            call.arguments[key] for key in self.identifiers(call) if not self.reference(call.arguments[key])
        )
        return any(isinstance(value, str) and not re.search(r"[\d_@./-]", value) for value in values)

    def description_of(self, call: Call, key: str) -> frozenset[str]:
        """The terms of the request that describe the record, and neither the action nor its other values."""
        others = json.dumps(
            [value for other, value in call.arguments.items() if other != key], ensure_ascii=False
        )
        return terms(self.request) - terms(others) - terms(call.name)

    def tool_terms(self, name: str) -> frozenset[str]:
        tool = self._tool(name)
        return terms(f"{name} {tool['description'][:400]} {details(tool)}")

    def relevance(self, name: str) -> float:
        """How well a tool's words match the request."""
        wanted = terms(self.request)
        return 2 * len(wanted & terms(name)) + len(wanted & self.tool_terms(name))

    def _tool(self, name: str) -> dict[str, Any]:
        """An earlier call may be to a tool that is no longer shown."""
        return self.tools.get(name) or {"description": "", "parameters": {}}

    def _names_a_listed_record(self, value: Any) -> bool:
        reference = self.reference(value)
        return reference is not None and len(reference.table.records) > 1

    def _news(self, step: Step) -> str:
        text = step.result.text
        for value in step.call.arguments.values() if step.result.failed else ():
            if type(value) in (str, int) and value != "":
                text = re.sub(rf"(?<!\w){re.escape(str(value))}(?!\w)", " ", text)
        return text
