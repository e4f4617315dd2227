"""The response dict of one model turn, and how a finished generation becomes one."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from needle.agent.call_syntax import OPEN, THINK_CLOSE, read_turn
from needle.agent.conversation import Call
from needle.agent.validation import argument_errors
from needle.model.tokenizer import Tokenizer

if TYPE_CHECKING:
    from needle.model.generation import Generation

Response = dict[str, Any]


def empty_response() -> Response:
    return {
        "type": "respond",
        "function_calls": [],
        "text": "",
        "reasoning": "",
        "confidence": 0.0,
        "success": True,
        "error": None,
        "error_code": None,
        "prefill_tps": 0.0,
        "decode_tps": 0.0,
    }


def failure(code: str, message: str, response: Response | None = None) -> Response:
    return (response or empty_response()) | {"success": False, "error": message, "error_code": code}


def read_response(
    generation: "Generation", tools: Sequence[dict[str, Any]], tokenizer: Tokenizer
) -> Response:
    turn = read_turn(tokenizer.continuation_text(generation.ids))
    response = empty_response() | {
        "text": turn.text,
        "reasoning": turn.reasoning,
        "confidence": _confidence(generation, tokenizer),
        "prefill_tps": generation.prefill_tps,
        "decode_tps": generation.decode_tps,
    }
    if not generation.stopped:
        limit = generation.request.max_new_tokens
        return failure("truncated", f"the turn did not end within max_new_tokens={limit}", response)
    if turn.malformed:
        return failure("malformed_call", "the model wrote a call that cannot be parsed", response)
    calls = [call.to_dict() for call in turn.calls]
    if problem := next(filter(None, (call_problem(call, tools) for call in turn.calls)), None):
        return failure("invalid_call", problem, response) | {"rejected_calls": calls}
    return response | {"type": "call" if calls else "respond", "function_calls": calls}


def call_problem(call: Call, tools: Sequence[dict[str, Any]]) -> str | None:
    schema = next((tool for tool in tools if tool["name"] == call.name), None)
    if schema is None:
        return f"unknown tool: {call.name}"
    errors = argument_errors(schema, call.arguments)
    return f"invalid arguments for {call.name}: {'; '.join(errors)}" if errors else None


def _confidence(generation: "Generation", tokenizer: Tokenizer) -> float:
    """For calls, the probability of all their tokens. For words, that of not opening a call in their place.

    The probabilities are from before the mask, so a value that the grammar forced on the model scores low.
    """
    output = generation.output
    pieces = [tokenizer.to_bytes([token.id]) for token in output]
    text = b"".join(pieces)

    def token_at(offset: int) -> int:
        ends = enumerate(accumulate(map(len, pieces)))
        return next((index for index, end in ends if end > offset), len(output) - 1)

    _, closed, answer = text.rpartition(THINK_CLOSE.encode())
    start = len(text) - len(answer.lstrip()) if closed else 0
    opening = text.find(OPEN.encode(), start)
    if opening >= 0:
        confidence = math.prod(token.probability for token in output[token_at(opening) :])
    else:
        confidence = 1 - output[token_at(start)].watched
    return min(1.0, max(0.0, confidence))
