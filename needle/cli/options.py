"""Arguments that several commands take."""

import argparse
import inspect
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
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


def options_for(function: Callable[..., Any], args: argparse.Namespace) -> dict[str, Any]:
    """The parsed arguments that have the name of one of the function's parameters."""
    options = {name: getattr(args, name) for name in inspect.signature(function).parameters if name in args}
    return options | {"thinking": True} if options.get("thinking_budget") else options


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


seconds = number_in("of seconds above 0", lambda value: 0 < value < math.inf)


def add_count(parser: argparse._ActionsContainer, flag: str, meaning: str, **keywords: Any) -> None:
    keywords = {"type": positive_int, "metavar": "N", **keywords}
    parser.add_argument(flag, help=meaning, **keywords)


def add_tools_option(parser: argparse.ArgumentParser) -> None:
    meaning = "tools.py, tools.json or mcp.json, for rows with none"
    parser.add_argument("--tools", type=Path, metavar="FILE", help=meaning)


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    """What `eval` and `finetune` both take."""
    add = parser.add_argument
    add_tools_option(parser)
    add("--system", metavar="TEXT", help="a system prompt, for rows with none")
    add("--environment", metavar="CLASS", help="play each row as a task in file.py:Class or module:Class")
    meaning = "also score with your own function, as file.py:name; may be repeated"
    add("--metric", dest="metrics", action="append", metavar="FILE:NAME", help=meaning)
    add("--no-progress", dest="progress", action="store_false", help="print only the result")


def add_planning_options(parser: argparse._ActionsContainer) -> None:
    """What `teach` and `synth` both take."""
    add = parser.add_argument
    meaning = "file.py:Class, whose public methods are the tools; any may be run on a new instance"
    add("--environment", metavar="CLASS", help=meaning)
    add("--system", metavar="TEXT", help="the system prompt that the model will be given")
    add("--examples", metavar="FILE", help="a few of your own requests: rows, or a .txt file with one a line")
    add(
        "--tool-timeout",
        type=seconds,
        metavar="S",
        help="skip a tool that takes over S seconds (default: 10)",
    )


def add_control_options(parser: argparse.ArgumentParser, seed_help: str = "the seed of sampling") -> None:
    add = parser.add_argument
    add(
        "--temperature",
        type=number_in("of 0 or more", lambda value: 0 <= value < math.inf),
        default=0.0,
        metavar="T",
        help="sample at this temperature (default: 0, which always takes the likeliest token)",
    )
    add_count(parser, "--top-k", "sample from the K likeliest tokens", metavar="K")
    add(
        "--top-p",
        type=number_in("above 0 and at most 1", lambda value: 0 < value <= 1),
        metavar="P",
        help="sample from the likeliest tokens whose probabilities add up to P",
    )
    add("--seed", type=int, default=0, help=f"{seed_help} (default: 0)")
    meaning = "give up on a tool after S seconds (default: never, or 60 in an environment)"
    add("--tool-timeout", type=seconds, metavar="S", help=meaning)
    meaning = "weigh up to N calls in a turn that is in doubt; 1 weighs none (default: the weights' own)"
    add_count(parser, "--candidates", meaning)
    add(
        "--confirm-below",
        type=number_in("from 0 to 1", lambda value: 0 <= value <= 1),
        metavar="P",
        help="ask before a call that may change something if its confidence is below P; "
        "0 never asks (default: the weights' own)",
    )
    add("--thinking", action="store_true", help="let the model think before each turn")
    meaning = "end each thought after N tokens; implies --thinking (default: 512)"
    add_count(parser, "--thinking-budget", meaning)


def add_result_option(parser: argparse.ArgumentParser, default: int | None = MAX_RESULT_CHARS) -> None:
    def chars(text: str) -> int:
        if positive_int(text) < MIN_RESULT_CHARS:
            raise argparse.ArgumentTypeError(f"expected {MIN_RESULT_CHARS} or more, got {text!r}")
        return int(text)

    meaning = f"the most that the model reads of a tool's result (default: {MAX_RESULT_CHARS})"
    add_count(parser, "--max-result-chars", meaning, type=chars, default=default)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    meaning = "a Hugging Face id, a model folder or an adapter folder (default: Needle's own choice)"
    parser.add_argument("--weights", help=meaning)
    add_engine_options(parser)
    add_count(parser, "--max-new-tokens", "the most tokens in one turn", default=256)


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "8-bit weights are smaller and faster (default: int8 for Granite 4.0 on a CPU, otherwise none)"
    add("--quantize", choices=["int8", "none"], help=meaning)
    add("--no-grammar", dest="constrained", action="store_false", help="decode without the tools' grammar")


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "show each turn the N most relevant tools (default: all, unless they pass about 3,000 tokens)"
    add_count(parser, "--max-tools", meaning)
    meaning = "always show this tool; may be given more than once"
    add("--pin-tool", dest="pinned_tools", action="append", metavar="NAME", help=meaning)
    add("--tool-index", dest="tool_index_path", metavar="FILE", help="keep the tools' embeddings here")


def add_endpoint_options(parser: argparse.ArgumentParser, title: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(title)
    add = group.add_argument
    add("--endpoint", metavar="URL", help="an OpenAI-compatible base URL, often ending in /v1")
    add("--model", metavar="NAME", help="the server's name for the model")
    meaning = "the environment variable that holds the server's key (default: NEEDLE_API_KEY, if it is set)"
    add("--api-key-env", metavar="VARIABLE", help=meaning)
    add("--timeout", type=float, default=120, metavar="S", help="the longest wait, in seconds (default: 120)")
    return group
