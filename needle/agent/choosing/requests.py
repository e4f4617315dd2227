"""What kind of request the user made, as far as its English words show."""

import re
from functools import lru_cache
from typing import NamedTuple

_OPENING = r"(?:^|[.?!,;:-] +)(?:(?:and|so|also|hey|ok|btw|quick one) )?"
_YES_NO = re.compile(
    _OPENING + r"(?:is|are|was|were|has|did|does|(?:do|have) (?:we|i|they|you)|any(?:one|body)?)\b"
)
_ASKING = re.compile(
    _OPENING
    + r"(?:wh(?:at|o(?!ever)|en|ere|ich(?!ever)|y)|how\b|show|list|get\b(?!.* (?:going|done|started)\b))"
    + r"|\b(?:tell|give|show) me\b|\bhow (?:many|much)\b"
)
_POLITE = re.compile(r"\b(?:can|could|would|will) (?:you|u|we|i)\b")
_COUNTING = re.compile(r"\bhow many\b|\bnumber of\b|\bcount\b")
_CONDITION = re.compile(
    r"\b(?:if(?! possible| you| that's ok)|unless|provid(?:ed|ing)|"
    r"[as][so] long as|assuming|only when|in case)\b"
)
_NEGATION = re.compile(
    r"\b(?:don'?t|do not|never ?mind|no need|hold off|leave|not yet|forget|scratch that)\b"
)
_SEVERAL = re.compile(r"\b(?:all|both|every|everything|each|and|too|plus)\b")
_CLOSING = re.compile(r"\b(?:thanks?|thx|ty|ta|cheers|great|perfect|lovely|bye|hello|hi|morning)\b")


class Cues(NamedTuple):
    asks: bool  # for information
    yes_no: bool
    only_yes_no: bool  # and nothing follows the question
    counting: bool
    condition: bool
    negation: bool
    several: bool
    courtesy: bool  # a short greeting or thanks


@lru_cache(maxsize=256)
def cues_of(request: str) -> Cues:
    text = " ".join(request.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    yes_no = bool(_YES_NO.search(text))
    asks = yes_no or bool(_ASKING.search(text)) or ("?" in text and not _POLITE.search(text))
    counting, condition, negation, several = (
        bool(pattern.search(text)) for pattern in (_COUNTING, _CONDITION, _NEGATION, _SEVERAL)
    )
    only_yes_no = bool(_YES_NO.match(text)) and not (condition or re.search(r"[.?!,;:] | - ", text))
    courtesy = bool(_CLOSING.search(text)) and len(text.split()) <= 8 and not re.search(r"\d", text)
    return Cues(asks, yes_no, only_yes_no, counting, condition, negation, several, courtesy)
