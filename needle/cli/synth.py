"""`needle synth`: training rows from a few examples, or from the tools alone."""

import argparse
from collections import Counter
from pathlib import Path

from needle.cli.options import (
    add_count,
    add_endpoint_options,
    add_planning_options,
    add_tools_option,
    options_for,
)
from needle.errors import NeedleError


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "synth",
        help="make training rows from a few examples, or from your tools alone",
        description="Derive rows from examples, plan them from the tools, or ask a chat server for them.",
    )
    parser.add_argument("data", nargs="?", help="a data file or example:train, to derive rows from")
    parser.add_argument("--out", metavar="FILE", required=True, help="a new .jsonl file for the rows")
    add_tools_option(parser)
    parser.add_argument(
        "--kinds",
        metavar="A,B",
        help="no_tool, negated, missing_value, out_of_range; derived also values, renamed, distractors; "
        "from a server also single, parallel, chain; planned also direct, described and more (default: all)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")

    meaning = "the rows to plan (default: 560) or to ask a server for (100); repeat the command to resume"
    add_count(parser, "--count", meaning)

    planned = parser.add_argument_group("planned rows, as in `needle teach`")
    add_planning_options(planned)
    planned.add_argument("--explore", action="store_true", help="plan rows for --tools with --endpoint too")

    offline = parser.add_argument_group("derived rows")
    add_count(offline, "--copies", "the most rows of a kind from one example (default: 1)")
    offline.add_argument("--pool", type=Path, metavar="FILE", help="a .py or .json file of distractor tools")

    add_endpoint_options(parser, "from a server")
    parser.set_defaults(handler=_handle)


def _handle(args: argparse.Namespace) -> int:
    from needle.training.synthesis import synth

    skipped: Counter[tuple[str, str]] = Counter()
    rows = synth(**options_for(synth, args), skipped=skipped)
    if rows:
        print(f"{args.out}: {len(rows):,} rows")
    for kind, count in Counter(row["category"] for row in rows).most_common():
        print(f"  {count:>7,}  {kind}")
    if skipped:
        print("skipped")
    for (kind, reason), count in sorted(skipped.items()):
        print(f"  {count:>7,}  {kind}: {reason}")
    if not rows:
        raise NeedleError(f"no row could be made safely, so {args.out} was not written")
    return 0
