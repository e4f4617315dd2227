"""Fit a scorer again to the turns that a user has taught, so that no other candidate outvotes them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import NamedTuple, TypeVar

from needle.agent.backends.local import MAX_CONTEXT
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import Routine, run_routines
from needle.agent.catalogue import Catalogue
from needle.agent.chat.chat_format import ChatFormat
from needle.agent.choosing.answers import sound_part
from needle.agent.choosing.candidates import FIRST
from needle.agent.choosing.declines import REASONS, Decline
from needle.agent.choosing.features import features
from needle.agent.choosing.scorer import Scorer, probabilities
from needle.agent.choosing.situation import Situation
from needle.agent.loaded_model import LoadedModel
from needle.agent.retrieval import Selector
from needle.training.data import Example
from needle.training.evaluation.matching import Matcher
from needle.training.tuning.judge_fitting import LabelledRequest
from needle.training.tuning.scorer_fitting import LabelledSlate, fit_scorer, fits_request, labelled_slate
from needle.training.tuning.served import backend_on

_MOST_READ = 512  # turns whose labels are read, which needs no decoding
_MOST_LOOKS = 64  # each costs one decoding
_MOST_SLATES = 12  # each costs about eight
_PRECISIONS = (3.0, 1.0, 0.3)  # of the prior. A looser one is taken only if fewer turns are then outvoted
_OFTEN, _FEWEST = 0.25, 2  # the share and the number of labels that make a habit
# A model is sure of its planned rows, so they cannot show these weights. Written conversations chose them.
_AFTER_PLANNED_ROWS = {
    # It was taught when to stop, and knows the tools better than its base, so its doubtful calls stand.
    "words.overruling": -2.5,
    "base_choice": -0.4,
    "both_choice": 0.7,
    # It is also sure of a record that the request's words do not single out.
    "write.record.tied": -4.3,
    "write.record.behind": -3.7,
    "write.record.none_match": -3.2,
}

_Item = TypeVar("_Item")


class TaughtTurn(NamedTuple):
    request: LabelledRequest
    words: str  # empty if they are not known to be right
    options: TurnOptions


def taught_turns(
    rows: Sequence[Example], chat_format: ChatFormat, options: TurnOptions
) -> Iterator[TaughtTurn]:
    """The target turns of a sample of `rows`, including those that follow results."""
    for row in _sample(rows, _MOST_READ):
        conversation = chat_format.in_served_turns(row.conversation)
        decline = Decline(row.category if row.category in REASONS else "")
        for place, message in enumerate(conversation.messages):
            if message.is_target and place and conversation.tools:
                request = LabelledRequest(conversation.before(place), message.calls, decline)
                yield TaughtTurn(request, message.content, options)


def refit_scorer(
    model: LoadedModel,
    turns: Sequence[TaughtTurn],
    selector: Selector | None = None,
    catalogue: Catalogue | None = None,
    max_context: int = MAX_CONTEXT,
) -> Scorer | None:
    """The scorer of `model`, fitted again. Turns whose tools were narrowed already need no `selector`."""
    if model.scorer is None:
        return None
    start = with_habits(model.scorer, _sample(turns, _MOST_READ))
    backend = backend_on(replace(model, scorer=start), max_context)
    turns = _sample(turns, _MOST_LOOKS)

    def slate(place: int, candidates: int) -> Routine[tuple[int, LabelledSlate]]:
        request, _, options = turns[place]
        shown = request.conversation
        is_right = partial(fits_request, request, matcher=Matcher(shown.tools, catalogue))
        if selector:
            shown = selector.narrow(shown, [call.name for call in request.calls])
        options = replace(options, return_slate=True, candidates=candidates)
        return place, (yield from labelled_slate(shown, is_right, options))

    def slates(places: Iterable[int], candidates: int) -> dict[int, LabelledSlate]:
        found = dict(run_routines(backend, (slate(place, candidates) for place in sorted(places))))
        return {place: found[place] for place in sorted(found) if found[place].candidates}

    looks = slates(range(len(turns)), 1)
    fitted = fit_scorer(looks.values(), start, _PRECISIONS[0])
    # The model is surer of its training turns than of new ones. Those that only the start doubted therefore
    # fill any places that are left, as they are the nearest to the new turns that will be weighed.
    doubted = [at for at, look in looks.items() if _is_doubted(fitted, look) or _is_doubted(start, look)]
    doubted.sort(key=lambda at: _best(fitted, looks[at])[0])
    if start.candidates > 1:
        looks |= slates(doubted[:_MOST_SLATES], start.candidates)
    fits = (fit_scorer(looks.values(), start, precision) for precision in _PRECISIONS)
    return min(fits, key=lambda fit: sum(_is_outvoted(fit, each) for each in looks.values()))


def for_planned_rows(model: LoadedModel) -> LoadedModel:
    """`model`, with the scorer from which the fit to planned rows starts."""
    if (scorer := model.scorer) is None:
        return model
    weights = {look: getattr(scorer, look) | _AFTER_PLANNED_ROWS for look in ("first_look", "choice")}
    return replace(model, scorer=scorer.model_copy(update=weights))


def with_habits(scorer: Scorer, turns: Iterable[TaughtTurn]) -> Scorer:
    """Turn off each rule that the labels often break. Ids are counted for each tool by itself."""
    blind: dict[Hashable, list[bool]] = defaultdict(list)
    unsound: dict[Hashable, list[bool]] = defaultdict(list)
    for request, words, options in turns:
        situation = Situation(request.conversation, options.read_only)
        for call in request.calls[:1]:
            if call.name in situation.tools and not situation.only_reads(call.name):
                blind[call.name].append(situation.has_unknown_id(call))
        if not request.calls and (words := words.strip()):
            # Many declines must not hide a few answers that follow results.
            unsound[bool(situation.steps)].append(sound_part(words, situation) != words)
    rules = {
        "looks_up_first": scorer.looks_up_first and not any(map(_is_habit, blind.values())),
        "checks_answers": scorer.checks_answers and not any(map(_is_habit, unsound.values())),
    }
    return scorer.model_copy(update=rules)


def _is_habit(marks: Sequence[bool]) -> bool:
    return sum(marks) >= max(_FEWEST, _OFTEN * len(marks))


def _best(scorer: Scorer, slate: LabelledSlate) -> tuple[float, bool]:
    """The probability of the likeliest candidate, and whether that one is right."""
    weights = scorer.choice if any(each.base for each in slate.candidates) else scorer.first_look
    chances = probabilities(
        weights, features(slate.candidates, Situation(slate.conversation, slate.read_only))
    )
    return max(zip(chances, slate.right, strict=False), key=lambda pair: pair[0])


def _is_doubted(scorer: Scorer, look: LabelledSlate) -> bool:
    chance, is_right = _best(scorer, look)
    return chance < scorer.weigh_below or not is_right


def _is_outvoted(scorer: Scorer, slate: LabelledSlate) -> bool:
    """Whether the model wrote the right turn, and a wrong one is preferred."""
    pairs = zip(slate.candidates, slate.right, strict=True)
    return any(is_right and each.source == FIRST for each, is_right in pairs) and not _best(scorer, slate)[1]


def _sample(items: Sequence[_Item], most: int) -> list[_Item]:
    """The order is kept, so that the turns on one catalogue stay together."""
    return [items[at] for at in sorted(Random(0).sample(range(len(items)), min(most, len(items))))]
