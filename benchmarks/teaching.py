"""Measure what `needle teach` does for an application, on written conversations that it never sees.

    python benchmarks/teaching.py hiring runs/hiring

It teaches the default model from a development application's class, with default settings. Then it scores
that application's own conversations, before and after.
"""

import argparse
import time
from pathlib import Path

from measures import peak_gigabytes

import needle
from needle.training.environments import applications


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("application", choices=applications.names(applications.DEVELOPMENT))
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    started = time.perf_counter()
    print(needle.teach(environment=applications.application_class(args.application), out=args.out))
    print(f"{(time.perf_counter() - started) / 60:.1f} minutes, peak {peak_gigabytes():.1f} GB", flush=True)
    tasks = applications.tasks(applications.DEVELOPMENT, args.application)
    for label, weights in ("after", args.out), ("before", None):
        out = args.out.parent / f"{args.out.name}-{label}"
        run = needle.evaluate(tasks, weights, environment="example:applications", out=out, progress=False)
        totals = {
            name: sum(bool(each[name]) for each in run.records) for name in ("success_unasked", "success")
        }
        wrong = sum(bool(each["wrong_writes"]) for each in run.records)
        print(f"{label}: of {len(tasks)}, {totals['success_unasked']} finished with no question, ", end="")
        print(f"{totals['success']} with confirmations, and {wrong} with a wrong write", flush=True)


if __name__ == "__main__":
    main()
