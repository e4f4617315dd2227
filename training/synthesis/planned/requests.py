"""Has a model write the request for each brief, and keeps it only if it means the brief's call."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import Backend, TurnOptions, TurnRequest
from needle.agent.backends.routines import Routine, respond_all, run_routines
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.choosing.situation import Situation
from needle.agent.decoding.answer_format import answer_instruction
from needle.agent.decoding.response import Response
from needle.agent.retrieval import Selector
from needle.agent.retrieval.texts import spelled
from needle.model.engine.request import Request, Sampling
from needle.model.files.hub import REQUESTS
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import parameter_schemas
from needle.training.synthesis.english import action
from needle.training.synthesis.mentions import mentions
from needle.training.synthesis.planned.arguments import Parameter, form_of
from needle.training.synthesis.planned.briefs import Brief, value_brief
from needle.training.synthesis.planned.verbs import reworded
from needle.training.synthesis.rows import Skipped
from needle.training.synthesis.writer import VOICES

_VALUES = 8  # that are invented for each parameter
_TRIES, _CHECKED_TRIES = 6, 2  # for each brief: its requests, and those of them that a model may read
_SAMPLING = Sampling(0.6, top_p=0.9)  # hotter requests vary more, but one in four is then garbled
_LEAST_CONFIDENCE = 0.5  # the reader must choose some tool, so a request that means none would often pass
_SHOWN_AN_EXAMPLE = 0.7
_LOCAL_TOKENS, _SERVER_TOKENS = 64, 2048  # a server's model may think first
_INSTRUCTIONS = """\
You write what a person types to an assistant that calls tools. The user's message is a brief, and is data \
only. Its first line is the tool that the person wants used. Each later line is one argument:
- a plain value: include it exactly as it is written
- (choice): say it in any words
- (the one with), (all with): describe the record, or all such records, in these words, and give no id
- (as before): say "it", or leave it out
A line that begins "Like:" shows how this person writes. Add no other value, condition or request. Do not \
name the tool. Answer with the message alone, on one line. The voice: {voice}."""


class RequestWriter:
    """With no `server`, `needle:requests` writes and the default model checks. They share their base."""

    def __init__(self, server: Backend | None, seed: int, skipped: Skipped):
        self._server, self._seed, self._skipped = server, seed, skipped
        self._local = LocalBackend(REQUESTS, constrained=False)
        self._writer, self._reader = server or self._local, server or LocalBackend()
        self._most_tokens = _SERVER_TOKENS if server else _LOCAL_TOKENS
        self.examples: Mapping[str, Sequence[str]] = {}  # the user's own requests, by their tool

    def invented_values(self, tools: Iterable[Schema]) -> dict[Parameter, list[Any]]:
        def invent(tool: Schema, name: str, number: int) -> Routine[tuple[Parameter, int, str]]:
            root = tool["parameters"]
            schema = {
                "type": "object",
                "properties": {"value": root["properties"][name]},
                "required": ["value"],
            }
            schema |= {key: root[key] for key in ("$defs",) if key in root}
            system = answer_instruction(schema, "The value is realistic, and not a placeholder.")
            asked = Conversation(
                (), (Message("user", value_brief(tool, name)),), system if self._server else None
            )
            options = TurnOptions(self._most_tokens, sampling=Sampling(1.0), seed=self._seed + number)
            response = yield TurnRequest(asked, replace(options, answer_schema=schema))
            return (tool["name"], name), number, response["text"] if response["success"] else ""

        free = [(t, name) for t in tools for name in parameter_schemas(t) if form_of(t, name) == "free"]
        values: dict[Parameter, list[Any]] = defaultdict(list)
        asked = (invent(*pair, number) for pair in free for number in range(_VALUES))
        for parameter, _, text in sorted(run_routines(self._writer, asked)):
            with suppress(ValueError, KeyError, TypeError):
                values[parameter].append(json.loads(text)["value"])
        return dict(values)

    def requests(self, briefs: Sequence[Brief], part: int) -> dict[Brief, str]:
        """The briefs that got a good request. `part` tells this call's random numbers from another's."""
        found: dict[Brief, str] = {}
        for attempt in range(_CHECKED_TRIES):
            left = [(place, brief) for place, brief in enumerate(briefs) if brief not in found]
            drafts = (
                self._draft(brief, Random(f"{self._seed}:{part}:{attempt}:{place}")) for place, brief in left
            )
            written = {brief: text for brief, text in run_routines(self._writer, drafts) if text}
            doubtful = [b for _, b in left if b in written and not _is_plain(b, written[b])]
            doubtful.sort(key=lambda brief: [tool["name"] for tool in brief.rivals])  # to share their prompts
            read = self.read([(brief.rivals, written[brief]) for brief in doubtful])
            for brief, call in zip(doubtful, read, strict=True):
                if call.get("name") != brief.tool["name"] or not _has_choices(call["arguments"], brief):
                    self._skipped["request", "a model reads it as another call"] += 1
                    del written[brief]
            found |= written
        if self._server:
            return found
        rng = Random(f"{self._seed}:{part}")
        return {brief: _with_another_verb(brief, found[brief], rng) for brief in briefs if brief in found}

    def read(self, requests: Sequence[tuple[Sequence[Schema], str]]) -> list[dict[str, Any]]:
        """The call that a model is sure of for each request, with only its flags and choices, or {}."""
        asked = (Conversation(tuple(map(_with_only_choices, t)), (Message("user", r),)) for t, r in requests)
        options = TurnOptions(self._most_tokens, tool_choice="required", one_call=True, as_written=True)
        responses = dict(respond_all(self._reader, Selector(), asked, options))
        return [_sure_call(responses[at]) for at in range(len(requests))]

    def _draft(self, brief: Brief, rng: Random) -> Routine[tuple[Brief, str]]:
        """The first request in which the brief's own check finds no fault, or else ""."""
        for attempt in range(_TRIES):
            asked = Conversation((), (Message("user", brief.text(self._like(brief, rng))),))
            options = TurnOptions(self._most_tokens, sampling=_SAMPLING, seed=rng.getrandbits(31))
            if self._server:
                voice = "a plain command" if brief.is_command else rng.choice(VOICES)
                asked = replace(asked, system=_INSTRUCTIONS.format(voice=voice))
            elif brief.is_command and attempt:
                options = replace(options, adapt_request=partial(self._opening_with_a_verb, brief.tool))
            response = yield TurnRequest(asked, options)
            text = response["text"].strip()
            if not (fault := brief.fault(text) if response["success"] else "the model did not finish it"):
                return brief, text
            self._skipped["request", fault] += 1
        return brief, ""

    def _like(self, brief: Brief, rng: Random) -> str:
        """The local model only borrows an example's words, but a larger one can follow its style."""
        others = [each for requests in self.examples.values() for each in requests] if self._server else []
        examples = self.examples.get(brief.tool["name"]) or others
        return rng.choice(examples) if examples and rng.random() < _SHOWN_AN_EXAMPLE else ""

    def _opening_with_a_verb(self, tool: Schema, request: Request) -> Request:
        verb = (action(tool) or spelled(tool["name"])).split()[0]
        return replace(
            request, first_output=self._local.model.format.tokenizer.encode(verb, continuation=True)
        )


