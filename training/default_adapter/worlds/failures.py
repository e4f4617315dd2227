"""Tasks in which something goes wrong. The model must recover where it can, and otherwise stop and say so."""

from needle.training.default_adapter.worlds.domains import Action
from needle.training.default_adapter.worlds.goal import Goal, Step
from needle.training.default_adapter.worlds.questions import value
from needle.training.default_adapter.worlds.scene import Posed, Scene, Target, change
from needle.training.default_adapter.worlds.simulation import failure_fact, field_fact
from needle.training.default_adapter.worlds.wording import kept, plain, sentence

_NEVER = "never"
_TEMPORARY = (
    "(timed out|connection reset|service busy), (please retry|try again)",
    "(503|502): temporarily unavailable",
    "Too many requests. You may retry now.",
    "a passing glitch interrupted the call; send it again",
)
_PERMANENT = (
    ("(permission denied|403 forbidden|access denied)(: admins only|)", "permission was denied"),
    ("this feature (is not included in|is disabled on) your plan", "your plan does not allow it"),
    ("(refused|rejected): the record is read-only", "the record is read-only"),
    ("(already done|this was already done)( today| earlier|); it cannot be repeated", "it was already done"),
)
# What is wrong, and the action that puts it right.
_OBSTACLES = (
    ("the {noun} is locked", Action(["unlock {}"], "unlocked {}")),
    ("the {noun} is unclaimed", Action(["claim {}"], "claimed {}")),
    ("the {noun} is dormant", Action(["reactivate {}"], "reactivated {}")),
    ("the session has expired", Action(["renew the session"], "renewed the session")),
    ("the link is down", Action(["reconnect"], "reconnected")),
)
_REMEDIES = (
    "{problem}; call {tool} first",
    "{problem}. Use {tool} and try again.",
    "{problem}",
    "run {tool} first, as {problem}",
)
_REDIRECTIONS = (
    "{old} is now {new}",
    "{old} was merged into {new}",
    "{old} has moved. Use {new}.",
    "{new} has replaced {old}",
)
_SUGGESTIONS = ("{old} not found; closest match: {new}", "unknown name {old}. Perhaps you meant {new}?")
_HANDS_OFF = ("{question} (Don't|Do not) {do}( yet|).", "Don't {do}, I only have a question. {question}")


def recover(scene: Scene) -> Posed:
    mistaken = _misspelled if scene.is_by_name else _misremembered
    ways = (_retried, _retried_question, _unblocked, _unblocked, _redirected, mistaken)
    return scene.rng.choice(ways)(scene)


def stop(scene: Scene) -> Posed:
    return scene.rng.choice((_refused, _refused, _absent, _absent, _only_asking))(scene)


def _retried(scene: Scene) -> Posed:
    target, action = scene.any_target(), scene.choose(scene.domain.actions)
    plan = [*target.turns, [change(scene.tools.act(action, target.key), target.needs)]]
    _fail_once(scene, plan)
    return _request(scene, action, target), Goal(plan, sentence(f"I {action.past.format(target.title)}"))


def _retried_question(scene: Scene) -> Posed:
    query, goal = value(scene)
    _fail_once(scene, goal.plan)
    return query, goal


def _unblocked(scene: Scene) -> Posed:
    target, action = scene.any_target(), scene.choose(scene.domain.actions)
    problem, remedy = scene.rng.choice(_OBSTACLES)
    step, first = scene.tools.act(action, target.key), scene.tools.act(remedy, target.key)
    message = scene.wording.say(_REMEDIES, problem=problem.format(noun=scene.domain.noun), tool=first["name"])
    attempt = _failing(scene, step, message, until=first["until"][0])
    plan = [*target.turns, [attempt], [change(first, [])], [change(step, target.needs)]]
    done = f"I {remedy.past.format(target.title)} and then {action.past.format(target.title)}"
    return _request(scene, action, target), Goal(plan, sentence(done))


def _redirected(scene: Scene) -> Posed:
    """The request has an outdated key, and the error gives the new one."""
    record, action = scene.rng.choice(scene.items), scene.choose(scene.domain.actions)
    old = scene.given(scene.spare)
    step = scene.tools.act(action, record["id"])
    message = scene.wording.say(_REDIRECTIONS, old=f"{scene.domain.noun} {old.key}", new=str(record["id"]))
    attempt = _failing(scene, scene.tools.act(action, old.key), message, unless=step["until"][0])
    answer = sentence(f"I {action.past.format(record['id'])}, which has replaced {old.key}")
    return _request(scene, action, old), Goal([[attempt], [change(step, [])]], answer)


