"""The sample of the development sets on which the default model is calibrated, and its scores there."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from needle.agent.chat.conversation import Message
from needle.agent.decoding.confidence import Calibration, calibrated
from needle.agent.decoding.response import Response
from needle.training.data import read_examples
from needle.training.evaluation.intervals import auroc, calibration_error
from needle.training.evaluation.scoring import score_turn
from needle.training.synthesis.rows import Row, as_row
from needle.training.tuning.judge_fitting import labelled_requests

Scored = tuple[Response, bool]  # a response, and whether it is right

# The most requests of each category. Decoding them all would take as long as fitting the judge.
_MOST_CALLS = {"home_commands": 224, "tooltalk": 12}
_USUAL_CALLS, _MOST_DECLINES, _MOST_FROM_CLINC = 40, 7, 14


def development_sample(sets: Mapping[str, Sequence[Row]]) -> list[Row]:
    """One row for each request. Its category is "SOURCE/call" or "SOURCE/REASON"."""
    sample = []
    for source, rows in sets.items():
        taken: Counter[str] = Counter()
        for row in rows:
            kind = row["category"]
            most = _MOST_CALLS.get(source, _USUAL_CALLS) if kind == "call" else _MOST_DECLINES
            request = next(labelled_requests(read_examples([row])), None)
            if request and taken[kind] < (_MOST_FROM_CLINC if source == "clinc" else most):
                taken[kind] += 1
                earlier = [
                    replace(m, context_only=m.role == "assistant") for m in request.conversation.messages
                ]
                reply = Message(
                    "assistant", "" if request.calls else row["messages"][-1]["content"], request.calls
                )
                conversation = replace(request.conversation, messages=(*earlier, reply))
                label = {"decline": row["decline"]} if "decline" in row else {}
                sample.append(as_row(row["id"], f"{source}/{kind}", conversation) | label)
    # Rows on the same catalogue then follow each other, and the engine computes it once.
    return sorted(sample, key=lambda row: (row["category"].split("/")[0], str(row["tools"])))


def is_right(row: Row, response: Response) -> bool:
    [example] = read_examples([row])
    expected = [call.to_dict() for call in example.conversation.messages[-1].calls]
    return score_turn(expected, response)["correct"]


def confidence_scores(verdicts: Iterable[Scored], calibration: Calibration) -> dict[str, Any]:
    """As in `needle eval`, turns that ended in an error are left out."""
    pairs = [(calibrated(r, calibration)["confidence"], right) for r, right in verdicts if r["success"]]
    confidence, correct = map(np.array, zip(*pairs, strict=True))
    values = {
        f.__name__: f(confidence, correct, np.arange(len(pairs)))["value"] for f in (auroc, calibration_error)
    }
    return {name: round(value, 3) for name, value in values.items() if value is not None}


def tally(rows: Iterable[Row], verdicts: Iterable[Scored]) -> dict[str, dict[str, Any]]:
    """Counts for the calls of each source, and for each reason to decline over all sources."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row, (response, right) in zip(rows, verdicts, strict=True):
        source, kind = row["category"].split("/")
        count = {"requests": 1, "right": int(right)}
        if kind == "call":
            count["declined"] = int(response["success"] and not response["function_calls"])
        else:
            count["true_reason"] = int(response.get("decline", {}).get("reason") == kind)
        counts[source if kind == "call" else kind].update(count)
    return {name: dict(count) for name, count in counts.items()}
