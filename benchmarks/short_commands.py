"""Measures how often a short command gets the right tool, among its own few tools and among 1,000.

    python benchmarks/short_commands.py DATA_DIR OUT

DATA_DIR holds home_commands.jsonl, and tool_pool.jsonl with one bare schema a line. The large catalogue has
the tools of all commands, and unrelated ones from the pool. Repeating the command resumes it.
"""

import argparse
import json
import random
from dataclasses import replace
from pathlib import Path

import needle
from needle.training.data import read_examples
from needle.training.evaluation.tables import text_table

TOOLS = 1000


def large_catalogue(commands, folder):
    tools = {tool["name"]: tool for command in commands for tool in command.tools}
    pool = [json.loads(line) for line in (folder / "tool_pool.jsonl").read_bytes().splitlines()]
    for tool in random.Random(0).sample(pool, len(pool)):
        if len(tools) < TOOLS:
            tools.setdefault(tool["name"], tool)
    return random.Random(0).sample(list(tools.values()), len(tools))


def counts(evaluation):
    turns = evaluation.records
    called = [[call["name"] for call in turn["predicted"]] for turn in turns]
    wanted = [[call["name"] for call in turn["expected"]] for turn in turns]
    return (
        len(turns),
        sum(mine == right for mine, right in zip(called, wanted, strict=True)),
        sum(turn["correct"] for turn in turns),
        sum(turn["failure"] == "tool_not_shown" for turn in turns),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_DIR")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--weights", help="default: the default model")
    parser.add_argument("--commands", type=int, default=100, help="the size of the sample")
    args = parser.parse_args()
    commands = [example.conversation for example in read_examples(args.folder / "home_commands.jsonl")]
    sample = [commands[at] for at in sorted(random.Random(0).sample(range(len(commands)), args.commands))]
    tools = tuple(large_catalogue(commands, args.folder))
    table = [("tools", "commands", "right tool", "whole call right", "tool not shown")]
    for name, rows in {"own": sample, str(TOOLS): [replace(row, tools=tools) for row in sample]}.items():
        evaluation = needle.evaluate([row.to_row() for row in rows], args.weights, out=args.out / name)
        table.append((name, *map(str, counts(evaluation))))
    print(text_table(table))


if __name__ == "__main__":
    main()
