"""Scores weights on the planned conversations, on the user's own rows, and on unrelated tools."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from needle.agent.catalogue import Catalogue
from needle.model.files.hub import Weights, locate
from needle.training.data import Example, read_examples
from needle.training.evaluation import evaluate
from needle.training.evaluation.result import Evaluation
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.synthesis.rows import as_row, digest
from needle.training.teaching.folder import SCORES, TEST, Findings, TeachingFolder
from needle.training.teaching.rehearsal import rehearsals, task_of

PLANNED, OWN, UNRELATED = "planned", "own", "unrelated"


class Scoring:
    def __init__(self, folder: TeachingFolder, sandbox: Sandbox, findings: Findings, own: Sequence[Example]):
        self._folder, self._tools = folder, [sandbox.schemas, sandbox.declared, sandbox.code]
        self.tasks = [task_of(row, findings) for row in read_examples(folder.path / TEST)]
        self.tasks.sort(key=lambda task: task["system"] or "")  # so that each opening is read once
        self._sets: dict[str, dict[str, Any]] = {
            PLANNED: {"data": self.tasks, "environment": rehearsals(sandbox, findings.reads)},
            OWN: {"data": _rows(own), "tools": Catalogue(sandbox.schemas, hints=sandbox.declared)},
            UNRELATED: {"data": unrelated_rows()},
        }

    def of(self, weights: Weights, name: str, advance: Callable[[float], None]) -> dict[str, Evaluation]:
        """Other rows, tools or weights get a folder of their own, so earlier scores stay readable."""
        found, fingerprint = {}, locate(weights).fingerprint()
        for place, (kind, options) in enumerate(self._sets.items()):
            advance(place / len(self._sets))
            if options["data"]:
                inputs = digest([options["data"], self._tools, fingerprint])[:8]
                out = self._folder.path / SCORES / f"{kind}-{name}-{inputs}"
                found[kind] = evaluate(weights=weights, out=out, progress=False, **options)
        advance(1)
        return found


def unrelated_rows(corpus: str = "corpus:held_out") -> list[dict[str, Any]]:
    """The corpus's single calls, which show what tuning made a model forget."""
    return _rows(row for row in read_examples(corpus) if row.category == "single")


def _rows(examples: Iterable[Example]) -> list[dict[str, Any]]:
    return [as_row(each.id, each.category, each.conversation) for each in examples]
