"""The `needle` command. Its modules only parse arguments and print."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from needle.cli import agent, data, evaluate, finetune, synth
from needle.errors import NeedleError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"needle: error: {message} (see `{self.prog} --help`)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="needle", description="A small language model that calls Python functions.")
    parser.add_argument("--version", action="version", version=f"needle {version('needle-jax')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (agent, data, synth, evaluate, finetune):
        module.register(commands)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may not hold every character
    try:
        status = args.handler(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 141
    except (NeedleError, OSError) as error:
        print("needle: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("needle: interrupted", file=sys.stderr)
        return 130
