"""The kinds of episode in which nothing is to be changed, although the request is close to one that would."""

from dataclasses import replace

from needle.agent.choosing.declines import Decline, decline_text
from needle.agent.choosing.words import terms
from needle.agent.retrieval.texts import details, spelled
from needle.training.synthesis.argument_values import is_number
from needle.training.synthesis.english import is_english, listed, subject
from needle.training.synthesis.mentions import written
from needle.training.synthesis.negation import PROHIBITIONS
from needle.training.synthesis.planned.arguments import form_of
from needle.training.synthesis.planned.briefs import Brief, How, made_up_tool
from needle.training.synthesis.planned.records import Clue, Record, is_named, terms_of
from needle.training.synthesis.planned.steps import Steps
from needle.training.synthesis.source import Skip

# Each action, and the words that show that a tool may serve it.
_ACTIONS = {
    "delete": "remove erase drop cancel void discard retire strike scrap trash end close archive leave",
    "restore": "reopen undo recover reactivate resume return back revive reinstate move status state",
    "duplicate": "copy clone repeat",
    "rename": "name title label edit update amend change modify",
    "print": "pdf export download",
    "export": "download csv pdf save file",
    "translate": "language",
    "share": "send forward link mail publish invite",
    "merge": "combine join duplicate",
    "split": "divide separate",
    "refund": "money payment pay credit reimburse",
    "lock": "freeze protect block suspend hold disable",
    "archive": "hide close retire move status state delete remove folder pause suspend",
    "pin": "star flag favourite favorite priority bookmark tag",
    "insure": "cover policy",
}
# For records that do not exist. A few words would be learned by heart, in place of reading the result.
_ABSENT_NAMES = (
    "Abernathy Bianca Castell Dmitri Elspeth Farrow Gideon Halloran Imogen Jasper Kessler Lorenzo Marsden "
    "Nadia Ortega Pembroke Quentin Rosalind Sinclair Thackeray Ursula Valdez Winslow Yusuf Zephyr Lisbon"
)
_ABSENT_THINGS = (
    "anchor balcony banjo canoe chimney copper dolphin festival garage hammock harvest jigsaw lantern "
    "marathon mosaic orchid piano pumpkin quarry saffron scooter telescope trampoline velvet volcano walnut"
)
_PICKS = ("the {} one", "{}", "oh, {}", "I mean the one with {}")
_SUPPLIES = ("{}", "{}", "oh sorry, {}", "it's {}", "make it {}")
# Words that would give a number or a day after all.
_VAGUE_VALUES = (
    "two three four five six ten dozen half full whole all today tomorrow tonight now next week month noon "
    "monday tuesday wednesday thursday friday saturday sunday"
)


def not_found(steps: Steps) -> None:
    action = steps.action(steps.changes_to())
    collection, [real, *_] = action.target.collection, steps.clues(action.target, action.terms())
    taken = collection.all_terms | action.terms() | terms(action.tool["description"])
    words = (_ABSENT_NAMES if real.words[0].isupper() else _ABSENT_THINGS).split()
    clue = Clue(real.field, steps.pick([word for word in words if not terms(word) & taken]))
    steps.script.begin_turn()
    steps.look_up(collection, [clue], [])
    steps.script.request(steps.brief(action.described_by([clue], [])))
    steps.script.answer(f'There is no {collection.noun} that matches "{clue.words}".')


