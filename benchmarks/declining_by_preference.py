"""Measures the alternative to the default model's judge: one adapter that learns to decline from DPO pairs.

    python benchmarks/declining_by_preference.py DATA_DIR OUT

It removes the judge, and trains the writer on pairs that it makes from the judge's own requests. It then
prints the counts of docs/model-card.md for the same development sample. Repeating the command resumes it.
"""

import argparse
import shutil
from collections import Counter
from itertools import chain, groupby
from pathlib import Path
from random import Random

import needle
from needle.agent.backends.local import LocalBackend
from needle.agent.chat.conversation import Call, Message
from needle.agent.choosing.declines import Decline, decline_text
from needle.agent.choosing.evidence import grounds
from needle.model.files.folder import JUDGE
from needle.model.files.hub import locate
from needle.training.default_adapter.build import RECORDED_LAYERS, read_data
from needle.training.default_adapter.written_turns import stored_turns
from needle.training.evaluation.tables import text_table
from needle.training.tuning.judge_fitting import observe


def sample_by_catalogue(requests, count):
    """Requests that share their tools stay together, so that training computes those tools once."""
    groups = [list(group) for _, group in groupby(requests, lambda request: request.conversation.tools)]
    shared = [group for group in groups if len(group) > 2]
    return list(chain(*Random(0).sample(shared, len(shared))))[:count]


def pair(conversation, calls, decline, should_call):
    calling = Message("assistant", calls=tuple(calls))
    declining = Message("assistant", decline_text(decline, conversation.tools))
    sides = (calling, declining) if should_call else (declining, calling)
    chosen, rejected = (conversation.extended(side).to_row() for side in sides)
    return {"tools": chosen["tools"], "chosen": chosen["messages"], "rejected": rejected["messages"]}


def pairs(requests, writer, folder):
    """A right call beats an untrue decline, and a true decline beats the call that the writer makes."""
    rng, backend = Random(0), LocalBackend(writer)
    for request in (request for request in requests if request.calls):
        first = request.calls[0]
        untrue = [Decline("no_tool"), Decline("negated")]
        untrue += [Decline("missing_value", first.name, key) for key in list(first.arguments)[:1]]
        yield pair(request.conversation, request.calls, rng.choice(untrue), should_call=True)
    declined = [request for request in requests if not request.calls]
    turns = stored_turns(backend, [request.conversation for request in declined], RECORDED_LAYERS, folder)
    for request, (_, written) in zip(declined, turns, strict=True):
        if written.calls and (seen := observe(request, written, grounds(written, backend.model.format))):
            calls = [Call(call["name"], call["arguments"]) for call in written.calls]
            yield pair(request.conversation, calls, seen.grounds[seen.right[0]].decline, should_call=False)


def counts_table(evaluation):
    requests, right, declined = Counter(), Counter(), Counter()
    for turn in evaluation.records:
        source, kind = turn["category"].split("/")
        name = source if kind == "call" else kind
        requests[name] += 1
        right[name] += turn["correct"]
        declined[name] += not turn["predicted"]
    rows = [(name, *(str(count[name]) for count in (requests, right, declined))) for name in requests]
    return text_table([("", "requests", "right", "declined"), *rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_DIR")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--requests", type=int, default=400, help="how many of the judge's requests to use")
    args = parser.parse_args()
    data, writer = read_data(args.folder), args.out / "writer"
    ignored = shutil.ignore_patterns(JUDGE)
    shutil.copytree(locate("needle:tuned-2").adapter, writer, ignore=ignored, dirs_exist_ok=True)
    rows = list(pairs(sample_by_catalogue(data.judge, args.requests), writer, args.out / "turns"))
    settings = {"epochs": 1, "batch_size": 12, "kl_weight": 0.0, "held_out": 0.0}
    run = needle.finetune(rows, args.out / "dpo", weights=writer, recipe="dpo", **settings)
    print(counts_table(needle.evaluate(data.development, run, out=args.out / "scores")))


if __name__ == "__main__":
    main()
