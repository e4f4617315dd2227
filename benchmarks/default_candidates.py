"""Scores a candidate for the default model on the sets that decide between designs.

    python benchmarks/default_candidates.py DATA_DIR OUT --weights needle:tuned-2

It prints the counts under "Other designs" in docs/model-card.md. Repeating the command resumes it.
"""

import argparse
from collections import Counter
from pathlib import Path

import needle
from needle.training.data import read_examples
from needle.training.default_adapter.development_sample import development_sample
from needle.training.default_adapter.public.sets import public_sets
from needle.training.default_adapter.worlds import World
from needle.training.default_adapter.worlds.tasks import generate

TASKS = 72
SETS = ("tasks", "people", "singles", "library")


def peoples_calls(folder):
    rows = development_sample(public_sets(folder)[0])
    return [row for row in rows if row["category"].endswith("/call")]


def evaluation(name, folder, **options):
    if name == "tasks":
        return needle.evaluate(generate("development", TASKS), environment=World, **options)
    if name == "library":
        return needle.evaluate("example:library/test", **options)
    if name == "singles":
        rows = [r.conversation.to_row() for r in read_examples("corpus:held_out") if r.category == "single"]
        return needle.evaluate(rows, **options)
    return needle.evaluate(peoples_calls(folder), **options)


def counts(records):
    total, right = Counter(), Counter()
    for record in records:
        total[record.get("category")] += 1
        right[record.get("category")] += record["correct" if "correct" in record else "success"]
    details = ", ".join(f"{name} {right[name]}/{total[name]}" for name in sorted(filter(None, total)))
    return f"{right.total()}/{total.total()}  {details}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_DIR")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--weights", help="default: the default model")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    args = parser.parse_args()
    for name in args.sets:
        run = evaluation(name, args.folder, weights=args.weights, out=args.out / name, progress=False)
        print(f"{name}: {counts(run.records)}", flush=True)


if __name__ == "__main__":
    main()
