"""Choose where a new turn leaves the turns that have been sampled already.

The turns that answer one prompt form a tree of tokens with known probabilities. `draw` samples from the model
by walking that tree, so the model runs only for tokens that are new. `most_promising` explores: it picks the
place at which an untried token is most likely to change the episode.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

from needle.agent.chat.chat_format import ChatFormat
from needle.model.engine.request import allows, single_token_mask
from needle.training.environments.sampled_turn import Branch, SampledTurn

LEAST_PROBABILITY = 1e-6  # less than this may be only rounding
# A tuned model is often sure of its mistake, so exploration looks at probabilities raised to this power.
_FLATTENING = 0.35
_PERSISTENCE = 0.7  # a decision's priority falls with this power of the alternatives that have been tried
_GUESS_DISCOUNT = 0.25  # for each earlier call that made no progress, and where the model is guessing
_BEHIND_DISCOUNT = 0.5  # for each working call that some episode has made beyond a place

Path = Sequence[SampledTurn]  # an episode's turns, or its first few


class Executed(NamedTuple):
    name: str
    failed: bool


class Attempt(NamedTuple):
    """An episode as exploration sees it."""

    turns: Path
    calls: Sequence[Sequence[Executed]]  # for each turn


class _Candidate(NamedTuple):
    decision: Hashable  # what the token decides: whether to call, the tool, one argument or the answer
    path: Path  # the turns before the one that branches
    branch: Branch | None  # None if every token there has been tried
    weight: float  # the probability of the branch, given the start of its decision
    discount: float
    tried: int  # how many other tokens have been taken there, besides the first


def draw(known: Sequence[SampledTurn], rng: np.random.Generator) -> SampledTurn | Branch:
    """Sample a turn for the prompt that all `known` turns answer: one of them, or a branch to decode."""
    position = 0
    while position < len(known[0].tokens):
        probabilities, branch = _taken(known, position), _untried(known, position)
        chances = np.array([*probabilities.values(), branch.probability if branch else 0.0])
        choice = rng.choice(len(chances), p=chances / chances.sum())
        if branch and choice == len(probabilities):
            return branch
        token = list(probabilities)[choice]
        known = [turn for turn in known if turn.tokens[position] == token]
        position += 1
    return known[0]


def most_promising(
    attempts: Sequence[Attempt], chat_format: ChatFormat, cuts_answers: bool
) -> tuple[Path, Branch] | None:
    """The turns to replay and the branch to take after them, or None if nothing is left to try.

    Branches are spread over the decisions of the episodes. Otherwise one uncertain value would use them all,
    and another tool would never be tried. The last call of the episode that got furthest without an error
    comes first, since that is where it most likely went wrong.
    """
    turns = [turn for attempt in attempts for turn in attempt.turns]
    furthest = max(_progress(list(chain(*attempt.calls))) for attempt in attempts)
    decisions: dict[Hashable, dict[Hashable, _Candidate]] = defaultdict(dict)
    for attempt in attempts:
        for index, turn in enumerate(attempt.turns):
            known = [other for other in turns if other.answers(turn.request)]
            for position, new in _candidates(attempt, index, known, furthest, chat_format, cuts_answers):
                places, place = decisions[new.decision], (known[0], turn.tokens[:position])
                places[place] = max(places.get(place, new), new, key=_promise)
    scored = []
    for places in decisions.values():
        best = max(places.values(), key=_promise)
        if best.branch:
            tried = sum(candidate.tried for candidate in places.values())
            scored.append((_promise(best) / (1 + tried) ** _PERSISTENCE, (best.path, best.branch)))
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def _progress(calls: Sequence[Executed]) -> int:
    """How many different tools worked before the first error."""
    return len({call.name for call in takewhile(lambda call: not call.failed, calls)})


def _promise(candidate: _Candidate) -> float:
    return candidate.weight**_FLATTENING * candidate.discount


def _candidates(
    attempt: Attempt,
    index: int,
    known: Sequence[SampledTurn],
    furthest: int,
    chat_format: ChatFormat,
    cuts_answers: bool,
) -> Iterator[tuple[int, _Candidate]]:
    """The places at which a branch can leave the attempt's turn `index`, each with its position."""
    path, turn, earlier = attempt.turns[:index], attempt.turns[index], list(chain(*attempt.calls[:index]))
    called = tuple(call.name for call in earlier)
    has_failed = any(call.failed for call in attempt.calls[index][:1])
    discount = _BEHIND_DISCOUNT ** max(0, furthest - 1 - _progress(earlier))
    discount *= _GUESS_DISCOUNT ** (len(earlier) - _progress(earlier))
    opening, first_tokens = chat_format.opening, _taken(known, 0).keys()
    if opening not in first_tokens and allows(turn.masks[0], opening):
        probability = max(turn.call_probability, LEAST_PROBABILITY)
        call_instead = Branch(turn, 0, single_token_mask(opening, len(turn.masks[0])), probability)
        yield 0, _Candidate((called, "call"), path, call_instead, probability, discount, 0)
    reader = chat_format.read()
    decision: Hashable = None
    reached = 1.0
    for position, token in enumerate(turn.tokens):
        place = (called, len(reader.call_starts), reader.name, len(reader.argument_names))
        if place != decision:
            decision, reached = place, 1.0
        # If the reward cannot read an answer, one way to begin it is as good as another.
        if reader.call_starts or not cuts_answers or first_tokens == {opening}:
            branch = _untried(known, position)
            weight = reached * branch.probability if branch else 0.0
            # A second call cannot use the result of the first, and a refused value was likely made up.
            adds_call = len(reader.call_starts) > 1 or (
                reader.call_starts and position == len(turn.tokens) - 1
            )
            is_guess = adds_call or (has_failed and reader.name is not None)
            here = discount * (_GUESS_DISCOUNT if is_guess else 1)
            yield position, _Candidate(decision, path, branch, weight, here, len(_taken(known, position)) - 1)
        reached *= math.exp(turn.log_probabilities[position])
        known = [other for other in known if other.tokens[position] == token]
        reader.feed(chat_format.reader_bytes([token]))


def _taken(known: Sequence[SampledTurn], position: int) -> dict[int, float]:
    """The probability of each token that a turn has at `position`. The turns agree up to there."""
    return {turn.tokens[position]: math.exp(turn.log_probabilities[position]) for turn in known}


def _untried(known: Sequence[SampledTurn], position: int) -> Branch | None:
    taken = _taken(known, position)
    remaining = 1 - sum(taken.values())
    if remaining < LEAST_PROBABILITY:
        return None
    allowed = known[0].masks[position].copy()
    for token in taken:
        allowed &= ~single_token_mask(token, len(allowed))
    return Branch(known[0], position, allowed, remaining) if allowed.any() else None
