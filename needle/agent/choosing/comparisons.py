"""Finds a false comparison with the request's limit, as in "It has 3 years, under 2", and puts it right."""

import operator
import re

from needle.agent.choosing.quantities import NUMBER, numbers_in
from needle.agent.choosing.words import terms

_RELATIONS = {
    "over|above|(?:more|higher|greater) than": operator.gt,
    "under|below|short of|(?:less|lower|fewer) than": operator.lt,
    "at least": operator.ge,
    "at most": operator.le,
}
# After any other word, a number may be an id or a day. A unit must not scale it, as "million" would.
_COMPARISON = re.compile(
    r"(?:^|[.!] |\b(?:is|are|was|has|have|costs|takes|reads|holds|owes|weighs|scored) )"
    rf"[$£€]?(?P<value>-?{NUMBER.pattern})(?P<unit>%| (?!thousand|[mb]illion)[^\W\d]+)?"
    r"(?:,? (?:which|and that|that) is|,| is) (?P<denial>not )?(?P<degree>well |just )?"
    rf"(?P<relation>{'|'.join(_RELATIONS)}) (?:your |the )?[$£€]?(?P<limit>-?{NUMBER.pattern})(?P=unit)?"
    r"(?=[,.;!](?!\d)|$)"
)


def corrected(words: str, request: str) -> str | None:
    """`words` up to the end of their first false comparison, with its "not" added or taken away."""
    for found in _COMPARISON.finditer(words):
        value, limit = (float(found[name].replace(",", "")) for name in ("value", "limit"))
        [relation] = (each for form, each in _RELATIONS.items() if re.fullmatch(form, found["relation"]))
        # A value that the request has too is more often the record's id.
        is_comparable = abs(value) not in (asked := numbers_in(request)) and abs(limit) in asked
        if is_comparable and _units_agree(found, request) and relation(value, limit) == bool(found["denial"]):
            start = found.start(next(name for name in ("denial", "degree", "relation") if found[name]))
            return (
                words[:start] + "not " * (not found["denial"]) + words[found.start("relation") : found.end()]
            )
    return None


def _units_agree(found: re.Match[str], request: str) -> bool:
    """Hours cannot be compared with a limit in minutes. Only first letters count, so "yrs" are years."""
    unit, after = (
        (found["unit"] or "").strip(),
        re.search(rf"\b{re.escape(found['limit'])} ?([^\W\d]+)", request),
    )
    return not (unit.isalpha() and after and terms(after[1])) or after[1][0].lower() == unit[0].lower()
