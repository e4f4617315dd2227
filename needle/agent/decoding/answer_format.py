"""An answer that must be one JSON object: its schema, its grammar, and how it is read and checked."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from needle.agent.chat.call_reader import CallReader
from needle.agent.decoding.json_grammar import JsonRules, check_writable
from needle.agent.schema.json_schema import Schema
from needle.agent.schema.normalise import normalised_tool
from needle.agent.schema.validation import argument_errors
from needle.errors import ToolError
from needle.model.tokenizer import utf8_decoder

ANY_OBJECT: Schema = {"type": "object", "additionalProperties": True}


def normalised_answer_schema(schema: Any) -> Schema:
    """An answer's schema is read like the parameters of a tool, and raises the same ToolError."""
    tool = normalised_tool({"name": "answer", "parameters": schema})
    check_writable(tool)
    return as_answer_schema(tool["parameters"])


def as_answer_schema(parameters: Schema) -> Schema:
    """A function without parameters takes no arguments, but an object without properties may have any."""
    return ANY_OBJECT if parameters == {"type": "object"} else parameters


def answer_instruction(schema: Schema, description: str | None) -> str:
    """The words for the prompt, since a grammar cannot say what a key means."""
    lines = ["Answer with a JSON object that fits this schema:", json.dumps(schema, ensure_ascii=False)]
    return "\n".join(filter(None, [*lines, description]))


def answer_rules(schema: Schema) -> str:
    """The Lark rule `answer`, for a normalised schema."""
    return _rules(json.dumps(schema))


@lru_cache(maxsize=16)
def _rules(schema_json: str) -> str:
    values = _AnswerRules()
    rule = values.arguments({"name": "answer", "parameters": json.loads(schema_json)})
    if rule is None:
        raise ToolError("no JSON object fits the answer's schema")
    # A nested grammar keeps these rules' names apart from those of the tools.
    return "\n".join(["answer: %lark {", f"start: {rule}", *values.lines, "}"])


class _AnswerRules(JsonRules):
    def _property(self, schema: Any, is_required: bool) -> str:
        """An answer is streamed as it is written, so no placeholder could be dropped from it afterwards."""
        return self._value(schema)


def begins_with_call(reader: CallReader, tools: Sequence[Schema]) -> bool:
    """Tells calls from a JSON answer, which may spell a call's marker or look like a call."""
    names = [tool["name"] for tool in tools]
    return bool(names and reader.call_starts) and not reader.leading_words and reader.name in (None, *names)


def answer_text(written: bytes, reader: CallReader) -> str:
    """Everything after the thought. It is empty while the model is still thinking."""
    is_thinking = reader.answer_start == 0 and not written.lstrip().startswith(b"{")
    return "" if is_thinking else utf8_decoder().decode(written[reader.answer_start :]).strip()


def answer_problem(text: str, schema: Schema) -> str | None:
    """Checks what no grammar can express, such as `uniqueItems`."""
    try:
        errors = argument_errors({"parameters": schema}, json.loads(text))
    except (ValueError, RecursionError) as error:
        errors = [str(error)]
    return f"the answer does not fit its schema: {'; '.join(errors)}" if errors else None
