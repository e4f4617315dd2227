"""Reads BFCL's multi-turn categories as tasks. They are test data, and are never trained on."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from needle.errors import DataError, NeedleError
from needle.training.evaluation.bfcl import data_folder, read_lines, read_rows, tool_schemas
from needle.training.evaluation.bfcl_environment import BACK_ENDS, bfcl_module


def tasks(source: str) -> Iterator[dict[str, Any]]:
    """The rows that "bfcl:CATEGORY,...[@FOLDER]" names. "bfcl:multi_turn" names all four categories."""
    for name in BACK_ENDS:  # a missing package is reported once here, and not as a fault of every episode
        bfcl_module(bfcl_module("constants.executable_backend_config").CLASS_FILE_PATH_MAPPING[name])
    schemas_of = cache(partial(_schemas, data_folder(source)))
    for category, where, row, truth in read_rows(source):
        try:
            schemas = [schema for name in row["involved_classes"] for schema in schemas_of(name)]
            yield _task(row, category, truth, schemas)
        except NeedleError as error:
            raise DataError(f"{where}: {error}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{where}: not a multi-turn BFCL row ({error!r})") from error


def _task(row: dict[str, Any], category: str, truth: list[Any], schemas: list[Any]) -> dict[str, Any]:
    held_out = row.get("missed_function", {})  # by the number of the turn that brings them
    announcement = bfcl_module("constants.default_prompts").DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
    query, *follow_ups = (
        announcement if str(turn) in held_out else "\n\n".join(message["content"] for message in messages)
        for turn, (messages, _) in enumerate(zip(row["question"], truth, strict=True))
    )
    details = {
        "back_ends": row["involved_classes"],
        "initial_config": row["initial_config"],
        "long_context": category.endswith("long_context"),
        "schemas": schemas,
        "first_turns": {name: int(turn) for turn, names in held_out.items() for name in names},
        "ground_truth": truth,
    }
    return {"id": row["id"], "category": category, "query": query, "follow_ups": follow_ups, "bfcl": details}


def _schemas(folder: Path, back_end: str) -> tuple[dict[str, Any], ...]:
    if back_end not in BACK_ENDS:
        raise DataError(f"{back_end!r} is not one of the multi-turn back ends: {', '.join(BACK_ENDS)}")
    file = bfcl_module("constants.executable_backend_config").MULTI_TURN_FUNC_DOC_FILE_MAPPING[back_end]
    functions = [row for _, row in read_lines(folder / "multi_turn_func_doc" / file, key="name")]
    return tool_schemas(functions)
