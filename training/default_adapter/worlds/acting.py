"""Tasks that act on records: with a key that is given, one that must be looked up, or one of several."""

from needle.training.default_adapter.worlds.goal import Goal
from needle.training.default_adapter.worlds.scene import Posed, Scene, Target, change
from needle.training.default_adapter.worlds.simulation import Record
from needle.training.default_adapter.worlds.wording import kept, sentence
from needle.training.synthesis.english import listed

_SETTINGS = (
    "(set|change|put) {who}'s {setting} to {amount}",
    "(set|change|update) the {setting} (of|for) {who} to {amount}",
    "make the {setting} {amount} for {who}",
    "give {who} a new {setting} of {amount}",
    "bring the {setting} for {who} to {amount}",
)
_ASSIGNMENTS = (
    "(assign|give|hand) {who} to {person}",
    "make {person} the {owner} (of|for) {who}",
    "put {person} in charge of {who}",
    "have {person} look after {who}",
)
_ADDITIONS = (
    "(add|create|register) a new {noun} (called|named) {name}(,|) (and|then|and then) {do}",
    "add {name} as a new {noun} and {do}",
)
_EXTREMES = {max: "(highest|biggest|greatest|top)", min: "(lowest|smallest)"}


def given_id(scene: Scene) -> Posed:
    if scene.rng.random() < 0.6:  # A way to look records up is offered, but is not needed.
        scene.find("items", scene.items[0], scene.items[0]["name"])
    return _on(scene, [scene.given(record) for record in _one_or_two(scene)])


def look_up(scene: Scene) -> Posed:
    draw = scene.rng.random()
    if draw < 0.15:
        return _assigned(scene)
    if draw < 0.27:
        return _added(scene)
    return _on(scene, [scene.named(record) for record in _one_or_two(scene)])


def pick_id(scene: Scene) -> Posed:
    """Most ways of picking a record need a field that the list shows."""
    ways = {"kind": [_only_of_its_kind, _namesake], "number": [_extreme] * 2, "flag": [_all_flagged]}
    return scene.rng.choice([_lookalike, _owned, *(way for field in scene.listed for way in ways[field])])(
        scene
    )


def _one_or_two(scene: Scene) -> list[Record]:
    return scene.rng.sample(scene.items, 2 if scene.rng.random() < 0.15 else 1)


def _on(scene: Scene, targets: list[Target], words: str = "") -> Posed:
    """One action on every target, or a new setting for a single one."""
    rng, setting = scene.rng, scene.domain.setting
    words = words or listed([target.words for target in targets], "and")
    title = listed([target.title for target in targets], "and")
    if len(targets) == 1 and rng.random() < 0.3:
        value = rng.randint(setting.low, setting.high)
        amount = f"{value} {setting.unit}" if rng.random() < 0.6 else str(value)
        patterns = _SETTINGS if len(words.split()) < 4 else _SETTINGS[1:]
        request = scene.wording.say(patterns, who=words, setting=setting.name, amount=amount)
        steps = [scene.tools.set_number(targets[0].key, value)]
        done = f"set the {setting.name} of {title} to {value} {setting.unit}"
    else:
        action = scene.choose(scene.domain.actions)
        request, done = scene.asking(action, words), action.past.format(title)
        steps = [scene.tools.act(action, target.key) for target in targets]
    turns = [
        [step for turn in same for step in turn] for same in zip(*(t.turns for t in targets), strict=True)
    ]
    changes = [change(step, target.needs) for step, target in zip(steps, targets, strict=True)]
    return scene.wording.command(request), Goal([*turns, changes], sentence(f"I {done}"))


def _assigned(scene: Scene) -> Posed:
    target, person = scene.any_target(), scene.rng.choice(scene.people)
    typed, owner = scene.typed(person["name"]), scene.domain.owner
    lookups = [*(step for turn in target.turns for step in turn), scene.find("people", person, typed)]
    step = change(scene.tools.assign(target.key, person), [lookup["until"][0] for lookup in lookups])
    request = scene.wording.say(_ASSIGNMENTS, who=target.words, person=kept(typed), owner=owner)
    answer = sentence(f"{person['name']} is now the {owner} of {target.title}")
    return scene.wording.command(request), Goal([lookups, [step]], answer)


