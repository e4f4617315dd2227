"""The sample of the development sets on which the default model is scored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from needle.agent.chat.conversation import Message
from needle.training.data import read_examples
from needle.training.synthesis.rows import Row, as_row
from needle.training.tuning.judge_fitting import labelled_requests

# The most requests of each category.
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
