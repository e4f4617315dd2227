"""Arguments that several commands take."""

import argparse
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from needle.agent.catalogue import offers
from needle.agent.results import MAX_RESULT_CHARS, MIN_RESULT_CHARS


@contextmanager
def listing_offered_tools() -> Iterator[None]:
    """Whenever a command reads `--tools`, it names them on standard error before any can run."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("needle: %(message)s"))
    offers.addHandler(handler)
    offers.setLevel(logging.INFO)
    offers.propagate = False  # a tools file may set up logging of its own
    try:
        yield
    finally:
        offers.removeHandler(handler)
        offers.setLevel(logging.NOTSET)
        offers.propagate = True


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def number_in(description: str, accepts: Callable[[float], bool]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not accepts(value := float(text)):
            raise argparse.ArgumentTypeError(f"expected a number {description}, got {text!r}")
        return value

    return number


def add_control_options(parser: argparse.ArgumentParser, seed_help: str = "the seed of sampling") -> None:
    parser.add_argument(
        "--temperature",
        type=number_in("of 0 or more", lambda value: 0 <= value < math.inf),
        default=0.0,
        metavar="T",
        help="sample at this temperature (default: 0, which always takes the likeliest token)",
    )
    parser.add_argument("--top-k", type=positive_int, metavar="K", help="sample from the K likeliest tokens")
    parser.add_argument(
        "--top-p",
        type=number_in("above 0 and at most 1", lambda value: 0 < value <= 1),
        metavar="P",
        help="sample from the likeliest tokens whose probabilities add up to P",
    )
    parser.add_argument("--seed", type=int, default=0, help=f"{seed_help} (default: 0)")
    parser.add_argument(
        "--tool-timeout",
        type=number_in("of seconds above 0", lambda value: 0 < value < math.inf),
        metavar="S",
        help="give up on a tool after S seconds (default: never)",
    )
    parser.add_argument(
        "--candidates",
        type=positive_int,
        metavar="N",
        help="weigh up to N calls in a turn that is in doubt; 1 weighs none (default: the weights' own)",
    )
    parser.add_argument(
        "--confirm-below",
        type=number_in("from 0 to 1", lambda value: 0 <= value <= 1),
        metavar="P",
        help="ask before a call that may change something if its confidence is below P; "
        "0 never asks (default: the weights' own)",
    )
    parser.add_argument("--thinking", action="store_true", help="let the model think before each turn")
    parser.add_argument(
        "--thinking-budget",
        type=positive_int,
        metavar="N",
        help="end each thought after N tokens; implies --thinking (default: 512)",
    )


def add_result_option(parser: argparse.ArgumentParser, default: int | None = MAX_RESULT_CHARS) -> None:
    def chars(text: str) -> int:
        if positive_int(text) < MIN_RESULT_CHARS:
            raise argparse.ArgumentTypeError(f"expected {MIN_RESULT_CHARS} or more, got {text!r}")
        return int(text)

    parser.add_argument(
        "--max-result-chars",
        type=chars,
        default=default,
        metavar="N",
        help=f"the most that the model reads of a tool's result (default: {MAX_RESULT_CHARS})",
    )


def control_options(args: argparse.Namespace) -> dict[str, Any]:
    names = (
        "temperature",
        "top_k",
        "top_p",
        "seed",
        "tool_timeout",
        "thinking_budget",
        "candidates",
        "confirm_below",
    )
    return {name: getattr(args, name) for name in names} | {
        "thinking": bool(args.thinking or args.thinking_budget)
    }


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        help="a Hugging Face id, a model folder or an adapter folder (default: Needle's own choice)",
    )
    parser.add_argument(
        "--quantize", choices=["int8"], help="store the weights in 8 bits, which is smaller and faster"
    )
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
        help="always show this tool; may be given more than once",
    )
    parser.add_argument(
        "--tool-index", dest="tool_index_path", metavar="FILE", help="keep the tools' embeddings in this file"
    )


def selection_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("max_tools", "pinned_tools", "tool_index_path")}


def add_endpoint_options(parser: argparse.ArgumentParser, title: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(title)
    group.add_argument("--endpoint", metavar="URL", help="an OpenAI-compatible base URL, often ending in /v1")
    group.add_argument("--model", metavar="NAME", help="the server's name for the model")
    group.add_argument(
        "--api-key-env",
        metavar="VARIABLE",
        help="the environment variable that holds the server's key (default: NEEDLE_API_KEY, if it is set)",
    )
    group.add_argument(
        "--timeout",
        type=float,
        default=120,
        metavar="S",
        help="seconds to wait for the server (default: 120)",
    )
    return group


def endpoint_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("endpoint", "model", "api_key_env", "timeout")}
