"""Which candidates are right at any point of a conversation with an application. Running them decides."""

from collections.abc import Iterator
from typing import Any

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.candidates import Candidate
from needle.agent.choosing.results import read_result
from needle.agent.choosing.situation import Situation
from needle.training.environments.applications.goal import Goal, ReferenceStep, executed_calls, has_phrase
from needle.training.environments.applications.state import Replay

_LEAST_SHOWN = 0.8  # of the values in the reference's result, for another read to serve as well


class Labeller:
    def __init__(self, goal: Goal, conversation: Conversation):
        self._goal, self._situation = goal, Situation(conversation, {})
        self._turn = sum(message.role == "user" for message in conversation.messages) - 1
        self._made = [call for _, call in executed_calls(conversation)]
        self._steps = goal.steps[self._turn]
        self._is_reached = goal.is_reached(self._made, self._turn)
        seen = [(step.call, step.result.text) for step in self._situation.steps]
        reads = [step for step in self._steps if not step.writes]
        self._unread = [step for step in reads if not any(self._serves_as(step, *each) for each in seen)]
        if (
            self._is_reached
            and any(step.writes for step in self._steps)
            and not goal.turns[self._turn].get("says")
        ):
            self._unread = []

    @property
    def is_finished(self) -> bool:
        return self._is_reached and not self._unread

    def is_right(self, candidate: Candidate) -> bool:
        if candidate.decline:
            return self.is_finished and self._goal.category == candidate.decline.reason
        if not candidate.calls:
            return self.is_finished or (
                self._is_reached and self._goal.category in ("no_tool", "missing_value")
            )
        made, useful = list(self._made), []
        for call in candidate.calls:
            effect = self._goal.effect(made, call, self._turn)
            if effect == "right":
                is_blind = self._goal.category == "condition" and bool(self._unread)
                useful.append(not (is_blind or self._is_reached or self._situation.has_unknown_id(call)))
            else:
                result = Replay(self._goal.application, made).execute(call)
                useful.append(
                    effect == "none"
                    and self._only_reads(call.name)
                    and any(self._serves_as(step, call, result) for step in self._unread)
                )
            made.append(call)
        return all(useful)

    def reference_turn(self) -> Message:
        for step in self._steps:
            is_due = step.writes and not self._is_reached and step.call not in self._made
            if step in self._unread or (
                is_due and self._goal.effect(self._made, step.call, self._turn) == "right"
            ):
                return Message("assistant", "", (step.call,))
        return Message("assistant", self._goal.turns[self._turn]["reply"])

    def _only_reads(self, name: str) -> bool:
        """A write that happens to change nothing may still show the record, but it is no way to look."""
        return self._situation.only_reads(name) or any(
            s.call.name == name and not s.writes for s in self._steps
        )

    def _serves_as(self, step: ReferenceStep, call: Call, result: str) -> bool:
        """Whether a read shows what the reference's read does, as far as the task needs it."""
        shown, wanted = read_result(result), read_result(step.result)
        if call == step.call or (result == step.result and not wanted.is_empty):
            return True
        if wanted.is_empty or wanted.failed:
            is_listing = not call.arguments and any(len(table.records) > 1 for table in shown.tables)
            return is_listing or (call.name == step.call.name and (shown.is_empty or shown.failed))
        later = self._steps[self._steps.index(step) + 1 :]
        values = {value for each in later for value in _values(each.call.arguments)}
        needed = [
            v for v in values if has_phrase(step.result, v) and not has_phrase(self._situation.asked, v)
        ]
        says = self._goal.turns[self._turn].get("says", ())
        needed += [
            each[0] for each in says if has_phrase(step.result, each[0]) and each[0] not in ("yes", "no")
        ]
        if needed and self._goal.category != "condition":
            return all(has_phrase(result, value) for value in needed)
        cells = set(_values(wanted.value))
        return not shown.failed and sum(has_phrase(result, cell) for cell in cells) >= _LEAST_SHOWN * len(
            cells
        )


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif type(value) in (str, int, float) and value != "":
        yield from str(value).splitlines()
