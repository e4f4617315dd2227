"""`needle teach`: from tools alone to a tuned, measured model."""

import argparse
from pathlib import Path

from needle.cli.options import add_count, add_endpoint_options, add_planning_options, options_for


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "teach",
        help="tune and measure a model from your tools alone",
        description="Explore the tools, plan rows for them, tune a model on the rows, and measure it.",
    )
    add = parser.add_argument
    add(
        "--tools",
        type=Path,
        metavar="FILE",
        help="tools.py, tools.json or mcp.json; only those declared read-only are run",
    )
    add_planning_options(parser)
    add(
        "--out",
        metavar="DIR",
        required=True,
        help="the folder for rows and weights; repeat a command to resume",
    )
    add("--eval-data", metavar="FILE", help="rows of your own, to score before and after")
    add("--weights", help="the model or adapter to start from (default: the default model)")
    add_count(parser, "--count", "the number of rows to plan (default: 560)")
    add("--seed", type=int, default=0, help="the random seed (default: 0)")
    add("--overwrite", action="store_true", help="tune again, after the rows have been edited")
    add("--no-progress", dest="progress", action="store_false", help="print only the report")
    add_endpoint_options(parser, "a server that writes the requests, in place of the local model")
    parser.set_defaults(handler=_handle)


def _handle(args: argparse.Namespace) -> int:
    from needle.training.teaching import teach

    print(teach(**options_for(teach, args)))
    return 0
