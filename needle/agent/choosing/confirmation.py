"""What a run checks before it executes the calls of a turn: whether to ask, and what waits for what."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from needle.agent.chat.conversation import Call
from needle.agent.choosing.candidates import is_stated
from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.scorer import MOST_CANDIDATES
from needle.agent.choosing.sentences import question
from needle.agent.choosing.situation import Situation

CallDict = dict[str, Any]


class WrittenTurn(NamedTuple):
    """What is known of a turn that the model wrote. A scripted turn has none, and so is never checked."""

    situation: Situation
    confirm_below: float  # the weights' own setting

    def question(
        self, calls: Sequence[CallDict], confidence: float | None, least: float | None
    ) -> str | None:
        """What to ask the user first, if the calls may change something and are in doubt."""
        least = self.confirm_below if least is None else least
        is_sure = confidence is None or (confidence >= least and least < 1)  # 1 asks before every change
        if is_sure or all(self._only_reads(call) for call in calls):
            return None
        return question([Call(call["name"], call.get("arguments") or {}) for call in calls], self.situation)

    def depends(self, call: CallDict, failed: CallDict) -> bool:
        """Whether an action counted on an earlier call of its turn. The items of one list do not."""
        if self._only_reads(call) or call["name"] == failed["name"]:
            return False
        arguments, earlier = call.get("arguments") or {}, list((failed.get("arguments") or {}).values())
        return self._only_reads(failed) or any(
            (value in earlier and not isinstance(value, bool)) or not is_stated(value, key, self.situation)
            for key, value in arguments.items()
        )

    def _only_reads(self, call: CallDict) -> bool:
        return self.situation.only_reads(call["name"])


def before_its_condition(calls: Sequence[Call], situation: Situation) -> int:
    """How many calls can be made before the result is known that a conditional action waits for."""
    reads = next((at for at, call in enumerate(calls) if not situation.only_reads(call.name)), len(calls))
    return reads if reads and cues_of(situation.request).condition else len(calls)


def check_choice_settings(confirm_below: float | None, candidates: int | None) -> None:
    if confirm_below is not None and not (isinstance(confirm_below, Real) and 0 <= confirm_below <= 1):
        raise ValueError(f"confirm_below must be from 0 to 1, or None, got {confirm_below!r}")
    if candidates is not None and not (
        isinstance(candidates, Integral) and 1 <= candidates <= MOST_CANDIDATES
    ):
        raise ValueError(
            f"candidates must be a whole number from 1 to {MOST_CANDIDATES}, or None, got {candidates!r}"
        )
