"""Tune a small model on the packaged corpus, and measure its accuracy, speed and memory before and after.

    python benchmarks/small_model.py runs/small [--steps 40]

It trains the default recipe on `corpus:train`, and scores `corpus:held_out`, whose tools it never saw.
The KL penalty is off, because its rows are the training rows here, and it would pull against their labels.
Each stage has a process of its own, so that its peak memory is its own.
"""

import argparse
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from measures import peak_gigabytes

import needle
from needle.training.data import read_examples

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEST = "corpus:held_out"
MAX_NEW_TOKENS = 128
RATES = ("exact_match", "tool_name_accuracy", "false_call_rate", "missed_call_rate")


def tune(weights, out, steps):
    options = {"steps": steps, "kl_weight": 0, "held_out": 0}
    run = needle.finetune("corpus:train", out, weights=weights, progress=False, **options)
    tokens = sum(entry.get("tokens", 0) for entry in run.metrics)
    return f"{steps} steps, {tokens:,} tokens"


def score(weights, rows):
    result = needle.evaluate(TEST, weights, limit=rows, max_new_tokens=MAX_NEW_TOKENS, progress=False)
    rates = {name: result.summary["overall"][name] for name in RATES}
    return "; ".join(
        f"{name} {rate['value']:.1%} ({rate['low']:.1%} to {rate['high']:.1%}, n={rate['n']})"
        for name, rate in rates.items()
        if rate["n"]
    )


def time_turns(weights, count):
    """First turns, one at a time, each with tools that the model has not read yet."""
    singles = [row.conversation for row in read_examples(TEST) if row.category == "single"]
    random.Random(0).shuffle(singles)
    rows = list({row.tools[0]["name"]: row for row in singles}.values())[: count + 1]
    turns = []
    for row in rows:
        agent = needle.Needle(list(row.tools), system=row.system, weights=weights)
        started = time.perf_counter()
        response = agent.complete(row.messages[0].content, MAX_NEW_TOKENS)
        turns.append((time.perf_counter() - started, response["prefill_tps"], response["decode_tps"]))
    seconds, prefill, decode = map(statistics.median, zip(*turns[1:], strict=True))  # the first one loads
    return f"median turn {seconds:.2f} s, prefill {prefill:.0f} tokens/s, decode {decode:.0f} tokens/s"


def measured(stage, *arguments):
    started = time.perf_counter()
    result = stage(*arguments)
    return f"{result} [{time.perf_counter() - started:.0f} s, peak {peak_gigabytes():.2f} GB]"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out")
    parser.add_argument("--weights", default=SMOLLM2)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rows", type=int, default=100, help="the number of test rows to score")
    parser.add_argument("--turns", type=int, default=12, help="the number of turns to time")
    args = parser.parse_args()
    stages = {
        "training": (tune, args.weights, args.out, args.steps),
        "after": (score, args.out, args.rows),
        "before": (score, args.weights, args.rows),
        "speed after": (time_turns, args.out, args.turns),
    }
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for title, stage in stages.items():
            print(f"{title}: {pool.submit(measured, *stage).result()}", flush=True)


if __name__ == "__main__":
    main()
