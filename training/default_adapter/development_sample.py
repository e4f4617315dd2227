"""The sample of the development sets on which the default model is scored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from needle.agent.chat.conversation import Message
from needle.training.data import read_examples
from needle.training.synthesis.rows import Row, as_row
from needle.training.tuning.judge_fitting import labelled_requests

# The most requests of each category from one source. Few sources give the last two.
_MOST = {"call": 40, "no_tool": 7, "negated": 7, "missing_value": 10, "out_of_range": 16}
_MOST_BY_SOURCE = {("home_commands", "call"): 224, ("tooltalk", "call"): 12, ("clinc", "no_tool"): 14}


def development_sample(sets: Mapping[str, Sequence[Row]]) -> list[Row]:
    """One row for each request. Its category is "SOURCE/call" or "SOURCE/REASON"."""
    sample = []
    for source, rows in sets.items():
        taken: Counter[str] = Counter()
        for row in rows:
            kind = row["category"]
            request = next(labelled_requests(read_examples([row])), None)
            if request and taken[kind] < _MOST_BY_SOURCE.get((source, kind), _MOST[kind]):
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
