"""The object that `teach` returns, and its report."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from textwrap import fill
from typing import Any

from needle.agent.catalogue import Catalogue
from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.effects import is_read_only
from needle.agent.results import excerpt
from needle.training.data import read_examples
from needle.training.evaluation import compare
from needle.training.evaluation.result import Evaluation
from needle.training.evaluation.scores import calls_in
from needle.training.evaluation.tables import cells, printable, text_table
from needle.training.teaching.folder import ROWS, TEST, Findings
from needle.training.teaching.scoring import OWN, PLANNED, UNRELATED
from needle.training.tuning.result import Training

_LINES = (
    (PLANNED, "success_unasked", "Planned conversations, finished with no question"),
    (PLANNED, "wrong_writes", "  with a wrong write"),
    (OWN, "exact_match", "Your rows, right"),
    (OWN, "wrong_write_rate", "  with a wrong write"),
    (UNRELATED, "exact_match", "Calls to unrelated tools, right"),
)
_SUCCESSES = ("success_unasked", "exact_match")
_FLATTERY = (
    "The planned conversations flatter the result: they come from the same plans and the same writer as the "
    "training rows."
)
_OWN_ROWS = "To learn how it does on real requests, write some, and pass them as --eval-data (eval_data=)."
_SAMPLE_ROWS, _FEW_ROWS, _WIDTH = 6, 5, 110


class Teaching:
    """It prints its report, and can be passed as `weights`.

    `before` and `after` have an `Evaluation` for "planned", for "unrelated" and, with `eval_data`, for "own".
    """

    def __init__(
        self,
        training: Training,
        tools: Catalogue,
        findings: Findings,
        tasks: Sequence[dict[str, Any]],
        before: dict[str, Evaluation],
        after: dict[str, Evaluation],
    ):
        self.folder: Path = training.folder
        self.training, self.findings, self.before, self.after = training, findings.model_dump(), before, after
        self.confusions = confusions_in(
            after, tasks, findings.reads
        )  # the count of each (wanted, called) pair
        rows = [row.conversation for row in read_examples(self.folder / ROWS)]
        parts = [
            self._scores(),
            *_exploration(findings, tools),
            *self._weak_spots(rows),
            _sample(rows),
        ]
        self._report = "\n\n".join([*parts, self._files(len(rows))])

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return self._report

    def _scores(self) -> str:
        tables = {kind: compare(self.before[kind], self.after[kind]).table for kind in self.after}
        notes = [self.training.drop_warning()]
        table = [["", "before", "after", "change", "95% interval", "n"]]
        for kind, metric, title in _LINES:
            lines = [e for e in tables.get(kind, ()) if e["metric"] == metric and e["category"] == "overall"]
            if len(lines) == 2 and lines[0]["value"] is not None:
                change = {key: lines[1][f"difference_{key}"] for key in ("low", "high", "n")}
                paired = cells(change | {"value": lines[1]["difference"]}, metric, "+")
                table.append([title, *(cells(line, metric)[0] for line in lines), *paired])
                if kind != UNRELATED and metric in _SUCCESSES and (change["high"] or 0) < 0:
                    notes.append(f"The {kind} score fell beyond noise, so keep to the weights that you had.")
        notes.append(_FLATTERY if OWN in self.after else f"{_FLATTERY} {_OWN_ROWS}")
        return "\n\n".join([text_table(table), *map(_paragraph, filter(None, notes))])

    def _weak_spots(self, rows: Sequence[Conversation]) -> Iterator[str]:
        if pairs := [
            f"{called} for {wanted} ({n})" for (wanted, called), n in self.confusions.most_common(8)
        ]:
            yield _paragraph(f"It still calls {', '.join(pairs)}. Make their descriptions differ more.")
        else:
            yield "In these tests it took no tool for another."
        uses = Counter(name for row in rows for name in {call.name for m in row.messages for call in m.calls})
        tools = self.findings["executed"] + self.findings["not_executed"]
        if rare := [
            name for name in tools if uses[name] < _FEW_ROWS and name not in self.findings["skipped"]
        ]:
            yield _paragraph(
                f"Few rows call {', '.join(rare)}. Describe them more fully, or give --examples."
            )

    def _files(self, rows: int) -> str:
        return _paragraph(
            f"The weights are in {self.folder}. So are the {rows:,} model-labelled rows, in {ROWS}, and the "
            f"planned conversations, in {TEST}. Both hold the tools' results. After editing the rows, repeat "
            f"the command with --overwrite. {self.after[PLANNED].folder / 'report.html'} has the transcripts."
        )


def confusions_in(
    after: Mapping[str, Evaluation], tasks: Sequence[dict[str, Any]], reads: Sequence[str]
) -> Counter[Any]:
    pairs: Counter[Any] = Counter()
    wanted_by_id = {task["id"]: Counter(call["name"] for call in task["calls"]) for task in tasks}
    for episode in after[PLANNED].episodes:
        refused = [call for each in episode["questions"] if not each["confirmed"] for call in each["calls"]]
        wanted, called = (
            wanted_by_id[episode["id"]],
            Counter(c["name"] for c in [*calls_in(episode), *refused]),
        )
        # A read on the way to a change is no confusion.
        others = [name for name in called - wanted if name not in reads or set(wanted) <= set(reads)]
        pairs.update(zip_longest(wanted - called, others))
    for each in after[OWN].summary["confusion"] if OWN in after else ():
        pairs[each["expected"], each["predicted"]] += each["count"]
    return Counter({pair: count for pair, count in pairs.items() if all(pair) and pair[0] != pair[1]})


def _exploration(findings: Findings, tools: Catalogue) -> Iterator[str]:
    sentences = [f"Executed: {', '.join(findings.executed) or 'no tool'}."]
    if findings.not_executed:
        sentences.append(
            f"Not executed, as they are not declared read-only: {', '.join(findings.not_executed)}."
        )
    if findings.records:
        sentences.append(
            f"Records found: {', '.join(f'{n:,} by {tool}' for tool, n in findings.records.items())}."
        )
    elif findings.not_executed:
        sentences.append(
            "No records were found, so no row looks one up. Declare the tools that list or search them."
        )
    doubted = [tool["name"] for tool in tools.schemas if not is_read_only(tool, tools.read_only)]
    if missed := ", ".join(name for name in doubted if name in findings.reads):
        sentences.append(f"These seemed only to read: {missed}. If so, declare it, or a run may ask first.")
    yield _paragraph(" ".join(sentences))
    if findings.skipped:
        yield "\n".join(_paragraph(f"Skipped {name}: {cause}") for name, cause in findings.skipped.items())


def _sample(rows: Sequence[Conversation]) -> str:
    lines = ["Some of the rows:"]
    for row in rows[:: max(1, len(rows) // _SAMPLE_ROWS)][:_SAMPLE_ROWS]:
        request, *turn = row.exchanges()[0]
        steps = [
            f"{c.name}({json.dumps(c.arguments, ensure_ascii=False)[1:-1]})" for m in turn for c in m.calls
        ]
        steps += [turn[-1].content] * (
            turn[-1].role == "assistant" and not (turn[-1].calls or turn[-1].decision_only)
        )
        lines += [
            f"  {printable(excerpt(request.content, 200))}",
            f"    {printable(excerpt(', then '.join(steps), 300))}",
        ]
    return "\n".join(lines)


def _paragraph(text: str) -> str:
    return fill(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False)
