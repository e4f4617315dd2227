"""Runs the tools to learn their records, which of them only read, and which field feeds which parameter."""

from collections.abc import Sequence
from random import Random
from typing import Any

from needle.agent.choosing.effects import is_read_only
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.planned.arguments import Arguments
from needle.training.synthesis.planned.linking import Links
from needle.training.synthesis.planned.probing import Prober
from needle.training.synthesis.planned.records import (
    Collection,
    Reference,
    collections_in,
    is_named,
    lone_record,
    noun_for,
)
from needle.training.synthesis.planned.sandbox import Sandbox


class Exploration:
    def __init__(self, sandbox: Sandbox, arguments: Arguments, seed: int):
        self.sandbox, self.arguments = sandbox, arguments
        self._tools, rng = {tool["name"]: tool for tool in sandbox.schemas}, Random(seed)
        self.reads = [name for name, tool in self._tools.items() if is_read_only(tool, sandbox.declared)]
        self._prober = prober = Prober(sandbox, self.reads)
        listed = prober.survey()

        def links(reads: Sequence[str]) -> Links:
            arguments.learn(collections_in((self._tools[n], listed[n]) for n in listed if n in reads))
            return Links(prober, arguments, rng)

        if sandbox.has_instances:  # a first pass shows which tools change one
            links([*self.reads, *(name for name in listed if name not in prober.changing)])
            self.reads = list(filter(prober.only_reads, listed))
        found = links(self.reads)
        self.references, self._failures = found.references, found.failures
        self.collections = arguments.collections
        for collection in self.collections:
            self._describe(collection)

    @property
    def skipped(self) -> dict[str, str]:
        """Why some tools get no episodes."""
        return self._failures | dict.fromkeys(sorted(self.sandbox.hung), "it timed out")

    @property
    def usable(self) -> list[Schema]:
        skipped = self.skipped
        return [tool for tool in self.sandbox.schemas if tool["name"] not in skipped]

    def references_of(self, tool: Schema) -> dict[str, Reference]:
        """In the order of its parameters."""
        keys = ((key, (tool["name"], key)) for key in tool["parameters"].get("properties", ()))
        return {key: self.references[parameter] for key, parameter in keys if parameter in self.references}

    def findings(self) -> dict[str, Any]:
        """What a report says of the exploration."""
        return {
            "executed": self.sandbox.runnable,
            "not_executed": [name for name in self._tools if name not in self.sandbox.runnable],
            "skipped": self.skipped,
            "reads": self.reads,
            "records": {each.sources[0]["name"]: len(each.records) for each in self.collections},
            "links": {
                f"{tool}.{name}": f"{collection.sources[0]['name']}.{field}"
                for (tool, name), (collection, field) in self.references.items()
            },
        }

    def _describe(self, collection: Collection) -> None:
        users = [
            (self._tools[n], key)
            for (n, key), each in self.references.items()
            if each.collection is collection
        ]
        collection.noun = noun_for([*collection.sources, *(tool for tool, _ in users)], (k for _, k in users))
        fields = list(collection.records[0])
        for tool, key in users:
            shown = [
                name for text in self._prober.results.get(tool["name"], ()) for name in lone_record(text)
            ]
            if shown and tool["name"] in self.reads and tool["parameters"].get("required") == [key]:
                collection.details.append((tool, key))
                fields += shown
        collection.fields = list(filter(is_named, dict.fromkeys(fields)))
