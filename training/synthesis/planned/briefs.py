"""A brief tells a model what one request must say. It also checks the request, as far as words can."""

import json
import re
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.words import terms
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.english import is_command
from needle.training.synthesis.mentions import mentions, substituted, written

_MOST_DESCRIPTION_CHARS = 160
_MOST_WORDS = 45  # apart from the values
_PRONOUN = re.compile(r"\b(its?|them|their|him|his|her|that|this)\b", re.IGNORECASE)
_ALL = re.compile(r"\b(all|both|every\w*|each)\b", re.IGNORECASE)
_RETRACTING = re.compile(r"\b(not|no(?![.\s]*\d)|never|instead|wait|undo|except)\b|n't\b", re.IGNORECASE)


class How(Enum):
    """How a request gives an argument. The values are the marks in a brief's text."""

    STATED = ""
    CHOSEN = " (choice)"  # a flag or a member of an enum, which may be put in other words
    DESCRIBED = " (the one with)"
    ALL = " (all with)"
    AS_BEFORE = " (as before)"


class Given(NamedTuple):
    parameter: str
    how: How
    values: tuple[Any, ...] = ()  # as they are to be said, or else the words that describe the record


@dataclass(frozen=True, eq=False)
class Brief:
    tool: Schema
    given: tuple[Given, ...] = ()
    rivals: tuple[Schema, ...] = ()  # the tools that the request could be mistaken for, with its own
    forbidden: frozenset[str] = frozenset()  # terms that would point to another record or choice
    is_question: bool = False  # whether the request may ask for information
    is_command: bool = False  # whether it must be an imperative, so that a condition can be added to it
    must_ask: bool = False  # whether it is a question about one field of a record

    def text(self, like: str = "") -> str:
        """`like` is another request for the same tool, whose vocabulary the new one may borrow."""
        lines = [
            f"{parameter}{how.value}: {', '.join(map(_shown, values)) or 'it'}"
            for parameter, how, values in self.given
        ]
        return "\n".join([_heading(self.tool), *([f"Like: {like}"] if like else []), *lines])

    def choices(self) -> dict[str, Any]:
        """The flags and the members of enums. Only a model can tell whether a request gives these."""
        return {name: values[0] for name, how, values in self.given if how is How.CHOSEN and len(values) == 1}

    def fault(self, request: str) -> str | None:
        stated = [value for _, how, values in self.given if how is How.STATED for value in values]
        clues = [str(v) for _, how, values in self.given if how in (How.DESCRIBED, How.ALL) for v in values]
        if not all(mentions(value, request) for value in stated) or terms(" ".join(clues)) - terms(request):
            return "it leaves out a value"
        rest = substituted(request, dict.fromkeys([*stated, *clues], "it"))
        if "\n" in rest or not 1 < len(rest.split()) <= _MOST_WORDS or re.search(r"[{}<>]|\w_\w", rest):
            return "it is not one short message"
        chosen = " ".join(_shown(v) for _, how, values in self.given if how is How.CHOSEN for v in values)
        added = terms(rest) - terms(chosen) - terms(" ".join(clues))
        if any(map(str.isdigit, added)) or "@" in rest or added & self.forbidden:
            return "it adds a value"
        cues, ways = cues_of(rest), {each.how for each in self.given}
        if cues.condition or cues.negation or (_RETRACTING.search(rest) and not self.choices()):
            return "it adds a condition or a negation"
        if ways & {How.ALL, How.DESCRIBED} and (How.ALL in ways) != bool(_ALL.search(rest)):
            return "it is about more records, or fewer"
        if (cues.asks and not self.is_question) or (self.is_command and not is_command(rest)):
            return "it is not a request to act"
        if self.is_command and How.AS_BEFORE in ways and not _PRONOUN.search(rest):
            return "it does not refer back to the record"
        if self.must_ask and not cues.asks:
            return "it is not a question"
        return None


def value_brief(tool: Schema, parameter: str) -> str:
    """Asks for a value that a user might give for the parameter."""
    schema = tool["parameters"]["properties"][parameter]
    about = schema.get("description", "")[:_MOST_DESCRIPTION_CHARS] if isinstance(schema, dict) else ""
    return f"{_heading(tool)}\nInvent a value for {parameter}. {about}".strip()


def asking_for(field: str, parameter: str) -> Schema:
    """The made-up tool that stands for a question about one field of a record."""
    return made_up_tool(f"get_{field}", f"Tell its {field.replace('_', ' ')}.", parameter)


def made_up_tool(name: str, description: str, parameter: str) -> Schema:
    parameters = {"type": "object", "properties": {parameter: {"type": "string"}}}
    return {"name": re.sub(r"\W+", "_", name), "description": description, "parameters": parameters}


def _heading(tool: Schema) -> str:
    return f"{tool['name']}: {' '.join(tool['description'].split())[:_MOST_DESCRIPTION_CHARS]}".strip()


def _shown(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool) else written(value)
