"""Pairs a request with one that must be declined, because no tool fits or because it is negated."""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from needle.training.data.arrow_nulls import Schema
from needle.training.default_adapter.public.labelled import (
    DEVELOPMENT,
    TRAINING,
    Decline,
    Labelled,
    unrelated_tools,
)
from needle.training.synthesis.catalogues import no_tool_replies
from needle.training.synthesis.english import VERBS, action, capitalised, is_one_sentence
from needle.training.synthesis.source import FirstRequest, Skip

PLAIN_REFUSALS = ("None of my tools covers that.", "I have no tool that fits this request.")

# The two parts share none of these wordings.
_PROHIBITIONS = {
    TRAINING: (
        "don't {}",
        "do not {}",
        "no need to {}",
        "please never {}",
        "I'd prefer you not {}",
        "dont {} just yet",
    ),
    DEVELOPMENT: (
        "you must not {}",
        "there's no reason to {}",
        "better not {}",
        "I no longer want you to {}",
        "I asked you not to {}",
    ),
}
_RETRACTIONS = {
    TRAINING: (
        "{} Actually, never mind.",
        "{} Wait, scrap that.",
        "{} No, forget it.",
        "Disregard this, it was sent by mistake: {}",
    ),
    DEVELOPMENT: (
        "{} Hmm, I take that back.",
        "{} Oh, don't bother after all.",
        "I withdraw this request: {}",
    ),
}
_COMMAND = re.compile(
    r"(?:(?:please|can you|could you|i want to|i need to|i'd like to) )*((\w+) .+?)(?: please)?[.?!]*", re.I
)
_NOT_PLAIN = re.compile(
    r"n't\b|\b(not|no|never|dont|without|and|then|but|if|some\w*|thanks|thx|ty|cheers|pls)\b|,", re.I
)


class Context(NamedTuple):
    """What a pair may draw on besides its own request."""

    peers: Sequence[Labelled]  # the other requests of the same part
    spare_tools: Sequence[Schema]
    part: str


class Pair(NamedTuple):
    served: Labelled
    declined: Labelled


def no_tool(item: Labelled, context: Context, rng: Random) -> Pair:
    request = FirstRequest(item.conversation)
    kept = [tool for tool in request.other_tools if tool["name"] not in item.alike]
    kept += unrelated_tools(item, context.spare_tools, 1 if len(kept) < 4 else 0, rng)
    if not kept:
        raise Skip("no tool would be left")
    replies = no_tool_replies(request, kept, rng) if action(request.tools[0]) else PLAIN_REFUSALS
    declined = Labelled(request.declined(request.query, replies, rng), decline=Decline("no_tool"))
    return Pair(item, declined.with_tools(rng.sample(kept, len(kept))))


def negated(item: Labelled, context: Context, rng: Random) -> Pair:
    request = FirstRequest(item.conversation)
    query, name = request.query.strip(), request.only_call().name
    match = _COMMAND.fullmatch(query)
    if match and match[2].lower() in VERBS and is_one_sentence(query) and not _NOT_PLAIN.search(query):
        command = match[1][0].lower() + match[1][1:]
        text = rng.choice(_PROHIBITIONS[context.part]).format(command) + "." * (query[-1] in ".?!")
    elif query[-1] in ".?!" and rng.random() < 0.5:
        text = rng.choice(_RETRACTIONS[context.part]).format(query)
    else:
        raise Skip("it is neither a plain command nor a whole sentence")
    text = text.lower() if query.islower() else capitalised(text)
    declined = request.declined(text, ("All right, I won't.", "Understood. I'll do nothing."), rng)
    return Pair(item, Labelled(declined, decline=Decline("negated", name)))
