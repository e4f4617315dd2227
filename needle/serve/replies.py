"""Writes a backend's events as a chat completion, whole or as a stream of chunks."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from needle.agent.backends.protocol import FinishedTurn, TextPiece
from needle.agent.choosing.confirmation import WrittenTurn
from needle.agent.choosing.situation import Situation
from needle.agent.decoding.response import Response
from needle.serve.errors import ApiError
from needle.serve.scheduler import Update

Json = dict[str, Any]

# Failures that the request caused, with the field to blame. Any other is a turn that the model got wrong.
_BAD_REQUESTS = {
    "context_overflow": ("messages", "context_length_exceeded"),
    "bad_conversation": ("messages", "bad_conversation"),
    "bad_tools": ("tools", "bad_tools"),
    "bad_logit_bias": ("logit_bias", "bad_logit_bias"),
    "cannot_think": ("chat_template_kwargs.enable_thinking", "cannot_think"),
}


class Reply:
    """The reply to one request. Use one of `whole` and `chunks`; both raise ApiError."""

    def __init__(self, model: str, choices: int):
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}
        self._started = time.perf_counter()
        self._content = [""] * choices
        self._reasoning = [""] * choices
        self._usages: list[dict[str, int]] = []

    async def whole(self, updates: AsyncIterator[Update]) -> Json:
        choices = {}
        async for index, event in updates:
            self._record(index, event)
            if isinstance(event, FinishedTurn):
                choices[index] = {"message": self._message(index, event.response)} | self._end(index, event)
        in_order = [choices[index] for index in sorted(choices)]
        return self._head | {"object": "chat.completion", "choices": in_order, "usage": self._usage()}

    async def chunks(self, updates: AsyncIterator[Update], include_usage: bool) -> AsyncIterator[Json]:
        head = self._head | {"object": "chat.completion.chunk"} | ({"usage": None} if include_usage else {})
        # Clients expect the choices to open in order, and the status waits for the first event.
        deltas: list[tuple[int, Json]] = [
            (index, {"role": "assistant"}) for index in range(len(self._content))
        ]
        async for index, event in updates:
            self._record(index, event)
            deltas += [(index, delta) for delta in self._deltas(index, event)]
            for at, delta in deltas:
                yield head | {
                    "choices": [{"index": at, "delta": delta, "logprobs": None, "finish_reason": None}]
                }
            deltas = []
            if isinstance(event, FinishedTurn):
                yield head | {"choices": [{"delta": {}} | self._end(index, event)]}
        if include_usage:
            yield head | {"choices": [], "usage": self._usage()}

    def _record(self, index: int, event: TextPiece | FinishedTurn) -> None:
        if isinstance(event, TextPiece):
            (self._reasoning if event.is_reasoning else self._content)[index] += event.text
            return
        response = event.response
        if response["error_code"] in _BAD_REQUESTS:
            param, code = _BAD_REQUESTS[response["error_code"]]
            if param == "tools" and not event.request.conversation.tools:
                param = "response_format"
            raise ApiError(400, response["error"], param, code)
        if response["error_code"] == "cancelled":  # a client that is still here has been cut off
            raise ApiError(503, response["error"])
        self._usages.append(response.get("usage", {}))

    def _message(self, index: int, response: Response) -> Json:
        calls = _tool_calls(response)
        content = self._content[index] or (None if calls else "")
        return (
            {"role": "assistant", "content": content, "refusal": None}
            | ({"reasoning_content": response["reasoning"]} if response["reasoning"] else {})
            | ({"tool_calls": calls} if calls else {})
        )

    def _deltas(self, index: int, event: TextPiece | FinishedTurn) -> Iterator[Json]:
        """Calls are sent when their turn has ended, because until then they may be withdrawn or invalid."""
        if isinstance(event, TextPiece):
            yield {"reasoning_content" if event.is_reasoning else "content": event.text}
            return
        if reasoning := event.response["reasoning"][len(self._reasoning[index]) :]:
            yield {"reasoning_content": reasoning}
        calls = _tool_calls(event.response)
        if not (calls or self._content[index]):
            yield {"content": ""}
        for position, call in enumerate(calls):
            function = call["function"]
            yield {"tool_calls": [call | {"index": position, "function": function | {"arguments": ""}}]}
            yield {"tool_calls": [{"index": position, "function": {"arguments": function["arguments"]}}]}

    def _end(self, index: int, turn: FinishedTurn) -> Json:
        response = turn.response
        is_cut = response["error_code"] in ("truncated", "repetition")
        logprobs = {"content": response["logprobs"], "refusal": None} if "logprobs" in response else None
        return {
            "index": index,
            "finish_reason": "tool_calls" if response["function_calls"] else "length" if is_cut else "stop",
            "logprobs": logprobs,
            "needle": self._extra_fields(index, turn),
        }

    def _extra_fields(self, index: int, turn: FinishedTurn) -> Json:
        response = turn.response
        return {
            "confidence": response["confidence"],
            "call_confidences": response.get("call_confidences", []),
            "question": _question(turn),
            "confirm_below": response.get("confirm_below", 0),
            "candidates": response.get("candidates", []),
            "decline": response.get("decline"),
            "refusal_reason": response.get("refusal_reason"),
            "withdrawn_calls": response.get("withdrawn_calls", []),
            "withdrawn_text": response.get("withdrawn_text"),
            "rejected_calls": response.get("rejected_calls", []),
            "error_code": response["error_code"],
            "error": response["error"],
            "raw_text": None if response["text"] == self._content[index] else response["text"],
            "shown_tools": [tool["name"] for tool in turn.request.conversation.tools],
            "timing": {
                "seconds": time.perf_counter() - self._started,
                "prefill_tps": response["prefill_tps"],
                "decode_tps": response["decode_tps"],
            },
        } | ({"prompt": response["prompt"]} if "prompt" in response else {})

    def _usage(self) -> Json:
        """The choices share one prompt, which is counted once."""
        prompt, cached = (
            min(u.get(key, 0) for u in self._usages) for key in ("prompt_tokens", "cached_tokens")
        )
        completion = sum(usage.get("completion_tokens", 0) for usage in self._usages)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def _question(turn: FinishedTurn) -> str | None:
    """What a run would ask before these calls. The server executes nothing, so its client must decide."""
    request, response = turn.request, turn.response
    if not (calls := response["function_calls"]):
        return None
    situation = Situation(request.conversation, request.options.read_only)
    return WrittenTurn(situation, response.get("confirm_below", 0)).question(
        calls, response["confidence"], None
    )


def _tool_calls(response: Response) -> list[Json]:
    return [
        {
            "id": f"call_{secrets.token_hex(12)}",
            "type": "function",
            "function": {
                "name": call["name"],
                "arguments": json.dumps(call["arguments"], ensure_ascii=False),
            },
        }
        for call in response["function_calls"]
    ]
