"""Score whole calls on the development sets, for the default model, its adapter alone and its stock base.

    python benchmarks/choosing.py DATA_FOLDER [--every N] [--time]

With --time, the default model and its adapter answer one request at a time, and the seconds are compared.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.chat.conversation import Call
from needle.agent.choosing.candidates import Candidate
from needle.agent.retrieval import Selector
from needle.model.files.hub import GRANITE, SECOND_TUNED, TUNED
from needle.training.data import read_examples
from needle.training.default_adapter.development_sample import development_sample
from needle.training.default_adapter.public.sets import development_sets
from needle.training.tuning.judge_fitting import labelled_requests
from needle.training.tuning.scorer_fitting import fits_request

SAMPLED = ("home_commands", "toolalpaca", "callnavi", "tooltalk")


def request_sets(folder, every):
    sample = development_sample(development_sets(folder))
    sources = {name: [row for row in sample if row["category"] == f"{name}/call"] for name in SAMPLED}
    sources["five_services"] = folder / "five_services.jsonl"
    sets = {
        name: [r for r in labelled_requests(read_examples(rows)) if r.calls] for name, rows in sources.items()
    }
    declines = [row for row in sample if "decline" in row]
    sets["to decline"] = list(labelled_requests(read_examples(declines)))
    by_tools = lambda request: json.dumps([request.conversation.system, request.conversation.tools])  # noqa: E731
    return {name: sorted(requests[::every], key=by_tools) for name, requests in sets.items()}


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


def score(sets):
    for name, requests in sets.items():
        fold = lower_case if name == "five_services" else tuple  # its labels do not follow the requests' case
        for weights in TUNED, SECOND_TUNED, GRANITE:
            responses = answer(LocalBackend(weights), requests)
            right = sum(is_right(*pair, fold) for pair in zip(requests, responses, strict=True))
            declined = sum(not response["function_calls"] for response in responses)
            weighed = sum("candidates" in response for response in responses)
            counts = f"{right} of {len(requests)} right, {declined} declined, {weighed} weighed"
            print(f"{name:14} {weights:30} {counts}", flush=True)


def compare_times(requests):
    """The requests are answered twice, and the first pass compiles. The two models share no prefixes."""
    default, alone = LocalBackend(TUNED), LocalBackend(SECOND_TUNED)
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
    args = parser.parse_args()
    sets = request_sets(args.data, args.every)
    if args.time:
        compare_times([request for requests in sets.values() for request in requests if request.calls])
    else:
        score(sets)


if __name__ == "__main__":
    main()
