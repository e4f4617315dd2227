"""From what the model wrote to the turn's response: a first look, other candidates if need be, a choice."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from needle.agent.backends.protocol import TurnRequest
from needle.agent.chat.conversation import Call
from needle.agent.choosing.answers import sentences, sound_part
from needle.agent.choosing.brevity import briefly, has_said_enough
from needle.agent.choosing.candidates import FIRST, Candidate, Likelihood, identity, is_rash, is_suspect
from needle.agent.choosing.comparisons import corrected
from needle.agent.choosing.declines import Decline, decline_text
from needle.agent.choosing.features import features
from needle.agent.choosing.gathering import Decoding, Slate, Writer
from needle.agent.choosing.judge import Verdict
from needle.agent.choosing.measures import log
from needle.agent.choosing.responses import declined, explanation, withdrawal
from needle.agent.choosing.scorer import Scorer, probabilities
from needle.agent.choosing.sentences import report
from needle.agent.choosing.situation import Situation
from needle.agent.decoding.confidence import with_confidence
from needle.agent.decoding.response import Response

if TYPE_CHECKING:
    from needle.model.engine.generation import Generation

_LEAST_FOR_ANOTHER_TRY = 0.1  # a less likely call is mostly to a tool on another subject


class Choice:
    """One turn of weights that carry a scorer."""

    def __init__(self, scorer: Scorer, writer: Writer, turn: TurnRequest):
        self._scorer, self._writer, self._turn, options = scorer, writer, turn, turn.options
        self._situation = Situation(turn.conversation, options.read_only)
        # Whoever asks for a text of a given form, or for its probabilities, wants the model's own.
        is_free = not (
            options.stop or options.penalties or options.thinking_budget or options.top_logprobs is not None
        )
        self._most = options.candidates or scorer.candidates
        self._may_reword = is_free and self._most > 1
        self._may_weigh = self._may_reword and writer.is_constrained and not options.sampling.temperature

    def settled_words(self, generation: "Generation", words: str) -> str:
        """As much of the words so far as no choice can replace, and which may therefore be streamed."""
        if not self._may_reword:
            return words
        finished = sentences(words)
        if not (sound := finished and self._sound(finished[-1])):
            return ""
        so_far = Candidate(FIRST, own=Likelihood(log(1 - generation.output[0].watched)))
        return "" if self._is_in_doubt(self._ranked([so_far], self._scorer.first_look)) else sound

    def respond(
        self, first: "Generation", response: Response, has_streamed: bool
    ) -> Decoding[tuple[Response, "Generation"]]:
        """The response, and the generation that it comes from."""
        first, response = yield from self._with_a_true_comparison(first, response)
        slate = self._first_slate(first, response)
        ranked = self._ranked(slate.candidates, self._scorer.first_look)
        added: Response = {"confirm_below": self._scorer.confirm_below}
        if self._turn.options.return_slate:
            yield from slate.gather(self._most) if self._may_weigh else ()
            return response | {"slate": slate.candidates}, first
        if self._is_in_doubt(ranked) and not (has_streamed and not response["function_calls"]):
            yield from slate.gather(self._most)
            ranked = self._ranked(slate.candidates, self._scorer.choice)
            added["candidates"] = [each.to_dict() | {"probability": chance} for each, chance in ranked]
        best, chance = self._best(ranked)
        generation = first
        if best.decline:
            words = self._writer.model.format.read(first.ids).leading_words
            response = declined(response, Verdict(best.decline, 1 - chance), self._turn, words)
        elif best.calls:
            generation = slate.generations[identity(best.calls)]
            speeds = {key: response[key] for key in ("prefill_tps", "decode_tps")}
            response = self._writer.read(generation, self._writer.tools) | speeds
        elif self._may_reword:
            response, generation = yield from self._answer(slate, first, response)
            if self._may_weigh:
                response = self._with_reason(response, (yield from slate.reason_for_words()), has_streamed)
        return with_confidence(response, chance) | added, generation

    def _with_a_true_comparison(
        self, first: "Generation", response: Response
    ) -> Decoding[tuple["Generation", Response]]:
        """A small model often errs on which number is larger. It goes on from the truth, before it acts."""
        writer, chat_format = self._writer, self._writer.model.format
        if not (self._may_weigh and self._scorer.checks_answers and self._situation.steps):
            return first, response
        if not (words := corrected(chat_format.read(first.ids).leading_words, self._situation.request)):
            return first, response
        request = writer.request(writer.tools, chat_format.tokenizer.encode(words, continuation=True))
        [again] = yield [replace(request, source=first.cache, hold_cache=True)]
        return (again, read) if (read := writer.read(again, writer.tools))["success"] else (first, response)

    def _with_reason(
        self, response: Response, found: tuple[Decline, Response] | None, has_streamed: bool
    ) -> Response:
        """The model's words stay, unless they state a limit, which it is apt to misquote."""
        if found is None:
            return response
        decline, called = found
        if decline.reason == "out_of_range" and not has_streamed:
            response = response | {"text": decline_text(decline, self._turn.conversation.tools)}
        if self._turn.options.return_details:
            response = response | {"refusal_reason": explanation(Verdict(decline, 0))}
        return response | withdrawal(called, decline, 0)

    def _first_slate(self, first: "Generation", response: Response) -> Slate:
        slate = Slate(self._writer, self._situation, first, response)
        if not response["function_calls"]:
            slate.candidates[0].is_unsound = not self._sound(response["text"])
        return slate

    def _ranked(
        self, candidates: list[Candidate], weights: dict[str, float]
    ) -> list[tuple[Candidate, float]]:
        chances = probabilities(weights, features(candidates, self._situation))
        return sorted(zip(candidates, chances, strict=False), key=lambda pair: -pair[1])

    def _is_in_doubt(self, ranked: list[tuple[Candidate, float]]) -> bool:
        best, chance = ranked[0]
        is_suspicious = self._scorer.looks_up_first and any(
            is_suspect(c, self._situation) for c in best.calls[:1]
        )
        # A false decline leaves the user with nothing, and declines are rare, so they must be surer.
        least = math.sqrt(self._scorer.weigh_below) if best.decline else self._scorer.weigh_below
        return self._may_weigh and (chance < least or is_suspicious)

    def _best(self, ranked: list[tuple[Candidate, float]]) -> tuple[Candidate, float]:
        """First whether to call, and then which, since many calls share the chance that one is needed."""
        calling = [pair for pair in ranked if pair[0].calls]
        stopping = [pair for pair in ranked if not pair[0].calls]
        if not ranked[0][0].calls:
            calling = [pair for pair in calling if self._is_worth_trying(pair[0].calls[0])]
        if not calling or sum(chance for _, chance in stopping) > 0.5:
            return stopping[0]
        # A rash call gives way to a look-up whatever its score, if there is one.
        careful = [pair for pair in calling if not self._is_rash(pair[0])]
        has_look_up = any(self._situation.only_reads(each.calls[0].name) for each, _ in careful)
        best = careful[0] if has_look_up else calling[0]
        # A read is rash only if it has failed before, and then stopping is as safe as any other read.
        replaces_a_read = best is not calling[0] and self._situation.only_reads(calling[0][0].calls[0].name)
        return stopping[0] if stopping and replaces_a_read and best[1] < _LEAST_FOR_ANOTHER_TRY else best

    def _is_worth_trying(self, call: Call) -> bool:
        """Against a likelier answer or decline, only while nothing is found, and never to change a record."""
        situation = self._situation
        is_new = not any(
            s.call == call or (s.call.name == call.name and s.result.failed) for s in situation.steps
        )
        is_harmless = situation.only_reads(call.name) or not (situation.has_records or situation.steps)
        return is_new and is_harmless and all(step.result.is_miss for step in situation.steps)

    def _is_rash(self, candidate: Candidate) -> bool:
        """Only the first call counts. A run holds a later one back until the results before it are known."""
        return self._scorer.looks_up_first and any(
            is_rash(call, self._situation) for call in candidate.calls[:1]
        )

    def _answer(
        self, slate: Slate, first: "Generation", response: Response
    ) -> Decoding[tuple[Response, "Generation"]]:
        """The first sound one of the model's own words, its base's, and a plain report of the results."""
        writer, generation = self._writer, first
        if calls := response["function_calls"]:
            [generation] = yield [slate.answering(by_base=False)]
            response = writer.read(generation, ()) | {"withdrawn_calls": calls}
        text = self._sound(response["text"]) if response["success"] else ""
        if not text and writer.model.adapter:
            [generation] = yield [replace(slate.answering(by_base=True), should_stop=self._has_said_enough)]
            said = writer.model.format.read(generation.ids).leading_words
            text = sound_part(briefly(said, is_whole=generation.stopped), self._situation)
            text = "" if text.rstrip().endswith(":") else text  # the list that it announces was unsound
        text = text or report(self._situation)
        if text != response["text"] and not calls:
            response = response | {"withdrawn_text": response["text"]}
        return response | {"text": text, "success": True, "error": None, "error_code": None}, generation

    def _sound(self, words: str) -> str:
        return sound_part(words, self._situation) if self._scorer.checks_answers else words

    def _has_said_enough(self, output: Sequence[int]) -> bool:
        return has_said_enough(self._writer.model.format.tokenizer.continuation_text(output))
