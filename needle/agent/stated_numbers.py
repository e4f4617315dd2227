"""Finds the numbers that a text states, however they are spelled. Signs are ignored.

One stretch of text may have several readings: "1,200" is 1200, or 1.2, or a 1 and a 200.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_POWERS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SUFFIXES = _POWERS | {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9, "%": -2, "percent": -2, "per cent": -2}
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}

_SCALE = (
    r"(?:(?:e|\s?[x×*]\s?10(?:\^|\*\*))(?P<exponent>[-−+]?\d{1,3})(?!\d))?"  # noqa: RUF001
    rf"(?:\s?(?P<suffix>{'|'.join(_SUFFIXES)})(?![a-z]))?"
)
# Each pattern comes with the translation that turns its digits into Python's.
_NOTATIONS = [
    (re.compile(rf"(?<![\d.])(?P<digits>{digits}){_SCALE}"), str.maketrans(*translation))
    for digits, *translation in (
        (r"\d+(?:\.\d+)?|(?<![a-z])\.\d+", "", ""),
        (r"\d{1,3}(?:(?:,\d\d){0,3}[,_' \xa0\u202f]\d{3}(?!\d)){1,6}(?:\.\d+)?", "", "", ",_' \xa0\u202f"),
        (r"\d{1,3}(?:\.\d{3}(?!\d)){1,6}(?:,\d+)?|\d+,\d+", ",", ".", "."),
    )
]
_FRACTION = re.compile(r"(?<![\d./])(?:(\d{1,9}) )?(\d{1,9})/([1-9]\d{0,8})(?![\d/])")
_PREFIXED = re.compile(r"\b0(?:x[0-9a-f]{1,32}|o[0-7]{1,32}|b[01]{1,64})\b")
_DIGIT = "|".join(_SMALL.split()[1:10])
_BELOW_100 = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{_DIGIT}))?|{_SMALL.replace(' ', '|')})\b"
_POWER = rf"(?:{'|'.join(_POWERS)})\b"
_IN_WORDS = re.compile(
    # In "that one" and "one of them", the word is no number.
    r"\b(?:(?:the|this|that|which|any|no|each|every|another|other) one|one of)\b"
    rf"|\b(?P<words>(?:{_BELOW_100}|a(?= {_POWER}))(?: {_POWER}(?:(?: and)? {_BELOW_100})?){{0,9}})"
    r"(?P<percent> per ?cent)?"
)


def stated_numbers(text: str) -> Iterator[tuple[float, Span]]:
    """Each reading of each number in `text`, which is in lower case, and its place. Plain ones come first."""
    for pattern, translation in _NOTATIONS:
        for match in pattern.finditer(text):
            digits = match["digits"].translate(translation)
            exponent = int((match["exponent"] or "0").replace("\N{MINUS SIGN}", "-"))
            for shift in {0, _SUFFIXES.get(match["suffix"], 0)}:
                yield float(f"{digits}e{exponent + shift}"), match.span()
    for match in _FRACTION.finditer(text):
        for whole in {0, int(match[1] or 0)}:
            yield whole + int(match[2]) / int(match[3]), match.span()
    for match in _PREFIXED.finditer(text):
        yield float(int(match[0], 0)), match.span()
    for match in _IN_WORDS.finditer(text):
        for divisor in (1, 100) if match["percent"] else (1,):
            if match["words"]:
                yield _value_of(match["words"]) / divisor, match.span()


def _value_of(words: str) -> int:
    total = group = 0
    for word in re.split("[ -]", words):
        if word == "hundred":
            group *= 100
        elif word in _POWERS:
            total, group = total + group * 10 ** _POWERS[word], 0
        else:
            group += _WORDS.get(word, word == "a")
    return total + group
