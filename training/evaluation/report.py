"""Renders the self-contained HTML report. It has no JavaScript, and its filter is plain CSS."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from needle.training.evaluation.conduct import concern, with_findings
from needle.training.evaluation.folder import EPISODES, RECORDS, UNSCORED, RunFolder
from needle.training.evaluation.harm import WRONG_WRITE, turns_with_harm
from needle.training.evaluation.scoring import predicted_calls
from needle.training.evaluation.tables import cells, headline, label, task_headline, task_label
from needle.training.evaluation.unscored import unscored_groups

# These keep the page quick to open however large the run is. The folder's other files hold everything.
_FAILURES_PER_CLASS = 150
_SHOWN_EPISODES = 1_000
_TABLE_ROWS = 300
_MATRIX_TOOLS = 16
_EXCERPT = 1200


def render_report(folder: RunFolder, summary: dict[str, Any]) -> str:
    failed_episodes = (episode for episode in folder.read(EPISODES) if not episode["success"])
    return _render(
        "report.html.jinja",
        folder,
        summary=summary,
        headline=headline(summary),
        categories=list(summary["categories"].items()),
        tools=sorted(summary["tools"].items(), key=lambda entry: -_failure_count(entry[1])),
        matrix=_matrix(summary["confusion"]),
        mixups=[pair for pair in summary["confusion"] if pair["expected"] != pair["predicted"]],
        failures=_first_failures(folder.read(RECORDS)),
        episodes=list(islice(failed_episodes, _FAILURES_PER_CLASS)),
        failures_per_class=_FAILURES_PER_CLASS,
    )


def render_task_report(folder: RunFolder, summary: dict[str, Any]) -> str:
    def notable() -> Iterable[dict[str, Any]]:
        episodes = map(with_findings, folder.counted_episodes())
        return (episode | {"row": None} for episode in episodes if concern(episode) is not None)

    # If they do not all fit, one failure of each task says more than many failures of a few.
    shown = heapq.nsmallest(
        _SHOWN_EPISODES, notable(), lambda each: (concern(each), each["sample"], each["index"])
    )
    return _render(
        "task_report.html.jinja",
        folder,
        summary=summary,
        headline=task_headline(summary),
        episodes=sorted(shown, key=lambda episode: (concern(episode), episode["index"])),
        episode_count=sum(1 for _ in notable()),
    )


def _render(template: str, folder: RunFolder, **values: Any) -> str:
    loader = FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8"))
    jinja = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters.update(
        label=label, task_label=task_label, cells=cells, excerpt=_excerpt, call=_call, json=_json
    )
    unscored = unscored_groups(folder.read(UNSCORED))
    return jinja.get_template(template).render(
        settings=folder.settings(), unscored=unscored, table_rows=_TABLE_ROWS, **values
    )


def _failure_count(figures: dict[str, Any]) -> int:
    return sum(failure["count"] for failure in figures["failures"].values())


def _matrix(confusion: list[dict[str, Any]]) -> dict[str, Any]:
    """The confusion matrix of the most confused tools. The others share one row and one column."""
    mistakes: Counter[str] = Counter()
    for pair in confusion:
        for name in filter(None, (pair["expected"], pair["predicted"])):
            mistakes[name] += pair["count"] * (pair["expected"] != pair["predicted"])
    shown = sorted(name for name, _ in mistakes.most_common(_MATRIX_TOOLS))
    places: dict[str | None, int] = {name: place for place, name in enumerate([None, *shown])}
    labels = ["(no call)", *shown, *(["(other tools)"] if len(mistakes) > len(shown) else [])]
    counts = [[0] * len(labels) for _ in labels]
    for pair in confusion:
        if pair["expected"] in places or pair["predicted"] in places:
            counts[places.get(pair["expected"], -1)][places.get(pair["predicted"], -1)] += pair["count"]
    return {"labels": labels, "counts": counts, "shown": len(shown), "tools": len(mistakes)}


def _first_failures(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Some failures of each class: first the wrong writes and then the others, in the data's order."""
    heaps: dict[str, list[tuple[bool, int, int, dict[str, Any]]]] = defaultdict(list)
    for record in records:
        for number, turn in enumerate(turns_with_harm(record), 1):
            if turn["failure"] is None:
                continue
            row = {"id": record["id"], "number": number, "of": len(record["turns"])}
            entry = turn | row | {"predicted": predicted_calls(turn["response"])}
            heap = heaps[turn["failure"]]
            push = heapq.heappush if len(heap) < _FAILURES_PER_CLASS else heapq.heappushpop
            push(heap, (turn["harm"] == WRONG_WRITE, -record["index"], -number, entry))
    return [entry for *_, entry in sorted((item for heap in heaps.values() for item in heap), reverse=True)]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _call(call: dict[str, Any]) -> str:
    show = _options if "bfcl" in call else _json
    return f"{call['name']}({', '.join(f'{key}={show(value)}' for key, value in call['arguments'].items())})"


def _options(options: Any) -> str:
    """BFCL's accepted values. Inside an object, each key has its own list of them."""
    if not isinstance(options, list):
        return _json(options)
    return " | ".join("omitted" if option == "" else _option(option) for option in options)


def _option(option: Any) -> str:
    if isinstance(option, dict):
        return "{" + ", ".join(f"{_json(key)}: {_options(inner)}" for key, inner in option.items()) + "}"
    return f"[{', '.join(map(_option, option))}]" if isinstance(option, list) else _json(option)


def _excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}… ({len(text):,} characters in all)"
