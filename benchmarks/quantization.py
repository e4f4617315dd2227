"""Measure what int8 costs in accuracy, on 2,000 development rows that both precisions answer.

    python benchmarks/quantization.py DATA_FOLDER runs/int8 [--only int8] [--weights W]

Each turn has one candidate. The runs resume, so each precision can have a process of its own.
"""

import argparse
from pathlib import Path
from random import Random

import needle
from needle.training.default_adapter.public.labelled import DEVELOPMENT
from needle.training.default_adapter.public.sets import development_sets
from needle.training.default_adapter.public.sources import Sources

ROWS = 2000
WHOLE_SETS = "home_commands", "toolalpaca", "callnavi", "tooltalk", "clinc"
CATALOGUE_SIZE = 5
PRECISIONS = {"bfloat16": "none", "int8": "int8"}


def commands(folder, source):
    """People's commands in a random order. They share a few catalogues, which are then read only once."""
    items = Sources(folder).part(source, DEVELOPMENT)
    tools = list({tool["name"]: tool for item in items for tool in item.conversation.tools}.values())
    groups = [tools[first : first + CATALOGUE_SIZE] for first in range(0, len(tools), CATALOGUE_SIZE)]
    catalogues = {tool["name"]: group for group in groups for tool in group}
    for number, item in enumerate(Random(0).sample(items, len(items))):
        if calls := item.conversation.messages[1].calls:
            row = item.with_tools(catalogues[calls[0].name]).to_row(f"{source}-{number}")
            yield row | {"category": source}


def rows(folder):
    sets = development_sets(folder)
    chosen = [row | {"category": name} for name in WHOLE_SETS for row in sets[name]]
    return [*chosen, *commands(folder, "slurp"), *commands(folder, "snips")][:ROWS]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=PRECISIONS)
    parser.add_argument("--weights", help="default: the default model")
    args = parser.parse_args()
    data = rows(args.data)
    runs = [
        needle.evaluate(data, args.weights, quantize=PRECISIONS[name], candidates=1, out=args.out / name)
        for name in ([args.only] if args.only else PRECISIONS)
    ]
    print(runs[0] if args.only else needle.compare(*runs))


if __name__ == "__main__":
    main()
