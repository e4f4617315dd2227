"""The kinds of episode in which the user asks for something to be done, and it is."""

import re

from needle.agent.chat.conversation import Call
from needle.agent.choosing.words import numbers
from needle.training.synthesis.argument_values import parameter_schemas
from needle.training.synthesis.mentions import mentions, written
from needle.training.synthesis.planned.asides import story_about, with_an_aside
from needle.training.synthesis.planned.asking import ask_about
from needle.training.synthesis.planned.briefs import Given, How
from needle.training.synthesis.planned.steps import Action, Steps
from needle.training.synthesis.source import Skip

_JOINS = (", and ", " and ", ", then ", ". Also ", ". And ", "; ", " and also ")
_ASKING_FOR_IT = (", and tell me its number", ". What id does that get?", ". What's the reference?")
_THANKS = ("thanks", "Thanks!", "great, thank you", "cheers", "perfect, that's all", "ok thx", "Lovely, ta.")
_WELCOMES = ("You're welcome.", "Glad to help.", "Any time.")
_CORRECTIONS = (
    "sorry, make that {}",
    "no wait, {}",
    "actually {}",
    "I meant {}",
    "oops, should be {}",
    "hm, {} instead",
)
_REPEATS = ("same for {}", "and {}", "{} too", "now the same for {}", "And {} as well.", "also {}")


def direct(steps: Steps) -> None:
    action, rng = _any_action(steps), steps.rng
    if action.targets and rng.random() < 0.15:
        action = _by_its_number(action)
    may_create = action.arguments and action.tool in steps.changes and action.tool not in steps.changes_to()
    if may_create and steps.explored.collections and rng.random() < 0.25:
        steps.script.begin_turn()
        steps.script.request(steps.brief(action), rng.choice(_ASKING_FOR_IT))
        steps.script.call(action.call)
    else:
        _serve(steps, action)


def described(steps: Steps) -> None:
    _serve(steps, steps.action(steps.changes_to()), is_described=True)


def story(steps: Steps) -> None:
    """The words that describe the record are far from the request itself."""
    action = steps.action(steps.changes_to())
    target, clues = action.target, steps.clues(action.target, action.terms())
    opening = story_about(" ".join(clue.words for clue in clues), steps.rng)
    steps.script.begin_turn()
    steps.look_up(target.collection, clues, [target.record])
    steps.script.request(
        opening, steps.brief(action.described_by(clues, [target.record]).as_before(), is_command=True)
    )
    steps.script.call(action.call)


def follow_up(steps: Steps) -> None:
    rng = steps.rng
    if steps.changes_to() and rng.random() < 0.5:
        action = steps.action(steps.changes_to())
        ask_about(steps, action.parameter, action.target, is_described=rng.random() < 0.6)
        _serve(steps, action.as_before())
    else:
        action = _any_action(steps)
        _serve(steps, action, is_described=bool(action.targets) and rng.random() < 0.3)
        if action.targets and rng.random() < 0.4:
            _serve(steps, _another_action(steps, action))
        else:
            _again_with_another_value(steps, action)
    if not steps.script.has_ended and rng.random() < 0.4:
        steps.script.begin_turn()
        steps.script.request(rng.choice(_THANKS))
        steps.script.answer(rng.choice(_WELCOMES), is_learned=True)


def several(steps: Steps) -> None:
    rng, tools = steps.rng, steps.changes or steps.explored.usable
    first = steps.action(tools)
    steps.script.begin_turn()
    if first.targets and rng.random() < 0.35:
        others = [record for record in first.target.collection.records if record != first.target.record]
        second = first.on(steps.pick(others))
        both = first.giving(Given(first.parameter, How.STATED, (first.target.id, second.target.id)))
        steps.script.request(steps.brief(both))
        steps.script.call(*_calls_for([first, second]))
        return
    if first.targets and rng.random() < 0.3:
        second = _another_action(steps, first)
    elif (second := steps.action(tools)).call == first.call:
        raise Skip("the second action repeats the first")
    if first.targets and rng.random() < 0.25:
        first = steps.described(first)
    steps.script.request(steps.brief(first), rng.choice(_JOINS), steps.brief(second))
    steps.script.call(first.call, second.call)


