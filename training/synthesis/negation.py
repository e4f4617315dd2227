"""Derives rows in which the user forbids the call or takes the request back."""

import re
from random import Random

from needle.agent.chat.conversation import Conversation
from needle.training.synthesis.english import VERBS, action, capitalised, is_one_sentence
from needle.training.synthesis.source import FirstRequest, Skip, SourceData

_COMMAND = re.compile(
    r"(?P<asks>(?:can|could|would|will) you )?(?:please,? )?(?P<verb>[a-z]+) (?P<rest>.+?)"
    r"(?:,? (?:please|pls|thanks))?(?P<end>[.!?]*)",
    re.IGNORECASE,
)
_NEGATIVE = re.compile(r"n['\u2019]t\b|\b(not|no|never|dont|without|skip|stop|forget)\b(?!\.)", re.IGNORECASE)
# "Don't" would negate only a part of such a command, or would need "some" to become "any".
_COMPOUND = re.compile(r"[,:]\s|\b(and|then|but|so|if|because|some\w*|also)\b", re.IGNORECASE)
_NOUN_PHRASE = re.compile(
    r"\w+ (for|of|is|was|has|status|no|number)\b|(update|price|quote|report) on\b|order #?\d{3}",
    re.IGNORECASE,
)
PROHIBITIONS = (
    "Don't {}.",
    "Do not {}.",
    "Please don't {}.",
    "Don't {} yet.",
    "No need to {}.",
    "You don't have to {}.",
    "I'd rather you didn't {}.",
    "I don't want you to {}.",
    "On second thought, don't {}.",
    "Whatever you do, don't {}.",
)
_RETRACTIONS = (
    "{} Actually, never mind.",
    "{} No, wait, forget I asked.",
    "{} On second thought, don't bother.",
    "{} Scratch all that.",
    "{} Oh, ignore that, it's sorted.",
    "{} Actually no, leave it for now.",
    "{} Sorry, that wasn't meant for you.",
    "{} Hang on, don't do anything yet.",
    "{} Never mind, I've changed my mind.",
    "{} Wait, no need after all.",
    'Earlier I wrote "{}" Please ignore it.',
    'Please disregard my message "{}"',
    'I was about to send "{}" but there\'s no need now.',
    "Don't act on this yet, it's only a draft: {}",
    "You can ignore this one, it's been dealt with: {}",
)
_ASSENTS = ("Okay", "Understood", "All right", "No problem", "Got it", "Fine", "Sure", "Noted")


def negated(conversation: Conversation, source: SourceData, rng: Random) -> Conversation:
    request = FirstRequest(conversation)
    query = request.query.strip()
    if _NEGATIVE.search(query):
        raise Skip("the request already holds a negation")
    command = _command(query)
    if command:
        query = rng.choice(PROHIBITIONS).format(command)
    elif query.endswith((".", "!", "?")):
        query = rng.choice(_RETRACTIONS).format(capitalised(query))
    else:
        raise Skip("the request is neither a plain command nor a whole sentence")
    if request.query[0].islower():
        query = query[0].lower() + query[1:]
    return request.declined(query, _replies(request, command, rng), rng)


def _command(query: str) -> str | None:
    """Gives "look up the map" for "Could you look up the map, please?", or None if it is not one command."""
    match = _COMMAND.fullmatch(query)
    if not match or match["verb"].lower() not in VERBS or ("?" in match["end"] and not match["asks"]):
        return None
    command = f"{match['verb'].lower()} {match['rest']}"
    is_plain = is_one_sentence(query) and not _COMPOUND.search(command) and not _NOUN_PHRASE.match(command)
    return command if is_plain else None


def _replies(request: FirstRequest, command: str | None, rng: Random) -> list[str]:
    assent = rng.choice(_ASSENTS)
    if command and len(command) < 50 and not re.search(r"\b(i|me|my|we|us|our|you|your)\b", command, re.I):
        return [
            f"{assent}, I won't {command}.",
            f"I won't {command}, then.",
            f"{assent}. I won't {command} unless you ask.",
        ]
    named = [argument.value for argument in request.stated_arguments() if argument.is_identifier]
    endings = ["I'll leave it.", "I won't do anything.", "I've dropped that.", "I'll hold off."]
    if len(request.calls) == 1 and named:
        endings = [f"I'll do nothing about {named[0]}.", f"I'll leave {named[0]} for now."]
    elif len(request.tools) == 1 and (do := action(request.tools[0])):
        endings = [f"I won't {do}.", f"tell me if you want me to {do} later."]
    return [
        text for ending in endings for text in (f"{assent}, {ending}", f"{assent}. {capitalised(ending)}")
    ]
