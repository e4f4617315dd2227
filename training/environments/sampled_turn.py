"""Sample one turn for training, and keep the distribution that each of its tokens was drawn from.

Masks are the engine's: uint32 [ceil(V / 32)], with one bit for each token of the vocabulary.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from needle.agent.backends.protocol import TurnRequest
from needle.agent.backends.routines import Routine
from needle.agent.chat.chat_format import ChatFormat
from needle.agent.decoding.response import Response, calls_of
from needle.model.engine.request import Constraint, Request, allows, single_token_mask


@dataclass(frozen=True, eq=False)
class SampledTurn:
    request: TurnRequest
    response: Response
    prompt: Sequence[int]
    tokens: tuple[int, ...]  # the model's own, with the stop token if the model chose it
    log_probabilities: tuple[float, ...]  # for each token, under its mask and the temperature
    masks: tuple[np.ndarray, ...]  # for each token, those that the grammar allowed
    call_probability: float  # of opening a call with the first token, at temperature 1
    is_cut: bool = False  # whether it is an answer that was ended after its first word

    def answers(self, request: TurnRequest) -> bool:
        """Whether `request` would give the model the same prompt and grammar as this turn had."""
        same_choice = self.request.options.tool_choice == request.options.tool_choice
        return same_choice and self.request.conversation == request.conversation


class Branch(NamedTuple):
    """A new turn that repeats `turn` up to `position`, and then takes one of the `allowed` tokens."""

    turn: SampledTurn
    position: int
    allowed: np.ndarray
    probability: float  # that the model would take one of these tokens there


def sample_turn(
    request: TurnRequest, chat_format: ChatFormat, branch: Branch | None = None, cut_answer: bool = False
) -> Routine[tuple[Response, SampledTurn | None]]:
    """The response and its record. There is no record if nothing was decoded, as when the prompt is too long.

    With `cut_answer`, a turn that begins with words ends after their first token.
    """

    def adapt(decoding: Request) -> Request:
        assert decoding.constraint, "training samples under the grammar"
        constraint = _RolloutConstraint(chat_format, branch, cut_answer, decoding.constraint)
        repeated = branch.turn.tokens[: branch.position] if branch else ()
        for token in repeated:
            constraint.advance(token)
        return replace(decoding, constraint=constraint, first_output=repeated)

    options = replace(request.options, return_generation=True, adapt_request=adapt)
    response = dict((yield replace(request, options=options)))
    if (generation := response.pop("generation", None)) is None:
        return response, None
    output, masks = generation.output, list(generation.masks)
    log_probabilities = [token.sampled_log_probability for token in output]
    call_probability = output[0].watched
    if branch:
        shared, parent = branch.position, branch.turn
        masks[:1] = parent.masks[: shared + 1]
        log_probabilities[:shared] = parent.log_probabilities[:shared]
        log_probabilities[shared] += math.log(branch.probability)
        call_probability = parent.call_probability
    is_cut = bool(cut_answer and response["text"] and generation.stopped and not calls_of(response))
    length = len(output) - is_cut
    turn = SampledTurn(
        request,
        copy.deepcopy(response),  # a tool may change the arguments that it is given
        generation.request.prompt,
        tuple(token.id for token in output[:length]),
        tuple(log_probabilities[:length]),
        tuple(masks[:length]),
        call_probability,
        is_cut,
    )
    return response, turn


class _RolloutConstraint:
    """The grammar, narrowed so that the turn follows a branch or ends once it has begun to answer."""

    def __init__(self, chat_format: ChatFormat, branch: Branch | None, cut_answer: bool, grammar: Constraint):
        self._format, self._branch, self._cut_answer, self._grammar = chat_format, branch, cut_answer, grammar
        self._tokens: list[int] = []

    @property
    def error(self) -> str | None:
        return getattr(self._grammar, "error", None)

    def allowed(self) -> np.ndarray:
        if self._branch and len(self._tokens) == self._branch.position:
            return self._branch.allowed
        mask = self._grammar.allowed()
        stops = [token for token in self._format.stop_ids if allows(mask, token)]
        return single_token_mask(stops[0], len(mask)) if stops and self._is_cut() else mask

    def is_punctuation(self) -> bool:
        return self._is_cut() or self._grammar.is_punctuation()

    def advance(self, token: int) -> None:
        self._grammar.advance(token)
        self._tokens.append(token)

    def rewind(self, count: int) -> None:
        self._grammar.rewind(count)
        del self._tokens[len(self._tokens) - count :]

    def _is_cut(self) -> bool:
        if not self._cut_answer:
            return False
        written = self._format.read(self._tokens)
        return bool(written.leading_words) and not written.call_starts
