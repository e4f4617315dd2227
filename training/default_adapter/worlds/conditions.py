"""Tasks that turn on whether something is true: act if it is, or say whether it is."""

import operator
from typing import NamedTuple

from needle.training.default_adapter.worlds.domains import Quantity
from needle.training.default_adapter.worlds.goal import Goal, Step
from needle.training.default_adapter.worlds.scene import Posed, Scene, Target, change
from needle.training.default_adapter.worlds.wording import kept, sentence

_COMPARISONS = (
    *[("(above|over|more than|higher than|greater than) {}", operator.gt)] * 3,
    *[("(below|under|less than|lower than) {}", operator.lt)] * 3,
    ("at least {}", operator.ge),
    ("at most {}", operator.le),
)
_QUESTIONS = (
    "is {subject} {predicate}",
    "is {subject} {predicate}( right now| at the moment| today|)",
    "(do you know|can you check|can you tell me) (if|whether) {subject} is {predicate}",
    "{subject} is {predicate}, (right|correct|isn't it)",
    "is it true that {subject} is {predicate}",
)
_CONDITION_FIRST = (
    "if {subject} is {predicate}(,|, then| then) {do}",
    "(check|see|find out) (if|whether) {subject} is {predicate}(,|) and if so(,|) {do}",
    "is {subject} {predicate}? If (so|yes), {do}",
    "(as long as|provided|in case) {subject} is {predicate}, {do}",
)
_ACTION_FIRST = (
    "{do} if {clause}",
    "{do}, but only if {clause}",
    "only {do} if {clause}",
    "{do} provided that {clause}",
)
_OTHERWISE = (", otherwise {}", ". If not, {}", "; else {}", ", and failing that {}")


class Check(NamedTuple):
    """A statement, "SUBJECT is PREDICATE", with the turns that find out whether it is true."""

    subject: str
    predicate: str
    finding: str  # what the results say about it
    turns: list[list[Step]]
    needs: list[str]
    target: Target | None = None
    opening: str = ""  # "SUBJECT is" with a pronoun, for when the target has been named already
    difference: float = 0  # between the two numbers that it compares


def yes_no(scene: Scene) -> Posed:
    is_true = scene.rng.random() < 0.5
    check, verdict = _check(scene, is_true), "yes" if is_true else "no"
    question = scene.wording.say(_QUESTIONS, subject=check.subject, predicate=check.predicate)
    answer = sentence(f"{check.finding}, so {verdict}")
    goal = Goal(check.turns, answer, needs=check.needs, verdict=verdict, derived=[check.difference])
    return scene.wording.question(question), goal


def condition(scene: Scene, is_met: bool) -> Posed:
    rng, say = scene.rng, scene.wording.say
    form = rng.choices(("condition first", "action first", "unless"), (6, 3, 1))[0]
    check = _check(scene, is_met != (form == "unless"))
    target = check.target if rng.random() < 0.8 else None
    action, other = rng.sample(scene.domain.actions if target else scene.domain.switches, 2)
    if form == "condition first":
        do = scene.asking(action, scene.pronoun)
        request = say(_CONDITION_FIRST, subject=check.subject, predicate=check.predicate, do=do)
    else:
        clause = f"{check.opening if target else check.subject + ' is'} {check.predicate}"
        do = scene.asking(action, target.words if target else "")
        request = say("{do} unless {clause}" if form == "unless" else _ACTION_FIRST, do=do, clause=clause)
    has_alternative = form != "unless" and rng.random() < 0.3
    if has_alternative:
        request += say(_OTHERWISE, scene.asking(other, scene.pronoun))
    key = target.key if target else None
    steps = {True: scene.tools.act(action, key)} | (
        {False: scene.tools.act(other, key)} if has_alternative else {}
    )
    goal = Goal(list(check.turns), "", needs=check.needs, derived=[check.difference])
    if is_met in steps:
        goal.plan.append([change(steps[is_met], check.needs)])
        outcome = (action if is_met else other).past.format(scene.pronoun)
    else:
        outcome, goal.never_claims = (
            f"did not {action.phrases[0].format(scene.pronoun)}",
            action.past.split()[0],
        )
    goal.answer = sentence(f"{check.finding}, so I {outcome}")
    return scene.wording.statement(request), goal


def _check(scene: Scene, is_true: bool) -> Check:
    return scene.rng.choices((_level, _state, _number, _flag, _kind), (3, 2, 3, 2, 1))[0](scene, is_true)


def _level(scene: Scene, is_true: bool) -> Check:
    quantity, step = scene.domain.reading, scene.tools.read("level")
    predicate, found, difference = _comparison(scene, quantity, scene.readings["level"]["amount"], is_true)
    subject = f"the {quantity.name}"
    return Check(subject, predicate, f"{subject} is {found}", [[step]], step["until"], difference=difference)


def _state(scene: Scene, is_true: bool) -> Check:
    (thing, adjective), step = scene.domain.state, scene.tools.read("state")
    scene.readings["state"]["amount"] = is_true
    finding = f"the {thing} is {'' if is_true else 'not '}{adjective}"
    return Check(f"the {thing}", adjective, finding, [[step]], step["until"])


def _number(scene: Scene, is_true: bool) -> Check:
    quantity, target = scene.domain.number, scene.any_target()
    predicate, found, difference = _comparison(scene, quantity, target.record["number"], is_true)
    subject, finding = (
        f"the {quantity.name} of {target.words}",
        f"the {quantity.name} of {target.title} is {found}",
    )
    turns, needs = scene.learn(target, "number")
    return Check(
        subject, predicate, finding, turns, needs, target, _possessed(scene, quantity.name), difference
    )


def _flag(scene: Scene, is_true: bool) -> Check:
    flag, target = scene.domain.flag, scene.any_target()
    target.record["flag"] = is_true
    finding = f"{target.title} is {'' if is_true else 'not '}{flag}"
    opening = "they are" if scene.pronoun == "them" else "it is"
    return Check(target.words, flag, finding, *scene.learn(target, "flag"), target, opening)


def _kind(scene: Scene, is_true: bool) -> Check:
    domain, target = scene.domain, scene.any_target()
    actual = target.record["kind"]
    asked = actual if is_true else scene.rng.choice([kind for kind in domain.kinds if kind != actual])
    finding = f"the {domain.kind} of {target.title} is {actual}" + ("" if is_true else f", not {asked}")
    subject, opening = f"the {domain.kind} of {target.words}", _possessed(scene, domain.kind)
    return Check(subject, kept(asked), finding, *scene.learn(target, "kind"), target, opening)


def _possessed(scene: Scene, field: str) -> str:
    return f"{'their' if scene.pronoun == 'them' else 'its'} {field} is"


def _comparison(scene: Scene, quantity: Quantity, amount: float, is_true: bool) -> tuple[str, str, float]:
    """A predicate whose truth is `is_true`, the words that settle it, and the difference of its numbers."""
    rng, span = scene.rng, quantity.high - quantity.low
    while True:
        pattern, compare = rng.choice(_COMPARISONS)
        threshold = round(amount + rng.uniform(-1, 1) * span * rng.choice((0.03, 0.2, 0.5)))
        threshold = round(threshold, -1) if threshold > 60 and rng.random() < 0.7 else threshold
        if threshold > 0 and compare(amount, threshold) == is_true:
            break
    relation = scene.wording.say(pattern, str(threshold))
    predicate = f"{relation} {quantity.unit}" if rng.random() < 0.5 else relation
    found = f"{amount} {quantity.unit}, which is {'' if is_true else 'not '}{relation}"
    return predicate, found, round(abs(amount - threshold), 1)
