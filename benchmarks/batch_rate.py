"""Compare the rate of `complete_batch` with that of another installation, such as an earlier release.

    python benchmarks/batch_rate.py OTHER_ENVIRONMENT/bin/python [--queries 500]

The two take turns at batches of 100 queries on one catalogue, so that a noisy machine slows both alike.
"""

import argparse
import json
import subprocess
import sys

from speed.workloads import KNOWN_TOOLS, many_queries

from needle.model.files.hub import GRANITE

WARM_UP, BATCH = 48, 100
# It uses only the public interface, so that it runs against any release.
WORKER = f"""
import json, sys, time, needle
agent = needle.Needle({list(KNOWN_TOOLS)!r}, weights={GRANITE!r})
for line in sys.stdin:
    started = time.perf_counter()
    calls = [response["function_calls"] for response in agent.complete_batch(json.loads(line))]
    print(json.dumps([time.perf_counter() - started, calls]), flush=True)
"""


def ask(worker, queries):
    print(json.dumps(queries), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", help="the other installation's Python")
    parser.add_argument("--queries", type=int, default=500, help="at most 500")
    args = parser.parse_args()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([python, "-P", "-c", WORKER], **pipes) for python in (sys.executable, args.other)
    ]
    queries = many_queries(WARM_UP + args.queries)
    for worker in workers:
        ask(worker, queries[:WARM_UP])
    ours = theirs = same = 0
    for first in range(WARM_UP, len(queries), BATCH):
        (seconds, calls), (other_seconds, other_calls) = (
            ask(w, queries[first : first + BATCH]) for w in workers
        )
        ours, theirs = ours + seconds, theirs + other_seconds
        same += sum(a == b for a, b in zip(calls, other_calls, strict=True))
    for worker in workers:
        worker.communicate()
    rates = f"{args.queries / ours:.2f} here and {args.queries / theirs:.2f} there ({theirs / ours:.2f}x)"
    print(f"queries a second: {rates}; {same} of {args.queries} have the same calls")


if __name__ == "__main__":
    main()
