"""Train `needle:tuned-1`: `python -m needle.training.tuned_model RUNS OUT --public FILE...`.

Repeating the command resumes it. docs/first-model.md explains the recipe.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from needle.agent.choosing.support import Support
from needle.agent.loaded_model import load_model
from needle.agent.retrieval import Selector
from needle.model.files.folder import RECORD, replace_file
from needle.model.files.hub import GRANITE, Weights, locate
from needle.training.data import read_examples
from needle.training.default_adapter.blend import write_blend
from needle.training.default_adapter.verified_rows import contrast_rows, one_tool_requests, verified
from needle.training.tuning import finetune, held_out

# These were chosen on the development rows. At full strength the first run writes worse calls than its base.
FIRST_STRENGTH = 0.5
LEAST_SUPPORT = Support(opening=0.5, allowed=0.2, required=0.1)
MAX_RANK = 24  # keeps the file under 15 MB
_REPLAY = "replay.jsonl"
_DATA = {part: f"corpus:{part}" for part in ("train", "mixed", "contrast")}


def train(
    runs: Path,
    public: Sequence[Path],
    base: Weights = GRANITE,
    data: Mapping[str, Any] = _DATA,
    **overrides: Any,
) -> None:
    """Train one adapter, continue it in two ways, average the two, and train that average once more."""
    requests = list(one_tool_requests(public))
    rows = _rows(data["mixed"], data["contrast"])
    replay: dict[str, Any] = {}
    if requests:
        rows += contrast_rows(verified(requests, base, runs / "verified"), requests)
        # The KL penalty does not learn the labels, so these rows need no verifying.
        lines = (json.dumps(row) + "\n" for row in contrast_rows(requests, requests))
        replace_file(runs / _REPLAY, "".join(lines).encode())
        replay["replay"] = str(runs / _REPLAY)
    finetune(data["train"], runs / "first", weights=base, recipe="tuned-model", **overrides)
    write_blend(runs / "start", {runs / "first": FIRST_STRENGTH}, MAX_RANK)
    for name, part in ("mixed", data["mixed"]), ("contrast", rows):
        finetune(part, runs / name, weights=runs / "start", recipe="tuned-model-2", **overrides)
    write_blend(runs / "mean", {runs / "mixed": 0.5, runs / "contrast": 0.5}, MAX_RANK)
    corpus = _rows(data["train"], data["mixed"], data["contrast"])
    finetune(corpus, runs / "last", weights=runs / "mean", recipe="tuned-model-3", **(overrides | replay))


def _rows(*parts: Any) -> list[dict[str, Any]]:
    return [row.conversation.to_row() for part in parts for row in read_examples(part)]


def package(runs: Path, out: Path, rows: str = "corpus:validation") -> None:
    """Reduce the last run's rank, set its thresholds for withdrawing calls, and calibrate it on `rows`."""
    write_blend(out, {runs / "last": 1.0}, MAX_RANK)
    record = locate(runs / "last").record()
    record |= {"least_support": LEAST_SUPPORT._asdict(), "calibration": {}}
    # Local paths mean nothing on another machine, so only names are recorded.
    record["start"]["name"] = "mean"
    record["recipe"]["replay"] = Path(record["recipe"]["replay"]).name
    replace_file(out / RECORD, json.dumps(record).encode())
    scores, calibration, _ = held_out.score(load_model(locate(out)), list(read_examples(rows)), Selector(), 0)
    record |= {"scores": {"before": None, "after": scores}, "calibration": calibration}
    replace_file(out / RECORD, json.dumps(record, indent=1).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="a folder for the training runs")
    parser.add_argument("out", type=Path, help="the adapter's folder")
    parser.add_argument(
        "--public", type=Path, nargs="+", default=[], metavar="FILE", help="public rows to add"
    )
    args = parser.parse_args()
    train(args.runs, args.public)
    package(args.runs, args.out)
