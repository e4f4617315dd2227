"""Training rows for `needle:tuned-1`, made from public data. docs/first-model.md explains their use.

Only requests that the base model already answers exactly are kept. Their calls therefore teach it nothing
new, and wrong labels are filtered out. Each request is paired with a similar one that the same tools cannot
serve, and the model learns the difference between the two.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from needle.agent.schema.validation import argument_errors
from needle.model.files.hub import Weights
from needle.training.data import read_examples
from needle.training.evaluation.runner import evaluate
from needle.training.synthesis.catalogues import no_tool_replies
from needle.training.synthesis.english import action, subject, topics
from needle.training.synthesis.rows import Row, as_row
from needle.training.synthesis.source import FirstRequest, Skip

_MAX_CHARACTERS = 1500  # of a request with its tool, because training time grows with the tokens
_MIN_SIMILARITY = 0.5
_CATALOGUE_SIZES = (1, 1, 2, 3)
_NEAREST = 3
_PLAIN_REFUSALS = (
    "None of my tools covers that.",
    "That needs a tool that I don't have.",
    "Sorry, my tools are for other jobs.",
    "I have no tool that fits this request.",
    "What I have here can't do that.",
)


def one_tool_requests(files: Iterable[Path]) -> Iterator[FirstRequest]:
    """The requests that one tool serves in one turn, each with that tool alone."""
    for file in files:
        for example in read_examples(file):
            try:
                request = FirstRequest(example.conversation)
            except Skip:
                continue
            size = len(json.dumps(request.tools)) + len(request.query)
            if (
                len(example.conversation.messages) == 2
                and len(request.tools) == 1
                and size <= _MAX_CHARACTERS
            ):
                yield FirstRequest(replace(example.conversation, tools=tuple(request.tools)))


def verified(requests: Sequence[FirstRequest], base: Weights, folder: Path) -> list[FirstRequest]:
    """The requests that `base` answers exactly. The evaluation is kept in `folder`, and resumes."""
    rows = [request.conversation.to_row() for request in requests]
    records = evaluate(rows, base, out=folder).records
    return [request for request, record in zip(requests, records, strict=True) if record["correct"]]


def contrast_rows(requests: Sequence[FirstRequest], others: Sequence[FirstRequest]) -> Iterator[Row]:
    """Each request in a small catalogue, followed by one of `others` that this catalogue cannot serve."""
    rng = Random(0)
    for group in _groups(requests, rng):
        tools = [request.tools[0] for request in group]
        shared = replace(group[0].conversation, tools=tuple(tools))
        unserved = [other for other in others if not any(_might_serve(each, other) for each in group)]
        for request in group:
            name = request.tools[0]["name"]
            yield as_row(name, "call", replace(shared, messages=request.conversation.messages))
            if unserved:
                other = rng.choice(_nearest(request, unserved))
                replies = no_tool_replies(other, tools, rng) if action(other.tools[0]) else _PLAIN_REFUSALS
                declined = other.declined(other.query, replies, rng)
                yield as_row(f"{name}/no_tool", "no_tool", replace(shared, messages=declined.messages))


def _groups(requests: Sequence[FirstRequest], rng: Random) -> Iterator[list[FirstRequest]]:
    """Groups that will share a catalogue: their tools differ, and their system prompt is the same."""
    left = rng.sample(requests, len(requests))
    while left:
        group, size = [left.pop()], rng.choice(_CATALOGUE_SIZES)
        for request in list(left):
            fits = len(group) < size and request.conversation.system == group[0].conversation.system
            if fits and not any(_might_serve(each, request) for each in group):
                group.append(request)
                left.remove(request)
        yield group


def _might_serve(request: FirstRequest, other: FirstRequest) -> bool:
    """Whether the tool of `request` has a similar description to that of `other`, or takes its arguments."""
    mine, theirs, arguments = request.tools[0], other.tools[0], other.calls[0].arguments
    return (
        _similarity(" ".join(subject(mine)), " ".join(subject(theirs))) >= _MIN_SIMILARITY
        or _similarity(mine["description"], theirs["description"]) >= _MIN_SIMILARITY
        or bool(arguments and not argument_errors(mine, arguments))
    )


def _nearest(request: FirstRequest, others: Sequence[FirstRequest]) -> list[FirstRequest]:
    about = f"{request.query} {request.tools[0]['description']}"
    return sorted(others, key=lambda other: _similarity(about, other.query))[-_NEAREST:]


def _similarity(one: str, other: str) -> float:
    """The share of their topics that both texts have."""
    first, second = topics(one), topics(other)
    return len(first & second) / len(first | second) if first or second else 1.0
