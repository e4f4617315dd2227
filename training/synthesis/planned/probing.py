"""Makes the calls of an exploration, each in a new session, and remembers what they showed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from needle.agent.chat.conversation import Call
from needle.agent.choosing.effects import names_an_action
from needle.agent.choosing.results import read_result
from needle.agent.execution import Outcome
from needle.errors import DataError
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import parameter_schemas
from needle.training.synthesis.planned.arguments import form_of
from needle.training.synthesis.planned.sandbox import Sandbox

_SEARCH_SEEDS = ("", "a", "e", "o", "1")  # most records match one of these
_MOST_MEMBERS = 8  # of an enum, that a listing is tried with


class Prober:
    def __init__(self, sandbox: Sandbox, estimated_reads: Sequence[str]):
        self.sandbox, self._estimated_reads = sandbox, estimated_reads
        self.results: dict[str, list[str]] = defaultdict(list)  # of each tool's successful calls
        self.errors: dict[str, str] = {}  # each tool's first
        self.changing: set[str] = set()  # the tools that were seen to change an instance's attributes
        self._at_start: list[tuple[Call, str]] = []  # what every new instance lists, unless they share data

    def survey(self) -> dict[str, list[str]]:
        """For each tool, the results of the calls that might list records. Likely reads go first."""
        listed: dict[str, list[str]] = {tool["name"]: [] for tool in self.sandbox.schemas}
        for tool in sorted(self.sandbox.schemas, key=lambda tool: tool["name"] not in self._estimated_reads):
            for call in self._listing_calls(tool) if tool["name"] in self.sandbox.runnable else ():
                if outcome := self.succeeding(call):
                    listed[call.name].append(outcome.text)
                    self._note_if_a_steady_list(call, outcome.text)
        return listed

    def succeeding(self, call: Call) -> Outcome | None:
        with self.sandbox.session() as session:
            before, outcome = session.state(), session.execute(call)
            has_changed = session.state() != before
        if outcome is None or outcome.has_failed:
            self.errors.setdefault(call.name, outcome.text if outcome else "")
            return None
        if call.name not in self._estimated_reads:
            self._refuse_shared_state(call)
        self.changing |= {call.name} if has_changed else set()
        self.results[call.name].append(outcome.text)
        return outcome

    def only_reads(self, name: str) -> bool:
        """The estimate from its name stands if no attribute ever changes, or if every call changes one."""
        if name in self.sandbox.declared or not self.changing or self.changing >= self.results.keys():
            return name in self._estimated_reads
        # A tool that only sends a message changes no attribute either.
        tables = (table for text in self.results.get(name, ()) for table in read_result(text).tables)
        shows_records = any(len(table.records) > 1 or len(table.records[0]) > 3 for table in tables)
        is_like_a_read = name in self._estimated_reads or (shows_records and not names_an_action(name))
        return is_like_a_read and name not in self.changing

    def _note_if_a_steady_list(self, call: Call, text: str) -> None:
        is_list = any(len(table.records) > 1 for table in read_result(text).tables)
        is_new = all(known.name != call.name for known, _ in self._at_start)
        if self.sandbox.has_instances and is_list and is_new and self._text(call) == text:
            self._at_start.append((call, text))

    def _refuse_shared_state(self, made: Call) -> None:
        if any(
            self._text(call) != text for call, text in self._at_start if call.name not in self.sandbox.hung
        ):
            raise DataError(
                f"the call {made.name}({made.arguments}) changed what a new instance shows, so exploring has "
                "stopped. Give each instance a copy of the data, or use --tools (tools=), which only reads"
            )

    def _text(self, call: Call) -> str:
        return outcome.text if (outcome := self.sandbox.trial(call)) else ""

    def _listing_calls(self, tool: Schema) -> Iterator[Call]:
        required = tool["parameters"].get("required", [])
        if not required:
            yield Call(tool["name"], {})
        for name, schema in parameter_schemas(tool).items():
            if set(required) <= {name}:
                is_text = required and schema.get("type") == "string" and form_of(tool, name) == "free"
                values = schema.get("enum", _SEARCH_SEEDS if is_text else ())[:_MOST_MEMBERS]
                yield from (Call(tool["name"], {name: value}) for value in values if value is not None)
