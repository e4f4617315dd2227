"""How a verdict changes the response of a turn with calls."""

from collections.abc import Sequence
from typing import Any

from needle.agent.backends.protocol import TurnRequest
from needle.agent.choosing.declines import Decline, decline_text
from needle.agent.choosing.judge import Verdict
from needle.agent.decoding.response import Response
from needle.agent.decoding.stop_strings import before_stop

_FINDINGS = {
    "no_tool": "no tool fits the request",
    "negated": "the request is negated",
    "missing_value": "the request gives no value for {}",
    "out_of_range": "the schema does not allow the requested value for {}",
}


def judged(response: Response, verdict: Verdict, tools: Sequence[dict[str, Any]], words: str) -> Response:
    """`words` are those before the first call. They may have been streamed already, so they are kept."""
    if verdict.decline is None:
        first, *others = response["call_confidences"]
        return response | {
            "confidence": response["confidence"] * verdict.acceptance,
            "call_confidences": [first * verdict.acceptance, *others],
        }
    text = "\n".join(filter(None, [words, decline_text(verdict.decline, tools)]))
    kept = {key: value for key, value in response.items() if key != "call_confidences"}
    changed = {"type": "respond", "function_calls": [], "text": text}
    return kept | changed | withdrawal(response, verdict.decline, verdict.acceptance)


def declined(response: Response, verdict: Verdict, turn: TurnRequest, words: str) -> Response:
    """`judged` for a verdict that declines, under the options of the turn."""
    response = judged(response, verdict, turn.conversation.tools, words)
    if (kept := before_stop(response["text"], turn.options.stop)) is not None:
        response["text"] = kept
    return response | ({"refusal_reason": explanation(verdict)} if turn.options.return_details else {})


def withdrawal(response: Response, decline: Decline, acceptance: float) -> Response:
    return {
        "decline": decline._asdict(),
        "withdrawn_calls": response["function_calls"],
        "confidence": 1 - acceptance,
    }


def explanation(verdict: Verdict) -> str:
    """For a person who is inspecting a decline. Its one figure is the response's confidence."""
    reason, _, parameter = verdict.decline or Decline("")
    finding = _FINDINGS[reason].format(parameter)
    return f"The judge found that {finding}."
