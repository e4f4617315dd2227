"""Measure how well a recipe teaches a whole task, what that costs, and what the model forgets.

    python benchmarks/reward_training.py library grpo runs/library-grpo

It trains a model on an example environment's 100 training tasks. Before and after, it scores the
100 test tasks and single calls on unrelated tools. Only `imitate` can see the reference policy. The scores of
the starting model are kept beside the run's folder, so that other runs reuse them. To choose between
settings, pass --development, which scores other tasks and other calls.
"""

import argparse
import re
import time
from pathlib import Path

from measures import on_unrelated_tools, peak_gigabytes

import needle
from needle.training.environments import examples


def success(name, development, weights, out):
    tasks = getattr(examples, name).make_tasks("test", 160)[100:] if development else f"example:{name}/test"
    run = needle.evaluate(tasks, weights, environment=examples.ENVIRONMENTS[name], out=out, progress=False)
    return "tasks {value:.0%} ({low:.0%} to {high:.0%})".format(**run.summary["overall"]["success"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("environment")
    parser.add_argument("recipe")
    parser.add_argument("out", type=Path)
    parser.add_argument("--weights", help="the model to start from; default: the default model")
    parser.add_argument("--development", action="store_true", help="score on the development sets")
    args = parser.parse_args()
    started = time.perf_counter()
    print(
        needle.finetune(
            f"example:{args.environment}/train", args.out, weights=args.weights, recipe=args.recipe
        )
    )
    print(f"{(time.perf_counter() - started) / 60:.1f} minutes, peak {peak_gigabytes():.1f} GB", flush=True)
    corpus = "corpus:validation" if args.development else "corpus:held_out"
    start = re.sub(r"\W", "-", args.weights or "default")
    for label, weights, name in ("after", args.out, args.out.name), ("before", args.weights, start):
        scores = args.out.parent / f"{name}-{'development' if args.development else 'scores'}"
        tasks = success(args.environment, args.development, weights, scores / args.environment)
        print(f"{label}: {tasks}, {on_unrelated_tools(weights, corpus, scores / 'unrelated')}", flush=True)


if __name__ == "__main__":
    main()
