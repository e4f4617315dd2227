"""A run as a state machine. It asks for turns and for calls to be executed, and does neither itself.

`Needle` drives one run, and episode evaluation drives many against one backend.
"""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from needle.agent.choosing.confirmation import WrittenTurn
from needle.agent.choosing.results import read_result
from needle.agent.decoding.response import Response, calls_of
from needle.agent.execution import Outcome
from needle.agent.planning import Plan
from needle.agent.results import jsonable, shortened

_MOST_FAILURES = 2  # of one call: a single retry is allowed, since a failure may be temporary


@dataclass(frozen=True)
class TurnNeeded:
    text: str  # the query, or the latest results as a JSON list


@dataclass(frozen=True)
class CallsNeeded:
    calls: list[dict[str, Any]]


class Run:
    """Meet each `need` through `receive_turn` or `receive_outcome`. When it is None, read `response`."""

    def __init__(
        self, query: str, max_steps: int, min_confidence: float = 0.0, confirm_below: float | None = 0
    ):
        """With a `confirm_below` of None, the weights' own setting decides which calls are asked about."""
        self.need: TurnNeeded | CallsNeeded | None = TurnNeeded(query)
        self.response: Response = {}  # the latest turn; at the end it also has the run's own keys
        self.plan = Plan()
        self.written: WrittenTurn | None = None  # set by whoever had the model write the latest turn
        self.rounds = 0  # of calls that have been executed
        self.outcomes: list[Outcome] = []
        self.steps: list[dict[str, Any]] = []
        self._max_steps, self._min_confidence = max_steps, min_confidence
        self._confirm_below = confirm_below
        self._unconfirmed: Response | None = None
        self._failed: list[dict[str, Any]] = []  # the calls of the latest round that have failed so far
        self._round: list[Any] = []  # the results so far of the latest calls, as the model will read them
        self._failures: Counter[str] = Counter()  # by call, since the run last made progress
        self._succeeded: set[str] = set()

    def receive_turn(self, response: Response) -> None:
        self.response = response
        if stop_reason := self._stop_reason(response):
            self._stop(stop_reason)
        elif question := self._question(response):
            self._unconfirmed, self.response = response, response | {"text": question}
            self._stop("needs_confirmation")
        else:
            self.need = CallsNeeded(calls_of(response))

    @property
    def needs_confirmation(self) -> bool:
        return self._unconfirmed is not None

    def confirm(self) -> None:
        """Go on with the calls that the run stopped to ask about."""
        self.response, self._unconfirmed = self._unconfirmed or {}, None
        self.need = CallsNeeded(calls_of(self.response))

    def rejection(self, call: dict[str, Any]) -> str | None:
        """Why the next call must not run, if it must not."""
        if self.response.get("rejected_calls"):
            return self.response["error"]
        causes = (
            failed["name"] for failed in self._failed if self.written and self.written.depends(call, failed)
        )
        return next((f"it depends on {name}, which failed" for name in causes), None)

    def receive_outcome(self, outcome: Outcome) -> dict[str, Any]:
        """Take the outcome of the next call, and return the step that records it."""
        calls = calls_of(self.response)
        call = calls[len(self._round)]
        step = {
            "name": call.get("name"),
            "arguments": call.get("arguments") or {},
            "outcome": outcome.status,
            "confidence": self.response.get("confidence"),
            "seconds": outcome.seconds,
        }
        shown, is_shortened = shortened(outcome.result, outcome.max_chars)
        if is_shortened:
            step["shortened"] = True
        self.steps.append(step)
        self.outcomes.append(outcome)
        self._round.append(shown)
        # Many tools report a failure in what they return, and do not raise.
        if outcome.status != "ok" or read_result(outcome.text).failed:
            self._failed.append(call)
        if len(self._round) == len(calls):
            self._end_round(calls)
        return step

    def _end_round(self, calls: list[dict[str, Any]]) -> None:
        outcomes, shown, self._round = self.outcomes[-len(calls) :], self._round, []
        statuses = {_key(call): outcome.status for call, outcome in zip(calls, outcomes, strict=True)}
        succeeded = {key for key, status in statuses.items() if status == "ok"}
        if succeeded - self._succeeded:  # a new result may have removed the cause of an earlier failure
            self._failures.clear()
        for key in succeeded:
            del self._failures[key]
        self._succeeded |= succeeded
        self._failures.update(statuses.keys() - succeeded)
        if self._failed:
            self.plan.held.clear()  # the held calls counted on a result that did not come
        self.rounds, self.written, self._failed = self.rounds + 1, None, []
        self.need = TurnNeeded(json.dumps(shown, ensure_ascii=False))

    def _stop(self, reason: str) -> None:
        """A run is no surer than its least sure turn."""
        confidences = [each.get("confidence") for each in (self.response, *self.steps)]
        known = [each for each in confidences if each is not None]
        self.need = None
        self.response = self.response | ({"confidence": min(known)} if known else {})
        self.response |= {
            "results": [outcome.result for outcome in self.outcomes],
            "steps": list(self.steps),
            "stop_reason": reason,
        }

    def _question(self, response: Response) -> str | None:
        if not (self.written and (calls := response.get("function_calls"))):
            return None
        return self.written.question(calls, response.get("confidence"), self._confirm_below)

    def _stop_reason(self, response: Response) -> str | None:
        calling = response.get("type") == "call" and response.get("function_calls")
        if not (calling or response.get("rejected_calls")):
            if response.get("success", True):
                return "answered"
            return "repetition" if response.get("error_code") == "repetition" else "error"
        if self.rounds >= self._max_steps:
            return "max_steps"
        confidence = response.get("confidence")
        if calling and self._min_confidence and confidence is not None and confidence < self._min_confidence:
            return "low_confidence"
        keys = set(map(_key, calls_of(response)))
        has_new_call = bool(keys - self._succeeded - self._failures.keys())
        if not has_new_call and any(self._failures[key] >= _MOST_FAILURES for key in keys):
            return "repeated_call"
        return None


def _key(call: dict[str, Any]) -> str:
    return json.dumps([call.get("name"), jsonable(call.get("arguments") or {})], sort_keys=True)