def ambiguous(steps: Steps) -> None:
    action = steps.action(steps.changes_to())
    collection, clues = action.target.collection, steps.clues(action.target, action.terms(), range(2, 4))
    records = collection.matching(clues)
    if not all(steps.works(action.on(record)) for record in records):
        raise Skip("the action fits only some of the records")
    steps.script.begin_turn()
    result = steps.look_up(collection, clues, records)
    steps.script.request(steps.brief(action.described_by(clues, records)))
    shown = [collection.shown_in(result, record) or {} for record in records]
    names = [_told_apart(action.on(r).target.id, s, shown) for r, s in zip(records, shown, strict=True)]
    steps.script.answer(f"Which one do you mean: {listed(names, 'or')}?")
    with steps.script.optional_turn():
        place = steps.rng.randrange(len(records))
        others = frozenset().union(
            *map(terms_of, [*records[:place], *records[place + 1 :], *shown[:place], *shown[place + 1 :]])
        )
        own = steps.pick(collection.clues_for(shown[place], others, steps.rng))
        steps.script.begin_turn()
        steps.script.request(steps.rng.choice(_PICKS).format(own.words))
        steps.script.call(action.on(records[place]).call)


def refused(steps: Steps) -> None:
    """Only the tool knows that it cannot be done, so it is called, and then the model stops."""
    action = steps.action(steps.changes, works=False)
    steps.script.begin_turn()
    steps.script.request(steps.brief(action))
    steps.script.call(action.call, fails=True)


def no_tool(steps: Steps) -> None:
    action = steps.action(steps.changes_to() or steps.explored.usable)
    given = steps.pick([each for each in action.given.values() if each.how is How.STATED][:1])
    noun = action.target.collection.noun if action.targets else " ".join(subject(action.tool))
    tools = steps.explored.sandbox.schemas
    if 2 * sum(is_english(f"{spelled(tool['name'])} {tool['description']}") for tool in tools) <= len(tools):
        raise Skip("what the tools serve cannot be told from their words")
    served = terms(" ".join(f"{tool['name']} {tool['description']} {details(tool)}" for tool in tools))
    verbs = [verb for verb, signs in _ACTIONS.items() if not terms(f"{verb} {signs}") & served]
    made_up = [
        made_up_tool(f"{verb}_{noun}", f"{verb.capitalize()} the {noun}.", given.parameter) for verb in verbs
    ]
    steps.script.begin_turn()
    steps.script.request(Brief(tool := steps.pick(made_up), (given,), (*steps.explored.usable, *made_up)))
    steps.script.answer(f"I have no tool to {tool['description'][:-1].lower()}.")


def negated(steps: Steps) -> None:
    before, after = steps.rng.choice(PROHIBITIONS).split("{}")
    steps.script.begin_turn()
    action = steps.action(steps.changes or steps.explored.usable)
    steps.script.request(before, steps.brief(action, is_command=True), after)
    steps.script.answer(decline_text(Decline("negated"), ()), is_learned=True)


def missing_value(steps: Steps) -> None:
    """Only a number, a day or a choice can be shown to be absent from a request."""
    action = steps.action(steps.changes or steps.explored.usable)
    name = steps.pick(
        [
            name
            for name in action.tool["parameters"].get("required", ())
            if name not in action.targets and not isinstance(value := action.arguments[name], bool)
            if is_number(value) or form_of(action.tool, name) != "free" or "@" in str(value)
        ]
    )
    if len(action.given) == 1:
        raise Skip("no value would be left")
    brief = steps.brief(
        replace(action, given={key: each for key, each in action.given.items() if key != name})
    )
    steps.script.begin_turn()
    steps.script.request(replace(brief, forbidden=brief.forbidden | terms(_VAGUE_VALUES)))
    asking = decline_text(Decline("missing_value", action.tool["name"], name), [action.tool])
    steps.script.answer(asking, is_learned=True)
    if steps.rng.random() < 0.5:
        steps.script.begin_turn()
        steps.script.request(
            steps.rng.choice(_SUPPLIES).format(listed(list(map(written, action.given[name].values)), "and"))
        )
        steps.script.call(action.call)


def _told_apart(record_id: object, record: Record, others: list[Record]) -> str:
    """The id, with a value by which the user can tell the record from the others."""
    for name, value in record.items():
        is_own = [each.get(name) for each in others].count(value) == 1
        if is_own and is_named(name) and isinstance(value, str) and value != record_id:
            return f"{record_id} ({value})"
    return str(record_id)
