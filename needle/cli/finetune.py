"""`needle finetune` and `needle export`."""

import argparse
import warnings
from pathlib import Path
from typing import Any

from needle.cli.options import add_selection_options, selection_options
from needle.errors import TrainingError
from needle.training.tuning.recipe import Recipe

_KEYS = {name: field for name, field in Recipe.model_fields.items() if field.description}
_OPTIONS = ("weights", "recipe", "environment", "tools", "system", "eval_data", "loss", "metrics")


def register(commands: argparse._SubParsersAction) -> None:
    train = commands.add_parser("finetune", help="train a model on your rows, preference pairs or tasks")
    train.add_argument("data", help="a data file, example:train, or tasks such as example:library/train")
    train.add_argument(
        "--out", metavar="DIR", required=True, help="the folder for the weights; repeat a command to resume"
    )
    train.add_argument("--weights", help="the model or adapter to start from (default: the default model)")
    train.add_argument(
        "--recipe", help="lora (the default), full, scratch, imitate, grpo, dpo, or a TOML file"
    )
    train.add_argument(
        "--environment", metavar="FILE.py:CLASS", help="the environment in which the tasks are played"
    )
    train.add_argument(
        "--tools", type=Path, metavar="FILE", help="tools.py or tools.json, for rows with none"
    )
    train.add_argument("--system", metavar="TEXT", help="a system prompt, for rows with none")
    train.add_argument("--eval-data", metavar="FILE", help="rows to score, instead of a held-out share")
    train.add_argument("--loss", metavar="FILE.py:NAME", help="your own loss, instead of the recipe's")
    train.add_argument(
        "--metric",
        dest="metrics",
        action="append",
        metavar="FILE.py:NAME",
        help="your own metric, for the held-out data; may be repeated",
    )
    train.add_argument(
        "--overwrite", action="store_true", help="replace what --out holds, once this run has finished"
    )
    train.add_argument("--no-progress", dest="progress", action="store_false", help="print only the result")
    add_selection_options(train)
    train.set_defaults(handler=_finetune)

    keys = train.add_argument_group("the recipe's keys")
    for name, field in _KEYS.items():
        form: dict[str, Any] = {"metavar": "X"}
        if field.annotation is bool:
            form = {"action": argparse.BooleanOptionalAction}
        elif name == "targets":
            form = {"metavar": "A,B", "type": lambda text: text.split(",")}
        keys.add_argument("--" + name.replace("_", "-"), help=field.description, **form)

    machines = train.add_argument_group("several machines, which share --out")
    machines.add_argument("--coordinator", metavar="HOST:PORT", help="the address on which process 0 listens")
    machines.add_argument("--processes", type=int, metavar="N", help="the number of processes")
    machines.add_argument("--process-id", type=int, metavar="I", help="this process's number, from 0")

    export = commands.add_parser("export", help="write merged weights for transformers, llama.cpp or Ollama")
    export.add_argument("weights", help="an adapter folder, a model folder or a Hugging Face id")
    export.add_argument("--out", required=True, metavar="PATH", help="a new folder, or a file named *.gguf")
    export.add_argument("--precision", help="bf16 (a folder's default), f32, or q8_0 (GGUF's default)")
    export.add_argument("--ollama", action="store_true", help="also write NAME.Modelfile beside NAME.gguf")
    export.set_defaults(handler=_export)


def _finetune(args: argparse.Namespace) -> int:
    from needle.training.tuning.api import finetune
    from needle.training.tuning.result import ScoreDropWarning

    cluster = (args.coordinator, args.processes, args.process_id)
    if any(value is not None for value in cluster):
        if None in cluster or not 0 <= args.process_id < args.processes:
            raise TrainingError("--coordinator needs --processes N and a --process-id from 0 to N - 1")
        import jax

        jax.distributed.initialize(*cluster, coordinator_bind_address=args.coordinator)
    names = (*_OPTIONS, *_KEYS, "overwrite", "progress")
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    with warnings.catch_warnings(action="ignore", category=ScoreDropWarning):  # the result says the same
        result = finetune(args.data, args.out, **given, **selection_options(args))
    if not args.process_id:
        print(result)
    return 0


def _export(args: argparse.Namespace) -> int:
    from needle.training.export import export

    print(export(args.weights, args.out, precision=args.precision, ollama=args.ollama))
    return 0
