"""Arguments that several commands take."""

import argparse
from typing import Any


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        help="a Hugging Face id, a model folder or an adapter folder (default: Needle's own choice)",
    )
    parser.add_argument("--quantize", choices=["int8"], help="smaller, quicker weights")
    parser.add_argument(
        "--no-grammar", dest="constrained", action="store_false", help="decode without the tools' grammar"
    )
    parser.add_argument(
        "--max-new-tokens", type=positive_int, default=256, metavar="N", help="the most tokens in one turn"
    )


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-tools",
        type=positive_int,
        metavar="N",
        help="show each turn the N most relevant tools (default: all, unless they pass about 3,000 tokens)",
    )
    parser.add_argument(
        "--pin-tool",
        dest="pinned_tools",
        action="append",
        metavar="NAME",
        help="always show this tool; repeatable",
    )
    parser.add_argument(
        "--tool-index", dest="tool_index_path", metavar="FILE", help="keep the tools' embeddings in this file"
    )


def selection_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("max_tools", "pinned_tools", "tool_index_path")}
