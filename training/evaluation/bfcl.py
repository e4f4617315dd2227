"""Reads the files of the Berkeley Function Calling Leaderboard, and its Python single-turn categories."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from needle.agent.catalogue import build_catalogue
from needle.agent.chat.conversation import Conversation, Message
from needle.errors import DataError, ToolError
from needle.training.data.sources import read_records
from needle.training.evaluation.cases import Case, Expected

PREFIX = "bfcl:"
CATEGORIES = (
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "irrelevance",
    "live_simple",
    "live_multiple",
    "live_parallel",
    "live_parallel_multiple",
    "live_irrelevance",
    "live_relevance",
)
MULTI_TURN = ("multi_turn_base", "multi_turn_miss_func", "multi_turn_miss_param", "multi_turn_long_context")

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
# BFCL appends these two sentences for function-calling models, so they are part of the benchmark.
_LANGUAGE_NOTE = " Note that the provided function is in Python 3 syntax."
_FLOAT_NOTE = " This is a float type value."


def is_bfcl(source: Any) -> bool:
    return isinstance(source, str) and source.startswith(PREFIX)


def read_bfcl(source: str) -> Iterator[Case]:
    """The cases that "bfcl:CATEGORY,...[@FOLDER]" names."""
    for category, where, row, truth in read_rows(source):
        try:
            conversation = _conversation(row)
            expected = _expected(category, row["function"], truth)
        except ToolError as error:
            raise DataError(f"{where}: {error}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{where}: not a BFCL row ({error!r})") from error
        yield Case(
            row["id"], category, where, conversation, [(len(conversation.messages), expected)], row=row
        )


def read_rows(source: str) -> Iterator[tuple[str, str, dict[str, Any], Any]]:
    """Each row's category, "file:line", content and ground truth, as BFCL stores them."""
    categories = _categories(source.removeprefix(PREFIX).partition("@")[0])
    folder = data_folder(source)
    for category in categories:
        name = f"BFCL_v4_{category}.json"
        truths = None
        if not category.endswith("relevance"):
            answers = read_lines(folder / "possible_answer" / name)
            truths = {row["id"]: row.get("ground_truth") for _, row in answers}
        for where, row in read_lines(folder / name):
            if truths is not None and not truths.get(row["id"]):
                raise DataError(f"{where}: possible_answer/{name} has no answer for {row['id']}")
            yield category, where, row, truths[row["id"]] if truths else None


def _categories(names: str) -> list[str]:
    groups = {"all": CATEGORIES, "multi_turn": MULTI_TURN}
    chosen = groups.get(names) or [name.strip() for name in names.split(",")]
    for name in chosen:
        if name not in (*CATEGORIES, *MULTI_TURN):
            raise DataError(
                f"unknown BFCL category {name!r}: use all, or some of {', '.join(CATEGORIES)}; "
                f"or multi_turn, or some of {', '.join(MULTI_TURN)}"
            )
    if len({name in MULTI_TURN for name in chosen}) > 1:
        raise DataError("BFCL's single-turn and multi-turn categories need separate runs")
    return [name for name in (*CATEGORIES, *MULTI_TURN) if name in chosen]


def data_folder(source: str) -> Path:
    """The folder that follows "@" in `source`, or else that of the installed package."""
    if given := source.partition("@")[2]:
        return Path(given).expanduser()
    package = find_spec("bfcl_eval")
    if package is None or not package.submodule_search_locations:
        raise DataError(
            "BFCL's data is missing: run `pip install --no-deps bfcl-eval`, or use bfcl:CATEGORIES@FOLDER"
        )
    return Path(package.submodule_search_locations[0]) / "data"


def read_lines(path: Path, key: str = "id") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row, which must have a `key`, after its "file:line"."""
    if not path.is_file():
        raise DataError(f"{path}: no such file; a BFCL folder is laid out like bfcl_eval/data")
    for where, row in read_records(path):
        if not isinstance(row, dict) or not isinstance(row.get(key), str):
            cause = row if isinstance(row, DataError) else f"not a BFCL row (it has no {key})"
            raise DataError(f"{where}: {cause}")
        yield where, row


def tool_schemas(functions: list[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    tools = [
        {
            "name": function["name"],
            "description": function["description"] + _LANGUAGE_NOTE,
            "parameters": _json_schema(function["parameters"]),
        }
        for function in functions
    ]
    return build_catalogue(tools).schemas


def _conversation(row: dict[str, Any]) -> Conversation:
    (messages,) = row["question"]
    system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    turns = [Message(entry["role"], entry["content"]) for entry in messages if entry["role"] != "system"]
    return Conversation(tool_schemas(row["function"]), tuple(turns), system or None)


def _json_schema(written: dict[str, Any]) -> dict[str, Any]:
    kind = written.get("type", "string")
    schema = {**written, "type": _JSON_TYPES.get(kind, kind)}
    if "properties" in written:
        schema["properties"] = {name: _property(entry) for name, entry in written["properties"].items()}
    if "items" in written:
        schema["items"] = _json_schema(written["items"])
    if "enum" in schema and schema["type"] != "string" and all(isinstance(v, str) for v in schema["enum"]):
        _move_impossible_enum(schema)
    return schema


def _property(written: dict[str, Any]) -> dict[str, Any]:
    schema = _json_schema(written)
    if written.get("type") == "float":
        schema |= {"description": schema.get("description", "") + _FLOAT_NOTE, "format": "float"}
    return schema


def _move_impossible_enum(schema: dict[str, Any]) -> None:
    """Some rows list strings as the values of an array, integer or boolean, which no value satisfies."""
    values = schema.pop("enum")
    if schema.get("items", {}).get("type") == "string":
        schema["items"]["enum"] = values
    else:
        schema["description"] = f"{schema.get('description', '')} Values: {', '.join(values)}."


def _expected(category: str, functions: list[dict[str, Any]], truth: Any) -> Expected:
    if category.endswith("relevance"):
        return [] if category.endswith("irrelevance") else None
    parameters = {function["name"]: function["parameters"] for function in functions}
    return [
        {"name": name, "arguments": accepted, "bfcl": _signature(parameters[name])}
        for call in truth
        for name, accepted in call.items()
    ]


def _signature(parameters: dict[str, Any]) -> dict[str, Any]:
    """The parts of a declaration that scoring needs, so that a record can be scored without the data."""
    types = {
        name: [entry["type"], entry.get("items", {}).get("type")]
        for name, entry in parameters["properties"].items()
    }
    return {"required": parameters["required"], "types": types}
