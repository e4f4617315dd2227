"""Generates the rows that `World` plays. They depend only on the split and on their position."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain, count, islice
from random import Random
from typing import Any

from needle.training.default_adapter.worlds import acting, arguments, conditions, failures, questions
from needle.training.default_adapter.worlds.domains import Domain, domains
from needle.training.default_adapter.worlds.scene import Posed, Scene
from needle.training.default_adapter.worlds.world import VERSION
from needle.training.synthesis.rows import Row

CATEGORIES: dict[str, Callable[[Scene], Posed]] = {
    "look_up": acting.look_up,
    "pick_id": acting.pick_id,
    "given_id": acting.given_id,
    "condition_met": partial(conditions.condition, is_met=True),
    "condition_unmet": partial(conditions.condition, is_met=False),
    "recover": failures.recover,
    "no_arguments": arguments.no_arguments,
    "optional_arguments": arguments.optional_arguments,
    "copy_text": arguments.copy_text,
    "yes_no": conditions.yes_no,
    "value": questions.value,
    "stop": failures.stop,
}

# The same tools then appear with a condition that holds and with one that does not.
_OPPOSITES = {"condition_met": "condition_unmet", "condition_unmet": "condition_met"}
_CATEGORIES_IN_A_WORLD = 3
_SINGLE_CALL = ("optional_arguments", "optional_arguments", "copy_text", "no_arguments")
_MOST_TOOLS = 7
_MOST_TRIES = 200
_SYSTEMS = (
    "You help the team manage its {plural}.",
    "You are the assistant for our {plural}. Be brief.",
    "Use the tools to answer. Do not guess.",
)


def generate(split: str, size: int) -> list[Row]:
    """The split's first `size` tasks. Every 24 in training, and every 12 otherwise, cover all categories."""
    return list(islice(chain.from_iterable(_worlds(split)), size))


def single_call_world(number: int) -> list[Row]:
    """Eight training tasks on one catalogue, nearly all of which are about the arguments of one call."""
    choices, rng = domains("training"), Random(f"single_call/{number}")
    while not (rows := _world(rng, choices[number % len(choices)], list(_SINGLE_CALL), is_training=True)):
        pass
    return [{"id": f"single-{number}-{place}"} | row for place, row in enumerate(rows)]


def _worlds(split: str) -> Iterator[list[Row]]:
    choices, numbers = domains(split), count()
    for round_number in count():
        order = Random(f"{split}/{round_number}").sample(list(CATEGORIES), len(CATEGORIES))
        for start in range(0, len(order), _CATEGORIES_IN_A_WORLD):
            number = next(numbers)
            categories = order[start : start + _CATEGORIES_IN_A_WORLD]
            rng = Random(f"{split}/world/{number}")
            while not (rows := _world(rng, choices[number % len(choices)], categories, split == "training")):
                pass
            yield [{"id": f"{split}-{number}-{place}"} | row for place, row in enumerate(rows)]


def _world(rng: Random, domain: Domain, categories: list[str], is_training: bool) -> list[Row]:
    """Tasks that share one catalogue, or none if they would need too many tools.

    Each task's tools are the others' distractors, so the catalogue does not tell which task is coming.
    Training computes a shared catalogue once, so there each category is posed a second time.
    """
    scene = Scene(rng, domain, is_training, needs_ids=not {"look_up", "pick_id"}.isdisjoint(categories))
    rows = [_task(scene, category) for category in categories]
    if len(scene.tools.schemas) > _MOST_TOOLS:
        return []
    schemas, behaviours = dict(scene.tools.schemas), dict(scene.tools.behaviours)
    for category in categories if is_training else ():
        for _ in range(_MOST_TRIES):
            scene.tools.schemas = dict(schemas)
            row = _task(scene, _OPPOSITES.get(category, category))
            if scene.tools.schemas == schemas:
                rows.append(row)
                break
        else:
            return []
    shared: dict[str, Any] = {
        "domain": domain.name,
        "tools": rng.sample(list(schemas.values()), len(schemas)),
    }
    if rng.random() < 0.12:
        shared["system"] = rng.choice(_SYSTEMS).format(plural=domain.plural)
    world = {"version": VERSION, "behaviours": behaviours}
    # The round trip leaves the rows exactly as a file gives them back, with nothing shared between them.
    return json.loads(json.dumps([row | shared | {"world": world | row["world"]} for row in rows]))


def _task(scene: Scene, category: str) -> Row:
    scene.draw_state()
    query, goal = CATEGORIES[category](scene)
    return {"category": category, "query": query, "world": scene.state(), "goal": asdict(goal)}
