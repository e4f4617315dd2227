"""Compares the rate of batched episodes with that of the same episodes played one at a time.

    python benchmarks/episode_rate.py [--tasks 16] [--samples 4] [--environment library] [--weights MODEL]

Both ways play the same tasks at temperature 1, and both reuse cached prefixes. Each is first warmed up on
training tasks, so that little compiling is timed.
"""

import argparse
import time

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import run_routines
from needle.agent.retrieval import Selector
from needle.model.engine.request import Sampling
from needle.training.environments.environment import load_environment
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import read_tasks
from needle.training.evaluation.tables import text_table

WAYS = {"one at a time": 1, "batched": 64}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=16)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--environment", default="library", help="the name of an example environment")
    parser.add_argument("--weights")
    args = parser.parse_args()
    name, backend = f"example:{args.environment}", LocalBackend(args.weights)
    environment, options = load_environment(name), TurnOptions(sampling=Sampling(1.0))

    def play(split, count, at_once):
        tasks = read_tasks(f"{name}/{split}")[:count]
        episodes = (Episode(environment, task, n) for task in tasks for n in range(args.samples))
        plays = (episode.play(backend, Selector(), options, overlap=True) for episode in episodes)
        return list(run_routines(backend, plays, at_once))

    rows, rates = [("", "episodes", "calls", "successes", "seconds", "episodes a minute")], []
    for way, at_once in WAYS.items():
        play("train", args.tasks if at_once > 1 else min(args.tasks, 2), at_once)
        started = time.perf_counter()
        episodes = play("test", args.tasks, at_once)
        seconds = time.perf_counter() - started
        rates.append(60 * len(episodes) / seconds)
        counts = len(episodes), sum(len(e.steps) for e in episodes), sum(e.success for e in episodes)
        rows.append((way, *map(str, counts), f"{seconds:.1f}", f"{rates[-1]:.1f}"))
    print(text_table(rows))
    print(f"\nBatched episodes run at {rates[1] / rates[0]:.2f} times the rate.")


if __name__ == "__main__":
    main()
