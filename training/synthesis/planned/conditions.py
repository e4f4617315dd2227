"""The kind of episode in which an action depends on one field of its record.

A small model is apt to turn a condition round, so it writes only the action, and the condition is added.
"""

import re
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

from needle.agent.choosing.words import terms
from needle.agent.retrieval.texts import spelled
from needle.training.synthesis.argument_values import is_number
from needle.training.synthesis.english import capitalised
from needle.training.synthesis.mentions import written
from needle.training.synthesis.planned.steps import Steps
from needle.training.synthesis.source import Skip

_ENDINGS = (" if {}", " if {}", ", but only if {}", " provided {}", " as long as {}", ", assuming {}")
_ABOVE = ("over", "over", "above", "more than", "higher than", "at least")
_BELOW = ("under", "under", "below", "less than", "lower than")


class Claim(NamedTuple):
    field: str  # in words, or "" if the claim can be made of the record itself, as in "it is paid"
    words: str
    is_true: bool
    finding: str  # a sentence on what the field's value shows

    def about(self, record: str) -> str:
        return f"the {self.field} of {record} is {self.words}" if self.field else f"{record} is {self.words}"

    def about_it(self, rng: Random) -> str:
        subjects = (f"its {self.field} is", f"the {self.field} is") if self.field else ("it is", "it's")
        return f"{rng.choice(subjects)} {self.words}"


def condition(steps: Steps) -> None:
    rng, script, action = steps.rng, steps.script, steps.action(steps.changes_to())
    target = action.target
    script.begin_turn()
    clues = steps.clues(target, action.terms()) if rng.random() < 0.25 else []
    facts = {name: _as_number(value) for name, value in steps.facts(target, clues).items()}
    numbers = [name for name, value in facts.items() if is_number(value)]
    states = [name for name, value in facts.items() if type(value) is bool or target.collection.groups(name)]
    # "Cancel it if it is cancelled" is nobody's request.
    name = steps.pick([*numbers, *numbers, *(name for name in states if not terms(name) & action.terms())])
    claim = _claim(spelled(name), facts[name], target.collection.groups(name), rng)
    is_met, form = claim.is_true, rng.random()
    if form < 0.3 and not clues:
        record = rng.choice([str(target.id), f"{target.collection.noun} {target.id}"])
        openings = [f"if {claim.about(record)}, ", f"check {record}, and if {claim.about_it(rng)}, "]
        script.request(
            rng.choice([*openings, capitalised(openings[0])]),
            steps.brief(action.as_before(), is_command=True),
        )
    else:
        ending, is_met = (" unless {}", not is_met) if form > 0.8 else (rng.choice(_ENDINGS), is_met)
        action = action.described_by(clues, [target.record]) if clues else action
        script.request(steps.brief(action, is_command=True), ending.format(claim.about_it(rng)))
    if is_met:
        script.call(action.call, finding=f"{claim.finding}.")
    else:
        script.answer(f"{claim.finding}, so I left it as it is.", is_learned=True)


def _as_number(value: Any) -> Any:
    """A result in plain text has its numbers as text."""
    is_number_text = isinstance(value, str) and re.fullmatch(r"[1-9]\d*(,\d{3})*", value)
    return int(value.replace(",", "")) if is_number_text else value


def _claim(field: str, value: Any, groups: Sequence[str], rng: Random) -> Claim:
    if isinstance(value, bool):
        wanted = rng.random() < 0.6
        return Claim("", field if wanted else f"not {field}", value == wanted, f"It is {_not(value)}{field}")
    if is_number(value) and value >= 0 and rng.random() < (0.12 if value else 0.8):
        is_zero = rng.random() < 0.4
        finding = f"The {field} is {written(value)}"
        return Claim(field, "still zero" if is_zero else "anything at all", is_zero == (not value), finding)
    if is_number(value):
        limit, is_above = _limit_near(value, rng), rng.random() < 0.55
        is_true = (value > limit) == is_above
        words = f"{rng.choice(_ABOVE if is_above else _BELOW)} {written(limit)}"
        return Claim(field, words, is_true, f"The {field} is {written(value)}, {_not(is_true)}{words}")
    other = value if rng.random() < 0.45 else rng.choice(groups)
    words = other.replace("_", " ")
    finding = f"The {field} is {value}" + ("" if other == value else f", not {words}")
    return Claim("" if words.islower() and rng.random() < 0.7 else field, words, other == value, finding)


def _limit_near(value: float, rng: Random) -> float:
    limit = float(f"{max(abs(value), 2) * rng.uniform(0.4, 1.7):.2g}")
    if isinstance(value, int) and 1900 < value < 2100:  # it may be a year
        limit = value + rng.randint(-6, 6)
    if (limit := round(limit) if float(value).is_integer() else limit) == value:
        raise Skip("the limit equals the value")
    return limit


def _not(is_so: bool) -> str:
    return "" if is_so else "not "
