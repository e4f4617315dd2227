"""Decides whether one turn is correct, from its expected calls and the response, and what harm it does."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from scipy.optimize import linear_sum_assignment

from needle.agent.choosing.effects import is_read_only
from needle.training.evaluation import bfcl_rules
from needle.training.evaluation.cases import Expected
from needle.training.evaluation.matching import Matcher

FAILURES = (
    "tool_not_shown",
    "wrong_tool",
    "missing_argument",
    "extra_argument",
    "wrong_argument",
    "wrong_call_count",
    "should_have_declined",
    "should_have_called",
    "truncated",
    "format_failure",
    "not_run",
)
WRONG_WRITE, WRONG_READ = "wrong_write", "wrong_read"
_AS_WRITTEN = Matcher()
_UNREADABLE = {"truncated": "truncated", "repetition": "truncated", "malformed_call": "format_failure"}


@dataclass(frozen=True)
class _ArgumentCounts:
    """How many of a call's arguments are right, wrong, extra and missing, against an expected call."""

    right: int
    wrong: int
    extra: int
    missing: int

    @property
    def exact(self) -> bool:
        return not (self.wrong or self.extra or self.missing)


def predicted_calls(response: dict[str, Any]) -> list[dict[str, Any]]:
    """What the model wrote, including calls that the agent refused for breaking their schema."""
    return response["function_calls"] or response.get("rejected_calls") or []


def call_names(calls: Expected) -> list[str]:
    return sorted(call["name"] for call in calls or [])


def score_turn(
    expected: Expected, response: dict[str, Any], matcher: Matcher = _AS_WRITTEN
) -> dict[str, Any]:
    """Gives `correct`, the `failure` class, `arguments` and `wrong_calls`.

    `arguments` has three counts for each tool: its right, predicted and expected arguments.
    `wrong_calls` names the calls that the agent would execute, and that match no expected call.
    """
    predicted = predicted_calls(response)
    fits = {} if expected is None else _fits_by_tool(expected, predicted, matcher)
    if response["success"] or predicted:
        failure = _failure(expected, predicted, [fit for group in fits.values() for fit in group], matcher)
        if failure and "shown_tools" in response and set(call_names(expected)) - set(response["shown_tools"]):
            failure = "tool_not_shown"
    else:
        failure = _UNREADABLE.get(response["error_code"], "not_run")
    arguments = {
        name: [
            sum(fit.right for fit in group),
            sum(fit.right + fit.wrong + fit.extra for fit in group),
            sum(fit.right + fit.wrong + fit.missing for fit in group),
        ]
        for name, group in fits.items()
    }
    wrong = (
        _unmatched(expected, response["function_calls"], matcher) if failure and expected is not None else []
    )
    return {
        "correct": failure is None,
        "failure": failure,
        "arguments": arguments,
        "wrong_calls": call_names(wrong),
    }


def read_only_names(
    offered: Iterable[str], schemas: Iterable[dict[str, Any]], declared: Mapping[str, bool]
) -> list[str]:
    names = set(offered)
    return [tool["name"] for tool in schemas if tool["name"] in names and is_read_only(tool, declared)]


def harm(called: list[str], effects: Mapping[str, bool]) -> str | None:
    """The worst of a turn's wrong calls. A tool that is not in `effects` is judged by its name."""
    if not called:
        return None
    tools: Iterable[dict[str, Any]] = ({"name": name, "description": "", "parameters": {}} for name in called)
    return WRONG_READ if all(is_read_only(tool, effects) for tool in tools) else WRONG_WRITE


def _failure(
    expected: Expected, predicted: list[dict[str, Any]], fits: list[_ArgumentCounts], matcher: Matcher
) -> str | None:
    if expected == []:
        return "should_have_declined" if predicted else None
    if not predicted:
        return "should_have_called"
    if expected is None:
        return None
    wanted, called = call_names(expected), call_names(predicted)
    if wanted != called:
        miscounted = len(wanted) != len(called) and not set(wanted).isdisjoint(called)
        return "wrong_call_count" if miscounted else "wrong_tool"
    if not _unmatched(expected, predicted, matcher):
        return None
    if any(fit.missing for fit in fits):
        return "missing_argument"
    return "extra_argument" if any(fit.extra for fit in fits) else "wrong_argument"


def _unmatched(
    expected: list[dict[str, Any]], predicted: list[dict[str, Any]], matcher: Matcher
) -> list[dict[str, Any]]:
    """The predicted calls that are left once each expected call has taken the first that fits, as in BFCL.

    When calls are compared by equality, this greedy matching finds a full match whenever there is one.
    """
    free = list(predicted)
    for wanted in expected:
        for place, call in enumerate(free):
            if call["name"] == wanted["name"] and _fit(wanted, call["arguments"], matcher).exact:
                del free[place]
                break
    return free


def _fits_by_tool(
    expected: list[dict[str, Any]], predicted: list[dict[str, Any]], matcher: Matcher
) -> dict[str, list[_ArgumentCounts]]:
    return {
        name: _best_pairing(
            [call for call in expected if call["name"] == name],
            [call["arguments"] for call in predicted if call["name"] == name],
            matcher,
        )
        for name in dict.fromkeys(call_names([*expected, *predicted]))
    }


def _best_pairing(
    expected: list[dict[str, Any]], given: list[dict[str, Any]], matcher: Matcher
) -> list[_ArgumentCounts]:
    """Pairs one tool's calls to maximise exact calls, then right arguments, then shared argument names."""
    pairs: dict[int, int] = {}
    table = [[_fit(wanted, arguments, matcher) for arguments in given] for wanted in expected]
    if expected and given:
        scale = 1 + sum(map(len, given))
        gains = [[(fit.exact * scale + fit.right) * scale + fit.wrong for fit in row] for row in table]
        pairs = dict(zip(*linear_sum_assignment(gains, maximize=True), strict=True))
    fits = [
        table[i][pairs[i]] if i in pairs else _fit(wanted, {}, _AS_WRITTEN)
        for i, wanted in enumerate(expected)
    ]
    return fits + [
        _ArgumentCounts(0, 0, len(extra), 0) for j, extra in enumerate(given) if j not in pairs.values()
    ]


def _fit(expected: dict[str, Any], given: dict[str, Any], matcher: Matcher) -> _ArgumentCounts:
    if "bfcl" in expected:
        needed = bfcl_rules.needed_arguments(expected)
        shared = given.keys() & bfcl_rules.allowed_arguments(expected)
        right = sum(bfcl_rules.accepts(expected, name, given[name]) for name in shared)
    else:
        agreed = matcher.agreeing(expected["name"], expected["arguments"], given)
        shared = given.keys() & expected["arguments"]
        right = len(agreed & shared)
        # An argument that only one of the calls gives, with its default value, is not counted.
        needed = expected["arguments"].keys() - (agreed - shared)
        given = {name: value for name, value in given.items() if name not in agreed - shared}
    return _ArgumentCounts(right, len(shared) - right, len(given) - len(shared), len(needed - given.keys()))
