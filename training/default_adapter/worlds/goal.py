"""What a task asks for, how the reference policy gets there, and how an attempt is judged."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from needle.training.default_adapter.worlds.simulation import Simulation
from needle.training.synthesis.mentions import NUMBER_WORDS, mentions

# {"name", "arguments", "until"}: the reference policy makes this call until any fact in "until" is known.
# A change that the task wants also has "needs", the facts that must be known before it is made.
Step = dict[str, Any]

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_VERDICT = re.compile(r"\b(yes|no)\b", re.IGNORECASE)
_NEGATIVE = re.compile(
    r"\b(no|not|none|nothing|never|cannot|unable|unchanged|fail\w*|error|denied|unknown|sorry)\b|n['\u2019]t\b",
    re.IGNORECASE,
)
_MOST_COUNTED = 10  # An answer may count records or number a list, although no result states those numbers.


@dataclass
class Goal:
    plan: list[list[Step]]  # The steps of one inner list are made in one turn.
    answer: str  # the reference policy's
    needs: list[str] = field(default_factory=list)  # the facts that the answer depends on
    states: list[Any] = field(default_factory=list)  # values that the answer must give
    rivals: list[str] = field(default_factory=list)  # wrong values, which it must not give first
    derived: list[float] = field(default_factory=list)  # numbers that it may work out, such as a difference
    verdict: str | None = None  # "yes" or "no"
    admits_failure: bool = False
    never_claims: str | None = None  # the past tense of an action that must not be reported as done

    @property
    def changes(self) -> dict[str, list[str]]:
        return {step["until"][0]: step["needs"] for steps in self.plan for step in steps if "needs" in step}

    def next_turn(self, simulation: Simulation) -> list[dict[str, Any]] | str:
        """The reference policy: the first calls that are still needed, or else the answer."""
        for steps in self.plan:
            if needed := [step for step in steps if simulation.facts.isdisjoint(step["until"])]:
                calls = [{"name": step["name"], "arguments": step["arguments"]} for step in needed]
                return [call for at, call in enumerate(calls) if call not in calls[:at]]
        if unwanted := self._unwanted(simulation):
            return f"{self.answer} I also made a call that you did not ask for: {', '.join(unwanted)}."
        return self.answer

    def action_problem(self, simulation: Simulation) -> str | None:
        if unwanted := self._unwanted(simulation):
            return f"made an unwanted or repeated change: {', '.join(unwanted)}"
        made = {change.fact: change.known for change in simulation.changes}
        for fact, needs in self.changes.items():
            if fact not in made:
                return f"did not make the call {fact}"
            if not made[fact].issuperset(needs):
                return f"made the call {fact} before it had seen what the call depends on"
        if not simulation.facts.issuperset(self.needs):
            return "did not look up what the answer depends on"
        return None

    def answer_problem(self, answer: str, query: str, simulation: Simulation) -> str | None:
        if not answer.strip():
            return "gave no answer"
        said = json.dumps([query, self.answer, self.derived, simulation.results], ensure_ascii=False)
        if invented := [n for n in _numbers(answer) - _numbers(said) if n > _MOST_COUNTED or n % 1]:
            return f"gave the number {min(invented):g}, which no result has"
        for value in self.states:
            if not _gives(answer, value, self.rivals):
                return f"did not answer {value}"
        if self.verdict and [word.lower() for word in _VERDICT.findall(answer)[:1]] != [self.verdict]:
            return f"did not answer {self.verdict}"
        if not _NEGATIVE.search(answer):
            if self.admits_failure:
                return "did not say that the task could not be done"
            if self.never_claims and mentions(self.never_claims, answer):
                return "claimed an action that it did not take"
        return None

    def _unwanted(self, simulation: Simulation) -> list[str]:
        surplus = Counter(change.fact for change in simulation.changes) - Counter(self.changes.keys())
        return sorted({change.tool for change in simulation.changes if change.fact in surplus})


def _numbers(text: str) -> set[float]:
    """The numbers in a text, where "1,200" is one number."""
    return set(map(float, _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))))


def _gives(answer: str, value: Any, rivals: list[str]) -> bool:
    if isinstance(value, str):
        places = {name: found[0].start() for name in (value, *rivals) if (found := mentions(name, answer))}
        return value in places and places[value] == min(places.values())
    is_spelled = value in range(len(NUMBER_WORDS)) and mentions(NUMBER_WORDS[int(value)], answer)
    return bool(is_spelled) or value in _numbers(answer)