def _added(scene: Scene) -> Posed:
    """The id comes from the result of an earlier change."""
    record, action = scene.items[-1], scene.choose(scene.domain.actions)
    scene.items[-1] = {"id": record["id"], "name": record["name"], "owner": None, "absent": True}
    added = change(scene.tools.add(record["name"]), [])
    acted = change(scene.tools.act(action, record["id"]), added["until"])
    do = scene.asking(action, scene.pronoun)
    request = scene.wording.say(_ADDITIONS, noun=scene.domain.noun, name=kept(record["name"]), do=do)
    answer = sentence(f"I added {record['name']} and {action.past.format(scene.pronoun)}")
    return scene.wording.command(request), Goal([[added], [acted]], answer)


def _lookalike(scene: Scene) -> Posed:
    record, *others = scene.rng.sample(scene.items, len(scene.items))
    for other in others[:3]:
        other["name"] = scene.new_name(like=record["name"])
    return _on(scene, [scene.named(record, by_list=True)])


def _namesake(scene: Scene) -> Posed:
    count = min(len(scene.items), scene.rng.randint(2, 3))
    records = scene.rng.sample(scene.items, count)
    for record, kind in zip(records, scene.rng.sample(scene.domain.kinds, count), strict=True):
        record |= {"name": records[0]["name"], "kind": kind}
    target, kind = scene.named(records[0]), records[0]["kind"]
    which = scene.wording.say(("the {kind} one", "{field}: {kind}"), kind=kind, field=scene.domain.kind)
    words = f"{target.words} ({which})"
    return _on(scene, [target._replace(title=f"{target.title} ({kind})")], words)


def _only_of_its_kind(scene: Scene) -> Posed:
    domain, record = scene.domain, scene.rng.choice(scene.items)
    others = [kind for kind in domain.kinds if kind != record["kind"]]
    for other in scene.items:
        other["kind"] = record["kind"] if other is record else scene.rng.choice(others)
    patterns = ("(the|our) {kind} {noun}", "the {noun} whose {field} is {kind}")
    words = scene.wording.say(patterns, kind=kept(record["kind"]), noun=domain.noun, field=domain.kind)
    return _on(scene, [_from_list(scene, record)], words)


def extreme(scene: Scene) -> tuple[Record, str]:
    """The record with the greatest or least number, and the adjective for it."""
    choose = scene.rng.choice(list(_EXTREMES))
    return choose(scene.items, key=lambda record: record["number"]), scene.wording.say(_EXTREMES[choose])


def _extreme(scene: Scene) -> Posed:
    (record, most), domain = extreme(scene), scene.domain
    patterns = ("the {noun} with the {most} {number}", "whichever {noun} has the {most} {number}")
    words = scene.wording.say(patterns, noun=domain.noun, most=most, number=domain.number.name)
    return _on(scene, [_from_list(scene, record)], words)


def _all_flagged(scene: Scene) -> Posed:
    rng, domain, is_set = scene.rng, scene.domain, scene.rng.random() < 0.6
    chosen = rng.sample(scene.items, rng.randint(1, min(3, len(scene.items) - 1)))
    for record in scene.items:
        record["flag"] = (record in chosen) == is_set
    patterns = ("(every|each|any) {noun} that is {flag}", "all (the |){plural} that are {flag}")
    flag = domain.flag if is_set else f"not {domain.flag}"
    words = scene.wording.say(patterns, noun=domain.noun, plural=domain.plural, flag=flag)
    return _on(scene, [_from_list(scene, record) for record in scene.items if record in chosen], words)


def _owned(scene: Scene) -> Posed:
    """Two look-ups in a row: the owner's id, and then the owner's records."""
    record, (person, *others) = (
        scene.rng.choice(scene.items),
        scene.rng.sample(scene.people, len(scene.people)),
    )
    for other in scene.items:
        other["owner"] = (person if other is record else scene.rng.choice(others))["id"]
    typed, domain = scene.typed(person["name"]), scene.domain
    turns = [scene.find("people", person, typed)], [scene.tools.list_owned(person)]
    patterns = ("the {noun} whose {owner} is {person}", "the {noun} that {owner} {person} (has|looks after)")
    words = scene.wording.say(patterns, noun=domain.noun, owner=domain.owner, person=kept(typed))
    return _on(scene, [Target(record, words, kept(record["name"]), record["id"], turns)])


def _from_list(scene: Scene, record: Record) -> Target:
    return Target(record, "", kept(record["name"]), record["id"], ([scene.tools.list_all()],))
