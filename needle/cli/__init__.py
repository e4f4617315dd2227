"""The `needle` command. Its modules only parse arguments and print."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any, NoReturn

from needle.cli import agent, data, evaluate, finetune, serve, synth, teach
from needle.cli.options import listing_offered_tools
from needle.errors import NeedleError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"needle: error: {message} (see `{self.prog} --help`)\n")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(argv)
    except BrokenPipeError:  # a reader such as `head` has read all that it wants
        return 141
    finally:
        _discard_unwritable_output()


def _run(argv: Sequence[str] | None) -> int:
    parser = _Parser(prog="needle", description="A small language model that calls Python functions.")
    parser.add_argument("--version", action="version", version=f"needle {version('needle-jax')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (agent, teach, data, synth, evaluate, finetune, serve):
        module.register(commands)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may not support every character
    try:
        with warnings.catch_warnings(), listing_offered_tools():
            warnings.showwarning = _show_warning
            status = args.handler(args)
        print(end="", flush=True)  # so that a full disk is reported as an error
        return status
    except BrokenPipeError:
        raise
    except (NeedleError, OSError) as error:
        _report("error", error)
        return 1
    except KeyboardInterrupt:
        print("needle: interrupted", file=sys.stderr)
        return 130


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    with suppress(OSError):  # as in Python's own handler, a warning that cannot be shown stops nothing
        _report("warning", message)


def _report(kind: str, message: object) -> None:
    print(f"needle: {kind}:", " ".join(str(message).splitlines()), file=sys.stderr)


def _discard_unwritable_output() -> None:
    """Python flushes both streams at exit, and prints an error if it cannot. This prevents that error."""
    for stream in sys.stdout, sys.stderr:
        try:
            if stream is not None:
                stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
