"""Executes a world's tools, and records what each call revealed and changed.

A world is JSON. Its `tables` and `readings` hold its state, its `behaviours` say what each tool does, its
`failures` make chosen calls fail, and its `shapes` say how results are written. A *fact* is a string that
names something which a call has revealed or done. Goals are stated in facts, so any way to learn one counts.
"""

import copy
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from needle.training.default_adapter.worlds import shapes

Record = dict[str, Any]


class Change(NamedTuple):
    tool: str
    fact: str
    known: frozenset[str]  # the facts that the model had seen when it wrote the call


class ToolFailure(Exception):
    """A tool's error, which the model reads as the call's result."""


def field_fact(table: str, record: Record, field: str) -> str:
    return f"{table}/{record['id']}/{field}"


def table_fact(table: str) -> str:
    return f"{table}/all"


def failure_fact(tool: str) -> str:
    return f"failed/{tool}"


def call_fact(behaviours: Mapping[str, Any], name: str, arguments: Mapping[str, Any]) -> str:
    """The fact that a call has succeeded. Case matters only in text that must be copied."""

    def comparable(value: Any) -> Any:
        if isinstance(value, list):
            return sorted(map(comparable, value), key=str)
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return value.casefold() if isinstance(value, str) else value

    copied = behaviours[name].get("copies")
    values = {key: value if key == copied else comparable(value) for key, value in arguments.items()}
    return json.dumps([name, values], sort_keys=True)


class Simulation:
    def __init__(self, world: Mapping[str, Any]):
        self.behaviours = world["behaviours"]
        self.facts: set[str] = set()
        self.changes: list[Change] = []
        self.results: list[Any] = []
        self._tables = copy.deepcopy(world["tables"])
        self._readings, self._failures, self._shapes = world["readings"], world["failures"], world["shapes"]
        self._known_at_turn: frozenset[str] | None = None

    def start_turn(self) -> None:
        """The calls of one turn are written together, so none of them can use another's result."""
        self._known_at_turn = frozenset(self.facts)

    def call(self, name: str, /, **arguments: Any) -> Any:
        try:
            result = self._execute(name, arguments)
        except ToolFailure as failure:
            self.results.append(str(failure))
            if self._shapes["error"] == "raised":
                raise
            return shapes.error(self._shapes["error"], str(failure))
        self.results.append(result)
        return result

    def _execute(self, name: str, arguments: dict[str, Any]) -> Any:
        behaviour, fact = self.behaviours[name], call_fact(self.behaviours, name, arguments)
        for failure in self._failures:
            if failure["call"] in (name, fact) and failure["until"] not in self.facts:
                self.facts.add(failure_fact(name))
                raise ToolFailure(failure["message"])
        references = behaviour.get("references", {})
        records = [self._find(table, arguments.get(key)) for key, table in references.items()]
        result: Any
        match behaviour["does"]:
            case "list":
                result = self._list(behaviour, arguments, records)
            case "get":
                result = self._get(behaviour, records[0])
            case "read":
                result = shapes.value(self._shapes["value"], **self._readings[behaviour["reading"]])
            case _:
                known = frozenset(self.facts) if self._known_at_turn is None else self._known_at_turn
                self.changes.append(Change(name, fact, known))
                result = self._change(behaviour, arguments, records)
        self.facts.add(fact)
        return result

    def _find(self, name: str, key: Any) -> Record:
        table = self._tables[name]
        for record in table["records"]:
            if str(record["id"]).casefold() == str(key).casefold():
                if not record.get("absent"):
                    return record
                self.facts.add(field_fact(name, record, "id"))
        raise ToolFailure(self._shapes["not_found"].format(noun=table["noun"], key=key))

    def _list(self, behaviour: Mapping[str, Any], arguments: dict[str, Any], owners: list[Record]) -> Any:
        name = behaviour["table"]
        table = self._tables[name]
        found = [record for record in table["records"] if not owners or record["owner"] == owners[0]["id"]]
        if "searches" in behaviour:
            words = str(arguments.get(behaviour["searches"], "")).casefold().split()
            found = [
                r for r in found if all(w in f"{r['name']} {r.get('kind', '')}".casefold() for w in words)
            ]
        if len(found) == len(table["records"]):
            self.facts.add(table_fact(name))
        # A list that would have held an absent record reveals that it does not exist.
        self.facts.update(field_fact(name, record, "id") for record in found)
        rows = [self._show(name, record, table["listed"]) for record in found if not record.get("absent")]
        return shapes.rows(self._shapes["rows"], table["plural"], rows)

    def _get(self, behaviour: Mapping[str, Any], record: Record) -> Any:
        [name] = behaviour["references"].values()
        table = self._tables[name]
        if field := behaviour.get("field"):
            [(key, value)] = self._show(name, record, [field]).items()
            return shapes.value(self._shapes["value"], key, value, behaviour["unit"])
        fields = [field for field in table["keys"] if field in record]
        return shapes.record(self._shapes["record"], table["noun"], self._show(name, record, fields))

    def _change(self, behaviour: Mapping[str, Any], arguments: dict[str, Any], records: list[Record]) -> Any:
        if name := behaviour.get("adds_to"):
            table = self._tables[name]
            wanted = str(arguments.get("name"))
            awaited = (r for r in table["records"] if r.get("absent") and r["name"].lower() == wanted.lower())
            if (record := next(awaited, None)) is None:
                record = {"id": table["spare_id"], "name": wanted, "owner": None}
                table["records"].append(record)
            record["absent"] = False
            return shapes.record(
                self._shapes["record"], table["noun"], self._show(name, record, ["id", "name"])
            )
        if records:
            records[0] |= behaviour.get("sets", {})
            records[0] |= {field: arguments.get(key) for field, key in behaviour.get("stores", {}).items()}
        return shapes.done(self._shapes["done"], behaviour.get("sets", {}).get("status", "done"))

    def _show(self, name: str, record: Record, fields: list[str]) -> dict[str, Any]:
        self.facts.update(field_fact(name, record, field) for field in fields)
        return {self._tables[name]["keys"][field]: record.get(field) for field in fields}
