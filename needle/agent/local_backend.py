"""The backend on our own engine. It renders a prompt, decodes under a grammar and reads the response."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from needle.agent.backend import FinishedTurn, TextPiece, TurnRequest
from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.evidence import Written, grounds
from needle.agent.choosing.judge import Judge, Verdict
from needle.agent.choosing.responses import explanation, judged, withdrawal
from needle.agent.choosing.support import support_of
from needle.agent.decoding.answer_format import answer_rules
from needle.agent.decoding.confidence import calibrated
from needle.agent.decoding.details import requested_details
from needle.agent.decoding.drafts import CallDrafter
from needle.agent.decoding.grammar import TurnConstraint
from needle.agent.decoding.repetition import RepetitionCheck
from needle.agent.decoding.response import Response, failure, read_response
from needle.agent.decoding.stop_strings import before_stop
from needle.agent.decoding.text_stream import TextStream
from needle.agent.decoding.thinking import CannotThink, ThinkingBudget, check_thinks
from needle.agent.fetch import LoadedModel, shared_model, weights_identity
from needle.agent.prompts import Prompts
from needle.errors import ContextError, ToolError, WeightsError
from needle.model.hub import Weights
from needle.model.request import Constraint, Request

if TYPE_CHECKING:
    from needle.model.engine import Batch
    from needle.model.generation import Generation

MAX_CONTEXT = 8192
_MOST_WAITING = 32  # turns that cannot join the batch yet, and that a later one may pass


class _UnknownToken(ValueError):
    pass


_ERROR_CODES: dict[type[Exception], str] = {
    ContextError: "context_overflow",
    ToolError: "bad_tools",
    CannotThink: "cannot_think",
    WeightsError: "bad_conversation",  # the chat template refuses it
    _UnknownToken: "bad_logit_bias",
}


@dataclass(eq=False)
class _Attempt:
    """One decoding of a turn. If its calls are withdrawn, a second attempt writes the turn in words."""

    turn: TurnRequest
    tools: Sequence[dict[str, Any]]  # those that it may call
    stream: TextStream
    request: Request
    withdrawal: Response = field(default_factory=dict)  # keys to add to the second attempt's response

    @property
    def is_cancelled(self) -> bool:
        return self.turn.cancelled is not None and self.turn.cancelled.is_set()


class LocalBackend:
    """The weights load on first use. To run weights that are already in memory, assign `model`."""

    def __init__(
        self,
        weights: Weights = None,
        *,
        constrained: bool = True,
        quantize: str | None = None,
        max_context: int = MAX_CONTEXT,
    ):
        self._weights = weights
        self._constrained = constrained
        self._quantize = quantize
        self._max_context = max_context

    @cached_property
    def model(self) -> LoadedModel:
        return shared_model(self._weights, self._quantize)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return weights_identity(self._weights) | {"quantize": self._quantize}

    @cached_property
    def _prompts(self) -> Prompts:
        return Prompts(self.model.format, min(self._max_context, self.model.engine.config.max_positions))

    def count_tokens(self, text: str) -> int:
        return len(self.model.format.tokenizer.encode(text.encode(errors="replace").decode()))

    def fits(self, conversation: Conversation, max_new_tokens: int) -> bool:
        try:
            self._prompts.ids(conversation, max_new_tokens)
        except ContextError:
            return False
        return True

    def generate(self, requests: Iterable[TurnRequest | None]) -> Iterator[TextPiece | FinishedTurn]:
        batch = self.model.engine.batch()
        unread = iter(requests)
        waiting: deque[_Attempt] = deque()
        running: dict[Generation, _Attempt] = {}
        while True:
            yield from _drop_cancelled(batch, waiting, running)
            if attempt := next((each for each in waiting if batch.has_room(each.request)), None):
                waiting.remove(attempt)
                running[batch.add(attempt.request)] = attempt
            elif len(waiting) < _MOST_WAITING and (turn := next(unread, None)):
                try:
                    waiting.append(self._first_attempt(turn))
                except tuple(_ERROR_CODES) as error:
                    code = next(code for kind, code in _ERROR_CODES.items() if isinstance(error, kind))
                    yield FinishedTurn(turn, failure(code, str(error)))
            elif running:
                for generation in batch.step():
                    yield from running[generation].stream.new_pieces(generation.ids)
                    if generation.finished:
                        yield from self._finish(running.pop(generation), generation, waiting)
            else:
                return

    def _first_attempt(self, turn: TurnRequest) -> _Attempt:
        options = turn.options
        vocab_size = self.model.engine.config.vocab_size
        for token, _ in options.penalties.bias if options.penalties else ():
            if not 0 <= token < vocab_size:
                raise _UnknownToken(f"there is no token {token}: the model has {vocab_size:,} tokens")
        if thinking := options.thinking_budget > 0:
            check_thinks(self.model.format)
        prompt = self._prompts.ids(
            turn.conversation, 1 if options.shorten_to_fit else options.most_tokens, thinking
        )
        tools = _callable_tools(turn)
        stream = TextStream(turn, self.model.format, can_call=bool(tools))
        return _Attempt(turn, tools, stream, self._request(turn, prompt, tools, stream))

    def _request(
        self,
        turn: TurnRequest,
        prompt: Sequence[int],
        tools: Sequence[dict[str, Any]],
        stream: TextStream,
        first_tokens: Sequence[int] = (),
    ) -> Request:
        chat_format, options = self.model.format, turn.options
        max_new_tokens = min(options.most_tokens, self._prompts.context - len(prompt))
        constraint: Constraint | None = self._constraint(turn, tools, first_tokens)
        if options.thinking_budget:
            # If the context cuts the turn short, the answer gets what it asked for, or else half.
            budget = min(
                options.thinking_budget, max(max_new_tokens - options.max_new_tokens, max_new_tokens // 2)
            )
            constraint = ThinkingBudget(constraint, chat_format, self.model.engine.config.vocab_size, budget)
        repeats = RepetitionCheck(chat_format.tokenizer, prompt, max_new_tokens)
        judge = self._judge(turn) if tools else None
        request = Request(
            prompt,
            max_new_tokens,
            seed=_turn_seed(options.seed, prompt),
            sampling=options.sampling,
            constraint=constraint,
            drafter=CallDrafter(chat_format, prompt, turn.conversation),
            watch=chat_format.opening,
            processor=options.penalties,
            should_stop=lambda output: repeats(output) or stream.has_stop_string(output),
            keep_masks=options.return_generation,
            alternatives=options.top_logprobs or 0,
            state_layers=judge.layers if judge else (),
            adapter=self.model.adapter,
        )
        return options.adapt_request(request) if options.adapt_request else request

    def _constraint(
        self, turn: TurnRequest, tools: Sequence[dict[str, Any]], first_tokens: Sequence[int]
    ) -> TurnConstraint | None:
        options = turn.options
        is_free = options.tool_choice == "auto" and len(tools) == len(turn.conversation.tools)
        if is_free and not (self._constrained or options.one_call or options.answer_schema):
            return None
        return self.model.grammars.start(
            tools,
            "none" if not tools else "auto" if options.tool_choice == "auto" else "required",
            first_tokens,
            one_call=options.one_call,
            thinking=options.thinking_budget > 0,
            shows_tools=bool(turn.conversation.tools),
            answer=answer_rules(options.answer_schema) if options.answer_schema else None,
        )

    def _finish(
        self, attempt: _Attempt, generation: "Generation", waiting: deque[_Attempt]
    ) -> Iterator[TextPiece | FinishedTurn]:
        turn, constraint, chat_format = attempt.turn, attempt.request.constraint, self.model.format
        options = turn.options
        if error := getattr(constraint, "error", None):
            response = failure("bad_tools", f"the grammar failed while decoding: {error}")
        else:
            response = read_response(
                generation, attempt.tools, chat_format, options.stop, options.answer_schema
            )
        withdrawn = self._unsupported(turn, response, generation)
        if not withdrawn and (verdict := self._verdict(turn, response, generation)):
            if verdict.decline and options.answer_schema:  # only the model can write an answer that fits
                withdrawn = withdrawal(response, verdict.decline, verdict.acceptance)
            else:
                response = self._judged(turn, response, verdict, generation)
        if withdrawn:
            # The words before the call may have been streamed already, so the second attempt keeps them.
            first_tokens = chat_format.tokens_before_call(generation.ids)
            request = self._request(turn, attempt.request.prompt, (), attempt.stream, first_tokens)
            waiting.append(replace(attempt, tools=(), request=request, withdrawal=withdrawn))
            return
        yield from attempt.stream.last_pieces(generation.ids, response)
        response = calibrated(response | attempt.withdrawal, self.model.calibration)
        yield FinishedTurn(turn, response | requested_details(generation, response, options, chat_format))

    def _judge(self, turn: TurnRequest) -> Judge | None:
        return self.model.judge if turn.options.tool_choice == "auto" else None

    def _verdict(self, turn: TurnRequest, response: Response, generation: "Generation") -> Verdict | None:
        if not ((judge := self._judge(turn)) and (calls := response["function_calls"])):
            return None
        written = Written(turn.conversation, calls, generation.output, np.array(generation.states))
        return judge.verdict(grounds(written, self.model.format))

    def _judged(
        self, turn: TurnRequest, response: Response, verdict: Verdict, generation: "Generation"
    ) -> Response:
        words = self.model.format.read(generation.ids).leading_words if verdict.decline else ""
        response = judged(response, verdict, turn.conversation.tools, words)
        if verdict.decline is None:
            return response
        if (kept := before_stop(response["text"], turn.options.stop)) is not None:
            response["text"] = kept
        return response | ({"refusal_reason": explanation(verdict)} if turn.options.return_details else {})

    def _unsupported(self, turn: TurnRequest, response: Response, generation: "Generation") -> Response:
        """If the calls are too unlikely, the keys to add to the answer in words that replaces them."""
        least, calls = self.model.least_support, response["function_calls"]
        if not (least and calls and turn.options.tool_choice == "auto"):
            return {}
        support = support_of(generation.output, calls, turn.conversation.tools, self.model.format)
        if support.reaches(least):
            return {}
        reason = {"refusal_reason": support.shortfall(least)} if turn.options.return_details else {}
        return {"withdrawn_calls": calls, "confidence": 1 - min(support), **reason}


def _callable_tools(turn: TurnRequest) -> list[dict[str, Any]]:
    choice, allowed = turn.options.tool_choice, turn.options.allowed_tools
    return [
        tool
        for tool in (() if choice == "none" else turn.conversation.tools)
        if choice in ("auto", "required", tool["name"]) and (allowed is None or tool["name"] in allowed)
    ]


def _drop_cancelled(
    batch: "Batch", waiting: deque[_Attempt], running: dict["Generation", _Attempt]
) -> Iterator[FinishedTurn]:
    dropped = []
    for generation in [generation for generation, attempt in running.items() if attempt.is_cancelled]:
        batch.remove(generation)
        dropped.append(running.pop(generation))
    for attempt in [attempt for attempt in waiting if attempt.is_cancelled]:
        waiting.remove(attempt)
        dropped.append(attempt)
    for attempt in dropped:
        yield FinishedTurn(attempt.turn, failure("cancelled", "the request was cancelled"))


def _turn_seed(seed: int, prompt: Sequence[int]) -> int:
    """Each turn gets its own random numbers, and they do not depend on what else is in the batch."""
    return int.from_bytes(hashlib.blake2b(repr((seed, prompt)).encode(), digest_size=4).digest())
