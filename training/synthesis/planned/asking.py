"""The kinds of episode in which the user asks about records. They teach where to look, and then to stop."""

from datetime import date

from needle.agent.choosing.dates import meant_days
from needle.agent.choosing.words import NUMBER_WORDS, terms
from needle.agent.retrieval.texts import spelled
from needle.training.synthesis.english import listed
from needle.training.synthesis.mentions import written
from needle.training.synthesis.planned.briefs import Brief, Given, How, asking_for
from needle.training.synthesis.planned.records import Clue, is_partial
from needle.training.synthesis.planned.steps import Steps, Target
from needle.training.synthesis.source import Skip

_ANSWERS = ("The {field} of {id} is {value}.", "For {id}, the {field} is {value}.", "Its {field} is {value}.")
_YES_OR_NO: tuple[str, ...] = (
    "is {id} {value}?",
    "Is {noun} {id} {value}?",
    "is {id} {value}",
    "is {id} down as {value}?",
)
_HAS_VALUE = ("is the {field} of {id} {value}?", "does {noun} {id} have {field} {value}?")
_COUNTS = (
    "how many {nouns} are {value}?",
    "How many {value} {nouns} are there?",
    "how many {value} ones do we have",
    "number of {nouns} with {field} {value}?",
    "count the {value} {nouns}",
    "how many have {field} {value}",
)
_EXISTS = (
    "do we have any {noun} for {words}?",
    "is there anything for {words}",
    "any {words} ones?",
    "have we still got the {words} one",
    "which {noun} is the {words} one?",
    "remind me which was {words}",
    "what do we know about {words}",
)
_MOST_NAMED = 5  # records, in the answer that counts them


def question(steps: Steps) -> None:
    ask_about(steps, *steps.target(), is_described=steps.rng.random() < 0.55)


def ask_about(steps: Steps, parameter: str, target: Target, is_described: bool) -> None:
    steps.script.begin_turn()
    clues = steps.clues(target, frozenset()) if is_described else []
    facts = {name: value for name, value in steps.facts(target, clues).items() if not isinstance(value, bool)}
    name, collection = steps.pick(list(facts)), target.collection
    given, forbidden = Given(parameter, How.STATED, (target.id,)), frozenset[str]()
    if clues:
        given = Given(parameter, How.DESCRIBED, tuple(clue.words for clue in clues))
        forbidden = collection.terms_of_others([target.record]) - terms(name)
    tools = {each: asking_for(each, parameter) for each in dict.fromkeys([*collection.fields, name])}
    steps.script.request(
        Brief(tools[name], (given,), tuple(tools.values()), forbidden, is_question=True, must_ask=True)
    )
    value = written(facts[name])
    answer = steps.rng.choice(_ANSWERS).format(field=spelled(name), id=target.id, value=value)
    steps.script.answer(answer, [value, *_other_spellings(facts[name])])


def yes_or_no(steps: Steps) -> None:
    rng, (_, target) = steps.rng, steps.target()
    steps.script.begin_turn()
    facts, collection = steps.facts(target), target.collection
    name = steps.pick(
        [name for name, value in facts.items() if isinstance(value, bool) or collection.groups(name)]
    )
    actual, field = facts[name], spelled(name)
    if isinstance(actual, bool):
        asked, is_so, frames = field, actual, _YES_OR_NO
        state = f"{target.id} is {'' if actual else 'not '}{field}"
    else:
        other = actual if rng.random() < 0.4 else rng.choice(collection.groups(name))
        asked, is_so = other.replace("_", " "), other == actual
        frames, state = _HAS_VALUE + _YES_OR_NO * other.islower(), f"the {field} of {target.id} is {actual}"
    steps.script.request(
        rng.choice(frames).format(id=target.id, noun=collection.noun, field=field, value=asked)
    )
    denials = ["no", f"not {asked}", f"isn't {asked}", *[actual] * isinstance(actual, str)]
    steps.script.answer(f"{'Yes' if is_so else 'No'}, {state}.", ["yes", f"is {asked}"] if is_so else denials)


def exists(steps: Steps) -> None:
    _, target = steps.target()
    clues = steps.clues(target, frozenset())
    words = " ".join(clue.words for clue in clues)
    steps.script.begin_turn()
    steps.look_up(target.collection, clues, [target.record])
    steps.script.request(steps.rng.choice(_EXISTS).format(noun=target.collection.noun, words=words))
    names = [target.id, *(target.record[key] for key in target.collection.keys)]
    steps.script.answer(
        f"There is {target.id}.", ["yes", *(name for name in names if terms(str(name)) - terms(words))]
    )


def count(steps: Steps) -> None:
    collection, id_field = steps.target()[1].reference
    name = steps.pick([name for name in collection.records[0] if collection.groups(name)])
    value = steps.rng.choice(collection.groups(name))
    records = [record for record in collection.records if record.get(name) == value]
    clues = [Clue(name, value.replace("_", " "))]
    if records != collection.matching(clues):
        raise Skip("the words fit other records too")
    steps.script.begin_turn()
    if is_partial(steps.look_up(collection, clues, records)):
        raise Skip("the result shows only some of the records")
    nouns = collection.noun + ("es" if collection.noun.endswith(("s", "x", "ch")) else "s")
    steps.script.request(
        steps.rng.choice(_COUNTS).format(nouns=nouns, value=clues[0].words, field=spelled(name))
    )
    total, ids = len(records), listed([str(record.get(id_field)) for record in records], "and")
    answer = f"There {'is' if total == 1 else 'are'} {total}" + (f": {ids}." if total <= _MOST_NAMED else ".")
    steps.script.answer(answer, [total, *NUMBER_WORDS[total : total + 1]])


def _other_spellings(value: object) -> list[str]:
    if isinstance(value, int | float):
        return [f"{value:,}", f"{value:,.2f}"]
    if days := meant_days("today", str(value)[:10]):
        day = date.fromisoformat(days[0])
        return [f"{day.day} {day:%B}", f"{day:%B} {day.day}"]
    return [str(value).replace("_", " ")]