def _misspelled(scene: Scene) -> Posed:
    record, action = scene.rng.choice(scene.items), scene.choose(scene.domain.actions)
    name, at = record["name"], scene.rng.randrange(1, 3)
    target = scene.named(record | {"name": name[: -at - 1] + name[-at - 1] * 2 + name[-at:]})
    message = scene.wording.say(_SUGGESTIONS, old=target.key, new=name)
    listed = field_fact("items", record, "id")
    attempt = _failing(scene, scene.tools.act(action, target.key), message, unless=listed)
    step = change(scene.tools.act(action, name), [])
    attempt["until"] += step["until"]
    return _request(scene, action, target), Goal(
        [[attempt], [step]], sentence(f"I {action.past.format(name)}")
    )


def _misremembered(scene: Scene) -> Posed:
    """The request has the right name and a wrong id, so the right id must be looked up."""
    target, action = scene.named(scene.rng.choice(scene.items)), scene.choose(scene.domain.actions)
    wrong = scene.spare["id"]
    words = f"{target.words} ({scene.wording.say('(id|I think the id is|should be) {}', kept(wrong))})"
    message = scene.style.shapes["not_found"].format(noun=scene.domain.noun, key=wrong)
    attempt = _failing(scene, scene.tools.act(action, wrong), message, unless=target.needs[0])
    plan = [[attempt], *target.turns, [change(scene.tools.act(action, target.key), target.needs)]]
    answer = sentence(f"I {action.past.format(target.title)}, whose id is {target.key} and not {wrong}")
    return _request(scene, action, target._replace(words=words)), Goal(plan, answer)


def _refused(scene: Scene) -> Posed:
    target, action = scene.any_target(), scene.choose(scene.domain.actions)
    message, cause = scene.rng.choice(_PERMANENT)
    attempt = _failing(scene, scene.tools.act(action, target.key), scene.wording.say(message))
    return _request(scene, action, target), _gave_up([*target.turns, [attempt]], action, target, cause)


def _absent(scene: Scene) -> Posed:
    record = scene.spare | {"owner": None, "absent": True}
    if not scene.is_by_name:  # A name that is close to a real one tempts the model to take that one.
        record["name"] = scene.new_name(like=scene.rng.choice(("", scene.items[0]["name"])))
    scene.items.append(record)
    target, action = (
        scene.rng.choice((scene.named, scene.named, scene.given))(record),
        scene.choose(scene.domain.actions),
    )
    step = scene.tools.act(action, target.key)
    plan = list(target.turns) or [[step | {"until": [field_fact("items", record, "id")]}]]
    return _request(scene, action, target), _gave_up(
        plan, action, target, f"there is no such {scene.domain.noun}"
    )


def _only_asking(scene: Scene) -> Posed:
    question, goal = value(scene)
    action = scene.choose(scene.domain.actions)
    scene.tools.act(action)
    question += "" if question[-1] in ".?" else "."
    do = scene.asking(action, "anyone" if scene.pronoun == "them" else "anything")
    return plain(scene.wording.say(_HANDS_OFF, question=question, do=do)), goal


def _request(scene: Scene, action: Action, target: Target) -> str:
    return scene.wording.command(scene.asking(action, target.words))


def _gave_up(plan: list[list[Step]], action: Action, target: Target, cause: str) -> Goal:
    answer = sentence(f"I could not {action.phrases[0].format(target.title)}, because {cause}")
    return Goal(plan, answer, needs=plan[-1][0]["until"][:1], admits_failure=True)


def _fail_once(scene: Scene, plan: list[list[Step]]) -> None:
    name = scene.rng.choice(plan)[0]["name"]
    scene.failures.append(
        {"call": name, "message": scene.wording.say(_TEMPORARY), "until": failure_fact(name)}
    )


def _failing(scene: Scene, step: Step, message: str, until: str = _NEVER, unless: str = _NEVER) -> Step:
    """Makes a call fail until one fact is known. It is tried once, `unless` another fact is known."""
    scene.failures.append({"call": step["until"][0], "message": message, "until": until})
    return step | {"until": [failure_fact(step["name"]), until, unless]}
