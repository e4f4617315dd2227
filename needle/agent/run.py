"""A run as a state machine. It asks for turns and for calls to be executed, and does neither itself.

`Needle` drives one run, and episode evaluation drives many against one backend.
"""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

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
    rejection: str | None  # if set, the calls broke their schemas, and this is why they must not run


class Run:
    """Meet each `need` through `receive_turn` or `receive_outcome`. When it is None, read `response`."""

    def __init__(self, query: str, max_steps: int, min_confidence: float = 0.0):
        self.need: TurnNeeded | CallsNeeded | None = TurnNeeded(query)
        self.response: Response = {}  # the latest turn; at the end it also has the run's own keys
        self.plan = Plan()
        self.rounds = 0  # of calls that have been executed
        self.outcomes: list[Outcome] = []
        self.steps: list[dict[str, Any]] = []
        self._max_steps, self._min_confidence = max_steps, min_confidence
        self._round: list[Any] = []  # the results so far of the latest calls, as the model will read them
        self._failures: Counter[str] = Counter()  # by call, since the run last made progress
        self._succeeded: set[str] = set()

    def receive_turn(self, response: Response) -> None:
        self.response = response
        if stop_reason := self._stop_reason(response):
            self.need = None
            results = [outcome.result for outcome in self.outcomes]
            self.response = {**response, "results": results, "steps": self.steps, "stop_reason": stop_reason}
        else:
            rejection = response["error"] if response.get("rejected_calls") else None
            self.need = CallsNeeded(calls_of(response), rejection)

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
        if any(outcome.status != "ok" for outcome in outcomes):
            self.plan.held.clear()  # the held calls counted on a result that did not come
        self.rounds += 1
        self.need = TurnNeeded(json.dumps(shown, ensure_ascii=False))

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
