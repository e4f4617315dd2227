"""Renders the self-contained HTML report. It has no JavaScript, and its filter is plain CSS."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from needle.training.evaluation.earlier_runs import completed
from needle.training.evaluation.folder import EPISODES, UNSCORED, RunFolder, is_task_run
from needle.training.evaluation.scores import Record
from needle.training.evaluation.scoring import WRONG_WRITE, predicted_calls
from needle.training.evaluation.tables import cells, headline, label, main_metrics, size_text
from needle.training.evaluation.unscored import unscored_groups

# These keep the page quick to open however large the run is. The folder's other files hold everything.
_FAILURES_PER_CLASS = 150
_SHOWN_EPISODES = 1_000
_TABLE_ROWS = 300
_MATRIX_TOOLS = 16
_EXCERPT = 1200


def render_report(folder: RunFolder, summary: dict[str, Any]) -> str:
    settings = folder.settings()
    loader = FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8"))
    jinja = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters.update(label=label, cells=cells, excerpt=_excerpt, call=_call, json=_json)
    template, details = ("timelines", _timelines) if is_task_run(settings) else ("turns", _turns)
    names = [name for name in summary["overall"] if name not in ("failures", "pass@1", "pass^1")]
    return jinja.get_template(f"{template}.html.jinja").render(
        settings=settings,
        summary=summary,
        size=size_text(summary, settings),
        headline=headline(summary, names),
        metrics=main_metrics(summary),
        unscored=unscored_groups(folder.read(UNSCORED)),
        table_rows=_TABLE_ROWS,
        **details(folder, summary),
    )


def _turns(folder: RunFolder, summary: dict[str, Any]) -> dict[str, Any]:
    failed_episodes = (episode for episode in folder.read(EPISODES) if not episode["success"])
    return {
        "tools": sorted(summary["tools"].items(), key=lambda entry: -_failure_count(entry[1])),
        "matrix": _matrix(summary["confusion"]),
        "mixups": [pair for pair in summary["confusion"] if pair["expected"] != pair["predicted"]],
        "failures": _first_failures(map(completed, folder.counted())),
        "episodes": list(islice(failed_episodes, _FAILURES_PER_CLASS)),
        "failures_per_class": _FAILURES_PER_CLASS,
    }


def _timelines(folder: RunFolder, summary: dict[str, Any]) -> dict[str, Any]:
    def notable() -> Iterable[Record]:
        episodes = map(completed, folder.counted())
        return (episode | {"row": None} for episode in episodes if _concern(episode) is not None)

    # If they do not all fit, one failure of each task says more than many failures of a few.
    shown = heapq.nsmallest(_SHOWN_EPISODES, notable(), lambda e: (_concern(e), e["sample"], e["index"]))
    shown.sort(key=lambda episode: (_concern(episode), episode["index"]))
    return {"episodes": shown, "episode_count": sum(1 for _ in notable())}


def _concern(episode: Record) -> int | None:
    """The episode's place in the report, with the gravest first. None if there is nothing to show."""
    signs = episode["wrong_writes"], episode["false_answer"], episode["questions"], not episode["success"]
    return next((place for place, sign in enumerate(signs) if sign), None)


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
        for number, turn in enumerate(record["turns"], 1):
            if turn["failure"] is None:
                continue
            entry = turn | {"id": record["id"], "sample": record.get("sample"), "number": number}
            entry |= {"of": len(record["turns"]), "predicted": predicted_calls(turn["response"])}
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
