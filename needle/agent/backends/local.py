"""The backend on our own engine. It renders a prompt, decodes under a grammar and reads the response."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from needle.agent.backends.continuation import BadPrompt, Continuation
from needle.agent.backends.prompts import Prompts
from needle.agent.backends.protocol import FinishedTurn, TextPiece, TurnRequest
from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.choice import Choice
from needle.agent.choosing.gathering import Decoding, Writer
from needle.agent.choosing.withdrawing import checked_turn
from needle.agent.decoding.answer_format import answer_rules
from needle.agent.decoding.details import requested_details
from needle.agent.decoding.drafts import CallDrafter
from needle.agent.decoding.grammar import TurnConstraint
from needle.agent.decoding.repetition import RepetitionCheck
from needle.agent.decoding.response import Response, failure, read_response
from needle.agent.decoding.text_stream import TextStream
from needle.agent.decoding.thinking import CannotThink, ThinkingBudget, check_thinks
from needle.agent.fetch import weights_identity
from needle.agent.loaded_model import LoadedModel, settled_quantization, shared_model
from needle.agent.retrieval import Narrowed
from needle.errors import ContextError, ToolError, WeightsError
from needle.model.engine.request import Constraint, Request
from needle.model.files.hub import Weights, locate

if TYPE_CHECKING:
    from needle.model.engine.batching import Batch
    from needle.model.engine.generation import Generation

MAX_CONTEXT = 8192
_MOST_TURNS = 64  # that run, or that cannot join the batch yet and which a later turn may pass
_MOST_WEIGHING = 4  # turns past their first round at once: each has many requests, and holds two caches


class _UnknownToken(ValueError):
    pass


_ERROR_CODES: dict[type[Exception], str] = {
    ContextError: "context_overflow",
    ToolError: "bad_tools",
    CannotThink: "cannot_think",
    WeightsError: "bad_conversation",  # the chat template refuses it
    _UnknownToken: "bad_logit_bias",
    BadPrompt: "bad_prompt",
}


@dataclass(eq=False)
class _Turn:
    """A turn while it is decoded. Its `steps` ask for one round of requests at a time."""

    request: TurnRequest
    stream: TextStream
    steps: Decoding[tuple[Response, "Generation"]]
    choice: Choice | None
    round: list["Generation | None"] = field(default_factory=list)  # None for each that has not finished
    waiting: list["_Job"] = field(default_factory=list)  # those of the round that have not joined the batch
    is_weighing: bool = False  # whether its first round has finished

    @property
    def is_cancelled(self) -> bool:
        return self.request.cancelled is not None and self.request.cancelled.is_set()

    def pieces(self, generation: "Generation") -> Iterator[TextPiece]:
        """With a choice, only the words that the model wrote first can be streamed before it is made."""
        if self.choice is None:
            yield from self.stream.new_pieces(generation.ids, lambda words: words)
        elif not self.is_weighing:
            yield from self.stream.new_pieces(generation.ids, partial(self.choice.settled_words, generation))

    def advance(self, finished: Any) -> Iterator[TextPiece | FinishedTurn]:
        """Take the finished round, and set out the next one if there is one."""
        try:
            while not (requests := self.steps.send(finished)):
                finished = []
        except StopIteration as end:
            response, generation = end.value
            yield from self.stream.last_pieces(generation.ids, response)
            yield FinishedTurn(self.request, response)
            return
        self.round = [None] * len(requests)
        self.waiting = [_Job(self, place, request) for place, request in enumerate(requests)]


@dataclass(eq=False)
class _Job:
    turn: _Turn
    place: int  # in its round
    request: Request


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
        quantize = settled_quantization(locate(self._weights), self._quantize)
        return weights_identity(self._weights) | {"quantize": None if quantize == "none" else quantize}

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

    def prompt_ids(self, request: TurnRequest) -> list[int]:
        if request.raw_prompt:
            return self._prompts.raw_ids(request.raw_prompt.content)
        options = request.options
        if thinking := options.thinking_budget > 0:
            check_thinks(self.model.format)
        room = 1 if options.shorten_to_fit else options.most_tokens
        return self._prompts.ids(request.conversation, room, thinking)

    def generate(self, requests: Iterable[TurnRequest | None]) -> Iterator[TextPiece | FinishedTurn]:
        batch = self.model.engine.batch()
        unread = iter(requests)
        turns: list[_Turn] = []  # the unfinished ones
        running: dict[Generation, _Job] = {}
        while True:
            yield from _drop_cancelled(batch, turns, running)
            if len(turns) < _MOST_TURNS and (request := next(unread, None)):
                yield from self._begin(request, turns)
            elif job := next((job for job in _next_jobs(turns) if batch.has_room(job.request)), None):
                job.turn.waiting.remove(job)
                running[batch.add(job.request)] = job
            elif running:
                for generation in batch.step():
                    job = running[generation]
                    yield from job.turn.pieces(generation)
                    if generation.finished:
                        del running[generation]
                        yield from _finish(job, generation, turns)
            else:
                return

    def _begin(self, request: TurnRequest, turns: list[_Turn]) -> Iterator[TextPiece | FinishedTurn]:
        try:
            turn = self._new_turn(request)
            yield from turn.advance(None)
            turns.append(turn)
        except tuple(_ERROR_CODES) as error:
            code = next(code for kind, code in _ERROR_CODES.items() if isinstance(error, kind))
            yield FinishedTurn(request, failure(code, str(error)))

    def _new_turn(self, turn: TurnRequest) -> _Turn:
        options = turn.options
        vocab_size = self.model.engine.config.vocab_size
        for token, _ in options.penalties.bias if options.penalties else ():
            if not 0 <= token < vocab_size:
                raise _UnknownToken(f"there is no token {token}: the model has {vocab_size:,} tokens")
        prompt = self.prompt_ids(turn)
        if turn.raw_prompt:
            continuation = Continuation(turn, turn.raw_prompt, prompt, self.model)
            steps = continuation.steps(self._prompts.context, _turn_seed(options.seed, prompt))
            return _Turn(turn, continuation, steps, None)
        tools = _callable_tools(turn)
        stream = TextStream(turn, self.model.format, can_call=bool(tools))
        writer = Writer(
            self.model,
            tools,
            lambda tools, first_tokens: self._request(turn, prompt, tools, stream, first_tokens),
            partial(self._read, turn),
            may_answer=options.tool_choice == "auto",
            is_constrained=self._constrained,
        )
        # Only the model can write an answer of a given form, and training needs what it wrote.
        is_weighed = tools and not (options.as_written or options.answer_schema or options.return_generation)
        scorer = self.model.scorer if is_weighed else None
        choice = Choice(scorer, writer, turn) if scorer else None
        return _Turn(turn, stream, self._steps(turn, writer, stream, choice), choice)

    def _steps(
        self, turn: TurnRequest, writer: Writer, stream: TextStream, choice: Choice | None
    ) -> Decoding[tuple[Response, "Generation"]]:
        request = replace(writer.request(writer.tools, ()), hold_cache=choice is not None)
        with self._saving_tools(turn, request.prompt):
            [generation] = yield [request]
        response = writer.read(generation, writer.tools)
        if choice and response["success"]:
            response, generation = yield from choice.respond(generation, response, stream.has_sent_words)
        else:
            response, generation = yield from checked_turn(writer, turn, generation, response)
        return response | requested_details(generation, response, turn.options, self.model.format), generation

    @contextmanager
    def _saving_tools(self, turn: TurnRequest, prompt: Sequence[int]) -> Iterator[None]:
        """Tools that were retrieved for one request are seldom shown again."""
        saved, shown = self.model.saved_prefixes, turn.conversation
        if not (saved and turn.options.saves_tools and shown.tools) or isinstance(shown, Narrowed):
            yield
            return
        saved.recall(tokens := self._prompts.tools_part(shown, prompt))
        yield
        saved.save(tokens)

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
        judge = self.model.judge if tools and options.tool_choice == "auto" else None
        request = Request(
            prompt,
            max_new_tokens,
            seed=_turn_seed(options.seed, prompt),
            sampling=options.sampling,
            constraint=constraint,
            drafter=CallDrafter(chat_format, prompt, turn.conversation),
            watch=chat_format.openings,
            processor=options.penalties,
            should_stop=lambda output: repeats(output) or stream.has_stop_string(output),
            keep_masks=options.return_generation,
            alternatives=options.top_logprobs or 0,
            state_layers=judge.layers if judge else (),
            adapter=self.model.adapter,
            continues=turn.continues,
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

    def _read(self, turn: TurnRequest, generation: "Generation", tools: Sequence[dict[str, Any]]) -> Response:
        if error := getattr(generation.request.constraint, "error", None):
            return failure("bad_tools", f"the grammar failed while decoding: {error}")
        return read_response(
            generation, tools, self.model.format, turn.options.stop, turn.options.answer_schema
        )


def _next_jobs(turns: list[_Turn]) -> Iterator[_Job]:
    """Turns that weigh hold their caches, so a few of them go first. While more wait, no new turn starts."""
    weighing = [turn for turn in turns if turn.is_weighing]
    new = [turn for turn in turns if not turn.is_weighing] if len(weighing) <= _MOST_WEIGHING else []
    new.sort(key=lambda turn: not turn.request.continues)
    return (job for turn in (*weighing[:_MOST_WEIGHING], *new) for job in turn.waiting)


def _finish(job: _Job, generation: "Generation", turns: list[_Turn]) -> Iterator[TextPiece | FinishedTurn]:
    turn = job.turn
    turn.round[job.place] = generation
    if not all(turn.round):
        return
    if not turn.is_weighing:  # it queues behind those that have begun to weigh
        turn.is_weighing = True
        turns.remove(turn)
        turns.append(turn)
    yield from turn.advance(turn.round)
    if not turn.waiting:
        turns.remove(turn)


def _callable_tools(turn: TurnRequest) -> list[dict[str, Any]]:
    choice, allowed = turn.options.tool_choice, turn.options.allowed_tools
    return [
        tool
        for tool in (() if choice == "none" else turn.conversation.tools)
        if choice in ("auto", "required", tool["name"]) and (allowed is None or tool["name"] in allowed)
    ]


def _drop_cancelled(
    batch: "Batch", turns: list[_Turn], running: dict["Generation", _Job]
) -> Iterator[FinishedTurn]:
    for turn in [turn for turn in turns if turn.is_cancelled]:
        turns.remove(turn)
        for generation in [generation for generation, job in running.items() if job.turn is turn]:
            batch.remove(generation)
            del running[generation]
        yield FinishedTurn(turn.request, failure("cancelled", "the request was cancelled"))


def _turn_seed(seed: int, prompt: Sequence[int]) -> int:
    """Each turn gets its own random numbers, and they do not depend on what else is in the batch."""
    return int.from_bytes(hashlib.blake2b(repr((seed, prompt)).encode(), digest_size=4).digest())
