"""Tasks whose answer must state a value that the results give."""

from needle.training.default_adapter.worlds.acting import extreme
from needle.training.default_adapter.worlds.goal import Goal
from needle.training.default_adapter.worlds.scene import Posed, Scene, Target
from needle.training.default_adapter.worlds.wording import sentence
from needle.training.synthesis.english import listed

_WHAT = (
    "(what is|what's) {}",
    "(what is|what's) {}( now| at the moment|, exactly| again)",
    "(can|could) you (tell me|look up|check|find) {}",
    "(do you know|do we have) {}",
    "any idea what {} is",
)
_HOW_MANY = ("how many {plural} {are}", "(can you count|do you know) how many {plural} {are}")
_WHICH = ("(which|what) {noun} has the {most} {number}", "of all our {plural}, which has the {most} {number}")
_ALL = ("(which|what) {} (do we have|are there)", "(can|could) you (name|list|show me) (all |)(the|our) {}")


def value(scene: Scene) -> Posed:
    ways = [_fields, _fields, _fields, reading, _count, *[_extreme] * ("number" in scene.listed)]
    return scene.rng.choice(ways)(scene)


def reading(scene: Scene) -> Posed:
    quantity, amount, step = (
        scene.domain.reading,
        scene.readings["level"]["amount"],
        scene.tools.read("level"),
    )
    answer = sentence(f"the {quantity.name} is {amount} {quantity.unit}")
    goal = Goal([[step]], answer, needs=step["until"], states=[amount])
    return _what(scene, f"the {quantity.name}"), goal


def all_names(scene: Scene) -> Posed:
    plural, names, step = (
        scene.domain.plural,
        [record["name"] for record in scene.items],
        scene.tools.list_all(),
    )
    goal = Goal(
        [[step]], sentence(f"the {plural} are {listed(names, 'and')}"), needs=step["until"], states=names
    )
    return scene.wording.question(scene.wording.say(_ALL, plural)), goal


def field_of(scene: Scene, targets: list[Target], field: str) -> Posed:
    domain = scene.domain
    label, unit = (domain.kind, "") if field == "kind" else (domain.number.name, f" {domain.number.unit}")
    turns, needs = zip(*(scene.learn(target, field) for target in targets), strict=True)
    plan = [[step for turn in same for step in turn] for same in zip(*turns, strict=True)]
    findings = [f"the {label} of {target.title} is {target.record[field]}{unit}" for target in targets]
    goal = Goal(plan, sentence(", and ".join(findings)), needs=[fact for facts in needs for fact in facts])
    goal.states, goal.rivals = [target.record[field] for target in targets], domain.kinds
    who = listed([target.words for target in targets], "and")
    patterns = ["the {label} (of|for) {who}", *["{who}'s {label}"] * (len(who.split()) < 3)]
    return _what(scene, scene.wording.say(patterns, label=label, who=who)), goal


def _fields(scene: Scene) -> Posed:
    if scene.rng.random() < 0.15:
        refer = scene.rng.choice((scene.named, scene.given))
        return field_of(scene, [refer(record) for record in scene.rng.sample(scene.items, 2)], "number")
    return field_of(scene, [scene.any_target()], scene.rng.choice(("number", "number", "kind")))


def _count(scene: Scene) -> Posed:
    domain, step = scene.domain, scene.tools.list_all()
    count, are = len(scene.items), scene.wording.say("(are there|do we have)( in all| altogether|)")
    answer = f"there are {count} {domain.plural}"
    if "flag" in scene.listed:
        scene.rng.choice(scene.items)["flag"] = True
        names = [record["name"] for record in scene.items if record["flag"]]
        count, are = len(names), f"are {domain.flag}"
        answer = f"{listed(names, 'and')} {'is' if count == 1 else 'are'} {domain.flag}, which makes {count}"
    question = scene.wording.say(_HOW_MANY, plural=domain.plural, are=are)
    return scene.wording.question(question), Goal(
        [[step]], sentence(answer), needs=step["until"], states=[count]
    )


def _extreme(scene: Scene) -> Posed:
    domain, step, (record, most) = scene.domain, scene.tools.list_all(), extreme(scene)
    number = domain.number
    answer = sentence(f"{record['name']} has the {most} {number.name}, at {record['number']} {number.unit}")
    rivals = [other["name"] for other in scene.items]
    question = scene.wording.say(
        _WHICH, noun=domain.noun, plural=domain.plural, most=most, number=number.name
    )
    goal = Goal([[step]], answer, needs=step["until"], states=[record["name"]], rivals=rivals)
    return scene.wording.question(question), goal


def _what(scene: Scene, wanted: str) -> str:
    if scene.rng.random() < 0.25:
        return scene.wording.command(scene.wording.say("(get|check|look up|give me|find) {}", wanted))
    return scene.wording.question(scene.wording.say(_WHAT, wanted))
