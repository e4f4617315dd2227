"""Measures whole tasks when the stock model writes the first turn, and the default model all later ones.

    python benchmarks/writer_after_results.py OUT

This is the design in which the adapter is switched on only after a tool's result. Its single calls are the
stock model's, so only whole tasks need measuring. It plays the development tasks of docs/model-card.md.
"""

import argparse
from itertools import takewhile
from pathlib import Path

import needle
from needle.agent.backends.local import LocalBackend
from needle.model.files.hub import GRANITE, TUNED
from needle.training.default_adapter.worlds import World
from needle.training.default_adapter.worlds.tasks import generate

TASKS = 72


class SwitchedBackend:
    def __init__(self):
        self._first, self._later = LocalBackend(GRANITE), LocalBackend(TUNED)
        self.identity = self._later.identity | {"name": f"{GRANITE}, then {TUNED}"}
        self.fits, self.count_tokens = self._later.fits, self._later.count_tokens

    def generate(self, requests):
        waiting = list(takewhile(lambda request: request is not None, requests))
        for backend, role in (self._first, "user"), (self._later, "tool"):
            yield from backend.generate(r for r in waiting if r.conversation.messages[-1].role == role)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT")
    tasks = generate("development", TASKS)
    print(needle.evaluate(tasks, environment=World, out=parser.parse_args().out, _backend=SwitchedBackend()))


if __name__ == "__main__":
    main()
