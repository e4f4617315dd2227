"""Score whole calls on the development sets, for a model, its adapter alone and its stock base.

    python benchmarks/choosing.py DATA_FOLDER [--every N] [--time] [--weights W]

With --time, the default model and its adapter answer one request at a time, and the seconds are compared.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from copy import copy
from dataclasses import replace
from pathlib import Path

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.chat.conversation import Call
from needle.agent.choosing.candidates import Candidate
from needle.agent.choosing.declines import REASONS
from needle.agent.retrieval import Selector
from needle.model.files.hub import GRANITE
from needle.training.data import read_examples
from needle.training.default_adapter.development_sample import development_sample
from needle.training.default_adapter.public.sets import development_sets
from needle.training.tuning.judge_fitting import labelled_requests
from needle.training.tuning.scorer_fitting import fits_request

_CHUNK = 6  # requests that each model answers in turn, while their prompts are still cached


def request_sets(folder, every):
    """The requests that need a call by their source, and then those to decline by the reason."""
    rows = defaultdict(list)
    for row in development_sample(development_sets(folder)):
        source, kind = row["category"].split("/")
        rows[source if kind == "call" else kind].append(row)
    sets = {name: list(labelled_requests(read_examples(each))) for name, each in rows.items()}
    others = labelled_requests(read_examples(folder / "five_services.jsonl"))
    sets["five_services"] = [request for request in others if request.calls]
    by_tools = lambda request: json.dumps([request.conversation.system, request.conversation.tools])  # noqa: E731
    ordered = sorted(sets.items(), key=lambda pair: pair[0] in REASONS)
    return {name: sorted(requests[::every], key=by_tools) for name, requests in ordered}


def backends(weights):
    alone = LocalBackend(weights)
    alone.model = replace(alone.model, judge=None, scorer=None)
    return {"whole": LocalBackend(weights), "adapter alone": alone, "stock": LocalBackend(GRANITE)}


def lower_case(calls):
    def lowered(value):
        return value.lower() if isinstance(value, str) else value

    return tuple(Call(call.name, {key: lowered(v) for key, v in call.arguments.items()}) for call in calls)


def is_right(request, response, fold):
    made = Candidate("", fold(Call(**call) for call in response["function_calls"]))
    return response["success"] and fits_request(request._replace(calls=fold(request.calls)), made)


def answer(backend, requests):
    found = dict(
        respond_all(backend, Selector(), [request.conversation for request in requests], TurnOptions())
    )
    return [found[index] for index in range(len(requests))]


def score(sets, models):
    for name, requests in sets.items():
        fold = lower_case if name == "five_services" else tuple  # its labels do not follow the requests' case
        answered = defaultdict(list)
        for start in range(0, len(requests), _CHUNK):
            for model, backend in models.items():
                answered[model] += answer(backend, requests[start : start + _CHUNK])
        for model, responses in answered.items():
            right = sum(is_right(*pair, fold) for pair in zip(requests, responses, strict=True))
            declined = sum(not response["function_calls"] for response in responses)
            weighed = sum("candidates" in response for response in responses)
            counts = f"{right} of {len(requests)} right, {declined} declined, {weighed} weighed"
            if name in REASONS:
                named = sum(response.get("decline", {}).get("reason") == name for response in responses)
                counts += f", {named} with the true reason"
            print(f"{name:14} {model:14} {counts}", flush=True)


def compare_times(requests, default, alone):
    """The requests are answered twice, and the first pass compiles."""
    alone.model = replace(alone.model, adapter=copy(alone.model.adapter))  # so that it shares no prefixes
    for _ in range(2):
        timed = []
        for request in requests:
            seconds = []
            for backend in alone, default:
                started = time.perf_counter()
                [response] = answer(backend, [request])
                seconds.append(time.perf_counter() - started)
            timed.append((*seconds, "candidates" in response))
    sure = [chosen / plain for plain, chosen, is_weighed in timed if not is_weighed]
    plain, chosen, weighed = map(statistics.mean, zip(*timed, strict=True))
    print(f"mean of {len(timed)} requests: {chosen:.2f} s against {plain:.2f} s, with {weighed:.0%} weighed")
    print(f"the {len(sure)} that were not weighed: a median of {statistics.median(sure):.2f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="take every Nth request of each set"
    )
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--weights", help="an adapter of the stock Granite; default: the default model")
    args = parser.parse_args()
    sets, models = request_sets(args.data, args.every), backends(args.weights)
    if args.time:
        served = [request for requests in sets.values() for request in requests if request.calls]
        compare_times(served, models["whole"], models["adapter alone"])
    else:
        score(sets, models)


if __name__ == "__main__":
    main()
