"""Arguments that several commands take."""

import argparse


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