def all_matching(steps: Steps) -> None:
    action = steps.action(steps.changes_to())
    collection, clues = action.target.collection, steps.clues(action.target, action.terms(), range(2, 5))
    records = collection.matching(clues)
    steps.script.begin_turn()
    steps.look_up(collection, clues, records)
    steps.script.request(steps.brief(action.described_by(clues, records, how=How.ALL)))
    steps.script.call(*_calls_for([action.on(record) for record in records]))


def recover(steps: Steps) -> None:
    """The words that describe the record are first taken for its id."""
    action = steps.action(steps.changes_to())
    target, clues = action.target, steps.clues(action.target, action.terms())[:1]
    if not isinstance(action.arguments[action.parameter], str) or len(target.collection.matching(clues)) > 1:
        raise Skip("words cannot be taken for the id")
    steps.script.begin_turn()
    mistake = Call(action.tool["name"], action.arguments | {action.parameter: clues[0].words})
    steps.script.call(mistake, fails=True, is_mistake=True)
    steps.look_up(target.collection, clues, [target.record])
    steps.script.request(steps.brief(action.described_by(clues, [target.record])))
    steps.script.call(action.call)


def _any_action(steps: Steps) -> Action:
    """The other kinds call the tools that list and search, and seldom those that create a record."""
    sources = [tool for each in steps.explored.collections for tool in each.sources]
    others = [tool for tool in steps.explored.usable if tool not in sources]
    creating = [tool for tool in steps.changes if tool not in steps.changes_to()]
    return steps.action([*sources, *others * 2, *creating * 2])


def _by_its_number(action: Action) -> Action:
    """People say 72 for INV-0072, where no other id or value could be meant."""
    ids = map(str, action.target.collection.column(action.target.reference.field))
    found = re.fullmatch(r"([A-Za-z]+[-_]?)0*([1-9]\d+)", str(action.target.id))
    if not found or numbers(action.terms()) or not all(re.fullmatch(rf"{found[1]}\d+", each) for each in ids):
        return action
    return action.giving(Given(action.parameter, How.STATED, (found[2],)))


def _another_action(steps: Steps, first: Action) -> Action:
    """On the same record, which the request does not name again."""
    others = [tool for tool in steps.changes_to(first.target.collection) if tool != first.tool]
    return steps.action(others, first.target.record).as_before()


def _serve(steps: Steps, action: Action, is_described: bool = False) -> None:
    steps.script.begin_turn()
    if is_described:
        names = [name for name in action.targets if steps.rng.random() < 0.7] or [action.parameter]
        for name in names:
            action = steps.described(action, name)
    steps.script.request(*with_an_aside(steps.brief(action), steps.rng))
    steps.script.call(action.call)


def _again_with_another_value(steps: Steps, action: Action) -> None:
    """The same call on another record, or a correction of one value."""
    name = steps.pick([key for key, given in action.given.items() if len(given.values) == 1])
    other = steps.action([action.tool])
    new = Call(
        action.tool["name"], action.arguments | {name: other.arguments.get(name, action.arguments[name])}
    )
    if new == action.call or isinstance(new.arguments[name], bool | list | dict):
        raise Skip("the call has no other value")
    is_repeat = action.tool["name"] in steps.explored.reads or [name] == list(action.targets)[:1]
    plain = [type(value) for key, value in action.arguments.items() if key not in action.targets]
    if name not in action.targets and plain.count(type(new.arguments[name])) > 1:
        raise Skip("the new value could be taken for another argument")
    if not is_repeat:  # a payment, unlike a setting, would be made twice
        once, twice = (steps.explored.sandbox.trial(*[action.call] * count) for count in (1, 2))
        is_setting = (
            once and twice and once.text == twice.text and mentions(action.arguments[name], once.text)
        )
        if not (action.targets and is_setting):
            raise Skip("calling the tool again would not correct the first call")
    steps.script.begin_turn()
    steps.script.request(
        steps.rng.choice(_REPEATS if is_repeat else _CORRECTIONS).format(written(other.given[name].values[0]))
    )
    steps.script.call(new)


def _calls_for(actions: list[Action]) -> list[Call]:
    """One for each record, unless the tool takes a list of them."""
    first = actions[0]
    if parameter_schemas(first.tool)[first.parameter].get("type") != "array":
        return [action.call for action in actions]
    ids = [each for action in actions for each in action.arguments[first.parameter]]
    return [Call(first.tool["name"], first.arguments | {first.parameter: ids})]
