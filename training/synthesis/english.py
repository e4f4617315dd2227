"""Simple rules of English for editing a request, and for describing a tool in a reply."""

import re
from collections.abc import Sequence

from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import name_words
from needle.training.synthesis.mentions import LINKS, UNITS

VERBS = frozenset(
    re.findall(
        r"\w+",
        """add adjust apply archive arrange assign block book buy calculate call cancel change charge check
        clear close compare compute confirm convert copy count create delete deploy dim disable divide
        download edit email enable estimate export fetch find freeze generate get give install invite issue
        list load lock log look lower make mark measure message move multiply mute open order pause pay play
        post price print pull put query quote raise read record refund register remind remove rename renew
        rent reply report reserve reset restart retrieve return run save scan schedule search send set share
        ship show sort start stop submit subtract summarise summarize switch tell text track transfer
        translate turn unlock update upload validate verify work write""",
    )
)
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        f"{LINKS} the my your it its this that what how where when which you many much any all "
        "need want would could does",
    )
)
_OPENERS = frozenset(re.findall(r"\w+", "i we he she they a an new just also ok ive im weve lets pls"))
_SHARED_WITH_OTHER_LANGUAGES = {"in", "on", "so", "was", "or", "but", "at", "is", "are", "has"}
_UNIT_SUFFIXES = f"{UNITS}|m|c|f|s|deg|pct|degrees|percent|seconds|minutes|hours"
_IN_FULL = {
    **{"c": "°C", "f": "°F", "s": "seconds", "deg": "degrees", "pct": "percent"},
    **{"dest": "destination", "temp": "temperature", "qty": "quantity", "url": "URL"},
}
_CLAUSE_END = re.compile(r"[.,;:(\n]| (?:by|using|given|from|based|that|which|if|when) ")
_MAX_ACTION_WORDS = 9


def is_english(text: str) -> bool:
    words = set(re.findall(r"[^\W\d]+", text.lower()))
    return bool(words & (VERBS | _FUNCTION_WORDS) - _SHARED_WITH_OTHER_LANGUAGES) or text.startswith("Is ")


def is_one_sentence(text: str) -> bool:
    return not re.search(r"(?<!\bno)[.!?;]\s+\S|\n", text.strip())


def is_command(text: str) -> bool:
    """Whether the text is one clause that opens with a verb, as far as its first two words show."""
    first, second, *_ = [*re.findall(r"[\w']+", text.lower()), "", ""]
    is_statement = first in _FUNCTION_WORDS | _OPENERS or second in ("is", "has", "was", "should", "needs")
    return first.isalpha() and not is_statement and not re.search(r"[,.:;!]\s| - |\?", text)


def topics(text: str) -> set[str]:
    """The stems of the words that say what a name or a text is about."""
    words = [word for word in name_words(text) if len(word) > 2 and word not in _FUNCTION_WORDS]
    return {word.removesuffix("s")[:6] for word in words}


def subject(tool: Schema) -> list[str]:
    """A tool's name without its verb: "order" for track_order."""
    words = name_words(tool["name"])
    verb = next((index for index, word in enumerate(words[:-1]) if word in VERBS), -1)
    return words[verb + 1 :]


def action(tool: Schema) -> str | None:
    """The first clause of the tool's description, if it is a command that can follow "I can't"."""
    verb, *rest = _CLAUSE_END.split(tool["description"].strip())[0].split() or [""]
    forms = (verb.lower(), verb.lower().removesuffix("s"), verb.lower().removesuffix("es"))
    command = next((form for form in forms if form in VERBS), None)
    if not command or not 0 < len(rest) < _MAX_ACTION_WORDS or rest[0] in ("of", "and", "or"):
        return None
    if (
        rest[0].endswith("ing")
        or rest[-1] in _FUNCTION_WORDS
        or (rest[0] == "for" and command not in ("search", "look", "pay", "check"))
    ):
        return None
    return " ".join(["get" if command == "return" and command != verb.lower() else command, *rest])


def label(name: str) -> tuple[str, str]:
    """A parameter in words, and its unit: ("weight", "kg"). The words are "" if the name means nothing."""
    words = [word for word in name_words(name) if word not in ("num", "n")]
    unit = words.pop() if len(words) > 1 and re.fullmatch(_UNIT_SUFFIXES, words[-1]) else ""
    text = " ".join(
        _IN_FULL.get(word, word if re.search("[aeiouy]", word) else word.upper()) for word in words
    )
    unit = _IN_FULL.get(unit, unit)
    return (text if len(text) > 2 and not _FUNCTION_WORDS.intersection(words) else ""), unit


def listed(items: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else items[0]


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
