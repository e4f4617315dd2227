"""Finds a false comparison with the request's limit, as in "It has 3 years, under 2", and puts it right."""

import operator
import re

from needle.agent.choosing.quantities import numbers_in

_RELATIONS = {
    "over|above|(?:more|higher|greater) than": operator.gt,
    "under|below|short of|(?:less|lower|fewer) than": operator.lt,
    "at least": operator.ge,
    "at most": operator.le,
}
_AMOUNT = r"[$£€]?(?P<{}>-?\d+(?:,\d{{3}})*(?:\.\d+)?)"
# A limit in another unit, as in "90 minutes, under 2 hours", cannot be compared.
_COMPARISON = re.compile(
    rf"(?<![\w:.,$£€-]){_AMOUNT.format('value')}(?P<unit>%| ?[^\W\d]+)?"
    r"(?:,? (?:which|and that|that) is|,| is) (?P<denial>not )?(?:well |just )?"
    rf"(?P<relation>{'|'.join(_RELATIONS)}) (?:your |the )?{_AMOUNT.format('limit')}(?P=unit)?"
    r"(?=[,.;!](?!\d)|$)"
)


def corrected(words: str, request: str) -> str | None:
    """`words` up to the end of their first false comparison, with its "not" added or taken away."""
    asked = numbers_in(request)
    for found in _COMPARISON.finditer(words):
        value, limit = (float(found[name].replace(",", "")) for name in ("value", "limit"))
        [relation] = (each for form, each in _RELATIONS.items() if re.fullmatch(form, found["relation"]))
        # A value that the request has too is more often the record's id.
        if (
            abs(limit) in asked
            and abs(value) not in asked
            and relation(value, limit) == bool(found["denial"])
        ):
            before = words[: found.start("denial" if found["denial"] else "relation")]
            before = re.sub("(?:well|just) $", "", before)
            return before + "not " * (not found["denial"]) + words[found.start("relation") : found.end()]
    return None
