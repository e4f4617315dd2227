"""Where to cut an answer of the base model, which answers well at first and then rambles."""

import re

from needle.agent.choosing.answers import sentences

_MOST_SENTENCES = 2
_MOST_LINES = 12  # of a list
_OFFER = re.compile(
    r"\b(?:let me know|feel free|if you (?:need|have|would)|anything else|would you like)\b", re.I
)


def has_said_enough(said: str) -> bool:
    most = _MOST_LINES if ":\n" in said else _MOST_SENTENCES
    return bool(_OFFER.search(said)) or len(sentences(said)) >= most


def briefly(said: str, is_whole: bool) -> str:
    """Its first whole sentences, or its whole list, without an offer of further help."""
    prefixes = [each for each in (*sentences(said), *[said] * is_whole) if not _OFFER.search(each)]
    kept = prefixes if "\n" in said.strip() else prefixes[:_MOST_SENTENCES]
    return kept[-1] if kept else ""