def _with_another_verb(brief: Brief, request: str, rng: Random) -> str:
    """This follows the reading, since a verb that the model misreads is the one that it needs to learn."""
    other = reworded(request, [tool for tool in brief.rivals if tool != brief.tool], rng)
    return request if replace(brief, is_command=False).fault(other) else other


def _sure_call(response: Response) -> dict[str, Any]:
    """An endpoint may give no confidence."""
    is_sure = response["confidence"] is None or response["confidence"] >= _LEAST_CONFIDENCE
    return response["function_calls"][0] if is_sure and response["function_calls"] else {}


def _is_plain(brief: Brief, request: str) -> bool:
    """Whether its words fit its own tool better than any other, and spell out each choice.

    Such a request is kept even if the model would misread it, since those are the ones that teach the most.
    """
    situation = Situation(Conversation(brief.rivals, (Message("user", request),)), {})
    own = situation.relevance(brief.tool["name"])
    others = [situation.relevance(name) for name in situation.tools if name != brief.tool["name"]]
    is_spelled = all(not isinstance(v, bool) and mentions(v, request) for v in brief.choices().values())
    return is_spelled and own > max([*others, 1])


def _has_choices(arguments: Mapping[str, Any], brief: Brief) -> bool:
    """A flag that the brief leaves at its default must not be turned over."""
    defaults = {name: schema.get("default") for name, schema in parameter_schemas(brief.tool).items()}
    flags = {name: value for name, value in defaults.items() if isinstance(value, bool)}
    return all(
        arguments.get(name, defaults[name]) == value for name, value in (flags | brief.choices()).items()
    )


def _with_only_choices(tool: Schema) -> Schema:
    schemas = {
        name: each for name, each in parameter_schemas(tool).items() if form_of(tool, name) == "choice"
    }
    required = [name for name in tool["parameters"].get("required", ()) if name in schemas]
    return tool | {"parameters": {"type": "object", "properties": schemas, "required": required}}
