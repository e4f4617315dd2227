"""The base model's own answers to results, which the writer learns once a check has passed them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.choosing.answers import sound_part
from needle.agent.choosing.brevity import briefly, has_said_enough
from needle.agent.choosing.situation import Situation
from needle.agent.retrieval import Selector
from needle.training.environments.applications.goal import Goal

_MOST_TOKENS = 56
_REPORTED_CHANGES = 0.25
_DENIAL = re.compile(r"\b(?:no|not|unable|cannot)\b|n't\b", re.I)


def is_worth_asking(goal: Goal, row: Conversation, rng: Random) -> bool:
    """Whether to ask for the row's last answer. Few rows with a system prompt would share its catalogue."""
    if row.system or not row.messages[-1].decision_only:
        return False
    only_reports_a_change = goal.steps[-1][-1].writes and not goal.turns[-1].get("says")
    is_checkable = goal.category not in ("condition", "follow_up")  # a true report of those needs reasoning
    return not only_reports_a_change or (is_checkable and rng.random() < _REPORTED_CHANGES)


def with_base_answers(
    backend: LocalBackend, played: Sequence[tuple[Goal, Conversation]]
) -> list[Conversation]:
    """Each conversation, with its last answer replaced by the base's if that is true and complete."""
    tokenizer = backend.model.format.tokenizer
    options = TurnOptions(
        _MOST_TOKENS,
        tool_choice="none",
        adapt_request=lambda request: replace(
            request, should_stop=lambda output: has_said_enough(tokenizer.continuation_text(output))
        ),
    )
    rows = [conversation for _, conversation in played]
    # With the tools in one order, the catalogue is read once.
    prompts = [replace(row.before(-1), tools=rows[0].tools) for row in rows]
    for index, response in respond_all(backend, Selector(), prompts, options):
        asked = rows[index].before(-1)
        if passes(answer := briefly(response["text"], is_whole=response["success"]), played[index][0], asked):
            rows[index] = asked.extended(Message("assistant", answer))
    return rows


def passes(answer: str, goal: Goal, asked: Conversation) -> bool:
    situation, answered = Situation(asked, {}), asked.extended(Message("assistant", answer))
    if not answer.endswith((".", "!", "?")) or "\n" in answer or sound_part(answer, situation) != answer:
        return False
    # A denial belongs exactly where the written answer has one, such as after a search that found nothing.
    agrees = bool(_DENIAL.search(answer)) == bool(_DENIAL.search(goal.turns[-1]["reply"]))
    return (
        agrees
        and not goal.missing_value(answered)
        and ("?" in answer or goal.category != "ambiguous")
        and not goal.false_answer(answered)
    )
