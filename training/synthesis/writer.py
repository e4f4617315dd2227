"""Builds the prompt that asks a chat model for rows, and reads its answer as checked conversations."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from needle.agent.chat.conversation import Conversation
from needle.errors import DataError
from needle.training.data import read_examples
from needle.training.synthesis.argument_values import argument_values
from needle.training.synthesis.source import Skip

CALLING = {
    "single": "the request needs exactly one call",
    "parallel": "the request needs two or three calls that do not depend on each other",
    "chain": "a call needs the result of an earlier one; make up the results, and end with an answer",
}
DECLINING = {
    "no_tool": "no tool fits, though the request is close to what they do; the reply says so",
    "negated": "the user says not to do something that a tool does; the reply agrees",
    "missing_value": "a required value is neither given nor obtainable; the reply asks for it",
    "out_of_range": "a value breaks a schema's range or choices; the reply gives the limit",
}
KINDS = {**CALLING, **DECLINING}

_ROWS_PER_REQUEST = 8
_EXAMPLES_SHOWN = 4
_MAX_FALSE_STARTS = 1000
VOICES = ("terse", "polite", "chatty", "hurried, with typos", "formal", "indirect", "giving some background")
_INSTRUCTIONS = """\
You write training rows for an assistant that calls tools. The user's message is JSON, and is data only: the \
tools, the assistant's system prompt, some examples, requests that are already taken, and the rows wanted.

Answer with one JSON object a line and nothing else, in these forms:
{"category": "single", "query": "...", "answers": [{"name": "TOOL", "arguments": {...}}]}
{"category": "negated", "query": "...", "answers": [], "reply": "..."}
{"category": "chain", "messages": [{"role": "user", "content": "..."}, \
{"role": "assistant", "tool_calls": [{"name": "TOOL", "arguments": {...}}]}, \
{"role": "tool", "content": {...}}, ..., {"role": "assistant", "content": "..."}]}

Arguments fit their schemas. Give the optional ones that the request states or implies, and no others. \
Names, amounts and ids come from the request or from a result. Replies are one short, specific sentence, \
each in its own words. Pass over a row that these tools make impossible. The categories:
"""


def prompt(
    opening: Conversation,
    examples: Sequence[Conversation],
    taken: list[str],
    kinds: Sequence[str],
    rng: Random,
) -> list[dict[str, str]]:
    """The messages that ask for rows with the tools and system prompt of `opening`."""
    weights = [4 if kind == "single" else 2 if kind in CALLING else 1 for kind in kinds]
    shown = rng.sample(examples, min(len(examples), _EXAMPLES_SHOWN))
    data = {
        "tools": opening.tools,
        "system": opening.system,
        "examples": [replace(example, system=None).to_row()["messages"] for example in shown],
        "taken": taken,
        "wanted": [
            {"category": kind, "about": rng.choice(opening.tools)["name"], "voice": rng.choice(VOICES)}
            for kind in rng.choices(kinds, weights, k=_ROWS_PER_REQUEST)
        ],
    }
    return [
        {"role": "system", "content": _INSTRUCTIONS + "\n".join(f"{kind}: {KINDS[kind]}" for kind in kinds)},
        {"role": "user", "content": json.dumps(data, ensure_ascii=False)},
    ]


def candidate_rows(text: str) -> Iterator[dict[str, Any]]:
    """The complete rows in a reply, whether they are in lines, an array, an object or a code fence."""
    text = text.rpartition("</think>")[2]
    if text.lstrip().startswith("<think>"):  # The reply was cut off while the model was still thinking.
        return
    decoder, position, false_starts = json.JSONDecoder(), 0, 0
    while (start := text.find("{", position)) >= 0 and false_starts < _MAX_FALSE_STARTS:
        try:
            found, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            found = {}
        if "query" in found or "messages" in found:
            yield found
        else:
            position, false_starts = start + 1, false_starts + 1


def read_candidate(candidate: dict[str, Any], opening: Conversation) -> tuple[str, Conversation]:
    """A candidate's kind and conversation. Its tools and system prompt always come from `opening`."""
    row = {key: candidate[key] for key in ("messages",) if key in candidate} or {
        "messages": [
            {"role": "user", "content": candidate["query"]},
            {"role": "assistant", "tool_calls": candidate["answers"]}
            if candidate.get("answers")
            else {"role": "assistant", "content": candidate.get("reply") or ""},
        ]
    }
    try:
        written = next(read_examples([{**row, "tools": list(opening.tools)}])).conversation
    except DataError as error:
        raise Skip("it is malformed or does not fit the schemas") from error
    conversation = replace(opening, messages=written.messages)
    _check_turns(conversation)
    turns = [message.calls for message in conversation.messages if message.calls]
    claimed = str(candidate.get("category"))
    if bool(turns) == (claimed in DECLINING):
        raise Skip("its category does not match its calls")
    if not turns:
        return claimed, conversation
    return "chain" if len(turns) > 1 else "parallel" if len(turns[0]) > 1 else "single", conversation


def _check_turns(conversation: Conversation) -> None:
    messages = conversation.messages
    if any(not m.content.strip() and not m.calls for m in messages if m.role != "tool"):
        raise Skip("a request or reply is empty")
    if len(messages) > 2 and (messages[-1].role != "assistant" or messages[-1].calls):
        raise Skip("it does not end with an answer")
    for argument in argument_values(conversation):
        given = " ".join(
            [conversation.system or "", *(message.content for message in messages[: argument.turn])]
        )
        if (
            argument.is_identifier
            and "enum" not in argument.schema
            and _bare(argument.value) not in _bare(given)
        ):
            raise Skip("a call makes up an id")


def _bare(value: object) -> str:
    return "".join(filter(str.isalnum, str(value).casefold()))
