"""The training applications' conversations as rows. Running their calls gives the results."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from needle.agent.chat.conversation import Conversation, Message
from needle.training.environments import applications
from needle.training.environments.applications.goal import Goal

# The writer sees none of these, or the judge and the scorer would trust it too much.
JUDGED = ("bookmarks", "insurance_claims", "laundry_orders", "market_stall", "shift_rota")
SCORED = (
    "bug_tracker",
    "expense_claims",
    "gym_classes",
    "meeting_calendar",
    "pharmacy_stock",
    "shop_orders",
    "smart_home",
)
# To stop after a change is soon learned, so the other rows end before the change's result.
_STOPS_AFTER_A_CHANGE = 0.4


def writer_applications() -> list[str]:
    return [name for name in applications.names(applications.TRAINING) if name not in (*JUDGED, *SCORED)]


def goal_groups(name: str, most: int) -> Iterator[tuple[Conversation, list[Goal]]]:
    """Groups of at most `most` conversations, each with its opening, which has its own tool order."""
    rng, by_system = Random(name), defaultdict(list)
    for task in applications.tasks(applications.TRAINING, name):
        by_system[task.get("system")].append(Goal(task))
    for goals in by_system.values():
        rng.shuffle(goals)
        opening, count = goals[0].opening(), -(-len(goals) // most)
        for first in range(count):
            tools = rng.sample(opening.tools, len(opening.tools)) if first else opening.tools
            yield replace(opening, tools=tuple(tools)), goals[first::count]


def demonstration(opening: Conversation, goal: Goal, rng: Random) -> Conversation:
    """Written answers would be learned as templates, so of those only the decision to stop is learned.

    The words that are learned say why no call is made, or what a result shows about a condition.
    """
    messages: list[Message] = []
    for number, (turn, steps) in enumerate(zip(goal.turns, goal.steps, strict=True)):
        is_unmet = goal.category == "condition" and not any(step.writes for step in steps)
        answer = Message("assistant", turn["reply"], decision_only=bool(steps) and not is_unmet)
        is_last = number == len(goal.turns) - 1
        is_plain = is_last and steps and steps[-1].writes and goal.category in ("direct", "described", "date")
        if is_plain and rng.random() > _STOPS_AFTER_A_CHANGE:
            answer = Message("assistant", turn["reply"], context_only=True)
        messages += [*goal.reference_messages(number), answer]
    return opening.extended(*messages)
