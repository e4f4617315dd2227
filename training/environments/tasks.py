"""Reads tasks. A task is a row with a query, and any other fields that its environment needs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from needle.agent.chat.conversation import Message
from needle.errors import DataError
from needle.training.data.sources import Record, Source, read_records
from needle.training.data.turns import read_chat
from needle.training.data.values import fields_of, label_field, list_field, located, text_field
from needle.training.environments import applications

# What other formats call the request. The doubtful names may as well be state that the model must not see.
_REQUEST_NAMES = ("query", "prompt", "question", "instruction", "userquery", "userprompt", "usermessage")
_DOUBTFUL_NAMES = ("request", "input", "task", "problem", "message", "messages", "text", "utterance")
_OTHER_NAMES = {"system": ("system", "systemprompt"), "follow_ups": ("followups",)}


@dataclass(frozen=True)
class Task:
    id: str  # the row's "id", or else its number, counted from 1
    row: dict[str, Any]  # every field as it was given, for `reset`
    query: str  # empty if `reset` supplies the whole query
    system: str | None = None
    category: str | None = None
    follow_ups: tuple[str, ...] = ()  # the user's later turns
    context: tuple[Message, ...] = ()  # the exchanges of a TRL prompt that come before the query
    where: str = ""  # "file:line"


def read_tasks(source: Source | Iterable[Task]) -> list[Task]:
    """The tasks of a file, an iterable of dicts, "example:NAME/train", "example:NAME/test" or "bfcl:...".

    The first bad row raises DataError("file:line: cause").
    """
    tasks: dict[str, Task] = {}
    for number, (where, row) in enumerate(_records(source), 1):
        with located(where):
            if isinstance(row, DataError):
                raise row
            task = row if isinstance(row, Task) else _read_task(row, number, where)
            if task.id in tasks:
                raise DataError(f"the id {task.id!r} is also that of {tasks[task.id].where}")
        tasks[task.id] = task
    return list(tasks.values())


def refuse_training(rows: Iterable[dict[str, Any]]) -> None:
    """Raises DataError if any of the tasks' rows is test data, even after it was saved to a file."""
    development = applications.names(applications.DEVELOPMENT)
    for row in rows:
        if "bfcl" in row:
            raise DataError("BFCL is test data: neither train on it nor choose a checkpoint by it")
        if "turns" in row and isinstance(name := row.get("application"), str) and name in development:
            raise DataError(
                f"{name} is a development application: neither train on it nor choose a checkpoint by it. "
                "example:applications/train has others for that"
            )


def unread_request(task: Task, shown: str) -> str | None:
    """The field that seems to hold the request of a task with no query, if the text `shown` lacks it."""
    if task.query or any(task.row.get(name) is not None for name in ("query", "prompt")):
        return None
    is_only_a_hint = not shown[:1].strip()  # text that is to follow a query begins with a space
    names = _REQUEST_NAMES + _DOUBTFUL_NAMES * is_only_a_hint
    for key, value in task.row.items():
        if _letters(key) in names or (
            is_only_a_hint and get_close_matches(_letters(key), _REQUEST_NAMES, cutoff=0.8)
        ):
            last = value[-1] if isinstance(value, list) and value else value  # it may be a list of messages
            text = last.get("content") if isinstance(last, dict) else last
            if isinstance(text, str) and _letters(text) not in _letters(shown):
                return key
    return None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, str(text).lower()))


def own_environment(source: Any) -> Any:
    """What `load_environment` takes for the environment that a named source comes with, or else None."""
    if _is_example(source):
        return source.partition("/")[0]
    if is_bfcl_multi_turn(source):
        from needle.training.evaluation.bfcl_environment import BfclMultiTurn

        return BfclMultiTurn
    return None


def _is_example(source: Any) -> bool:
    return isinstance(source, str) and source.startswith("example:") and "/" in source


def is_bfcl_multi_turn(source: Any) -> bool:
    return isinstance(source, str) and source.startswith("bfcl:multi_turn")


def _records(source: Any) -> Iterator[Record]:
    if _is_example(source):
        from needle.training.environments import examples

        name, _, split = source.removeprefix("example:").partition("/")
        with located(source):
            rows: Iterable[Mapping[str, Any]] = examples.tasks(name, split)
    elif is_bfcl_multi_turn(source):
        from needle.training.evaluation import bfcl_multi_turn

        rows = bfcl_multi_turn.tasks(source)
    else:
        return read_records(source)
    return ((f"{source}:{number}", row) for number, row in enumerate(rows, 1))


def _read_task(row: Any, number: int, where: str) -> Task:
    fields = fields_of(row, "a task")
    system, context, query = (
        _read_prompt(fields) if "prompt" in fields else ("", (), text_field(fields, "query"))
    )
    for name, spellings in _OTHER_NAMES.items():
        key = next((key for key in fields if _letters(key) in spellings), None)
        if key and name not in row and not (name == "system" and system):
            raise DataError(f'the model would not see "{key}": rename it to "{name}", or add "{name}": null')
    row_system = text_field(fields, "system")
    if system and row_system and system != row_system:
        raise DataError('"system" differs from the system message of "prompt"; keep one of them')
    follow_ups = list_field(fields, "follow_ups")
    if not all(isinstance(text, str) and text.strip() for text in follow_ups):
        raise DataError('"follow_ups" must be a list of the user\'s later messages, each as text')
    return Task(
        id=label_field(fields, "id") or str(number),
        row=dict(row),
        query=query,
        system=system or row_system or None,
        category=label_field(fields, "category"),
        follow_ups=tuple(follow_ups),
        context=context,
        where=where,
    )


def _read_prompt(fields: dict[str, Any]) -> tuple[str, tuple[Message, ...], str]:
    """The system prompt, the earlier messages and the query of TRL's "prompt", which is text or messages."""
    if isinstance(fields["prompt"], str):
        return "", (), text_field(fields, "prompt")
    with located('"prompt"'):
        *earlier, last = [fields_of(entry, "a message") for entry in list_field(fields, "prompt")] or [{}]
        if last.get("role") != "user":
            raise DataError("its last message must be the user's")
        # The reader takes whole exchanges with no empty message, so a stand-in exchange ends the list.
        ending = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "?"}]
        numbered = [entry | {"number": number} for number, entry in enumerate([*earlier, *ending], 1)]
        system, messages = read_chat(numbered, ())
        context = (replace(message, context_only=message.role == "assistant") for message in messages[:-2])
        return system, tuple(context), text_field(last, "content")
