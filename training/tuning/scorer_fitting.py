"""Fit the scorer to the candidates that a model gives for labelled turns. The model does not change."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from needle.agent.backends.protocol import TurnOptions, TurnRequest
from needle.agent.backends.routines import Routine
from needle.agent.chat.conversation import Conversation
from needle.agent.choosing.candidates import Candidate, at_first_look
from needle.agent.choosing.features import features
from needle.agent.choosing.scorer import Scorer
from needle.agent.choosing.situation import Situation
from needle.training.evaluation.matching import Matcher
from needle.training.evaluation.scoring import score_turn
from needle.training.tuning.judge_fitting import LabelledRequest


class LabelledSlate(NamedTuple):
    conversation: Conversation  # before the turn
    candidates: Sequence[Candidate]
    right: Sequence[bool]  # for each candidate
    read_only: Mapping[str, bool] = {}  # of the tools that declare it


def labelled_slate(
    conversation: Conversation, is_right: Callable[[Candidate], bool], options: TurnOptions
) -> Routine[LabelledSlate]:
    """`options` must have `return_slate`. The slate is empty if the turn failed."""
    candidates = (yield TurnRequest(conversation, options)).get("slate", [])
    return LabelledSlate(conversation, candidates, [is_right(each) for each in candidates], options.read_only)


def fits_request(request: LabelledRequest, candidate: Candidate, matcher: Matcher | None = None) -> bool:
    if request.calls or candidate.calls:
        response = {"success": True, "function_calls": [call.to_dict() for call in candidate.calls]}
        matcher = matcher or Matcher(request.conversation.tools)
        return score_turn([call.to_dict() for call in request.calls], response, matcher)["correct"]
    return candidate.decline is None or request.decline.reason in ("", candidate.decline.reason)


def fit_scorer(slates: Iterable[LabelledSlate], start: Scorer, precision: float) -> Scorer:
    """Maximise the probability of the right candidates, under a Gaussian prior that is centred on `start`."""
    first_looks, choices = [], []
    for conversation, candidates, right, read_only in slates:
        situation = Situation(conversation, read_only)
        first = [
            (seen, is_right)
            for each, is_right in zip(candidates, right, strict=True)
            if (seen := at_first_look(each))
        ]
        if first:
            first_looks.append(
                (features([each for each, _ in first], situation), [is_right for _, is_right in first])
            )
        if any(each.base for each in candidates):
            choices.append((features(candidates, situation), right))
    fitted = {
        "first_look": fit_weights(first_looks, start.first_look, precision),
        "choice": fit_weights(choices, start.choice, precision),
    }
    return start.model_copy(update=fitted)


def fit_weights(
    turns: Sequence[tuple[Sequence[Mapping[str, float]], Sequence[bool]]],
    start: Mapping[str, float],
    precision: float,
) -> dict[str, float]:
    """A turn has rows of features and a label for each but the last, which is for none being right."""
    if not turns:
        return dict(start)
    rows = [row for each, _ in turns for row in each]
    columns = {name: at for at, name in enumerate(sorted({*start, *(name for row in rows for name in row)}))}
    cells = [(value, at, columns[name]) for at, row in enumerate(rows) for name, value in row.items()]
    values, *places = zip(*cells, strict=True)
    inputs = csr_array((values, tuple(places)), shape=(len(rows), len(columns)))
    is_right = np.array([each for _, right in turns for each in (*right, not any(right))])
    sizes = [len(each) for each, _ in turns]
    firsts = np.cumsum([0, *sizes[:-1]])
    centre = np.array([start.get(name, 0.0) for name in columns])

    def cost(change: np.ndarray) -> tuple[float, np.ndarray]:
        scores = inputs @ (centre + change)
        right = np.where(is_right, scores, -np.inf)
        total, right_total = (np.logaddexp.reduceat(each, firsts) for each in (scores, right))
        slopes = np.exp(scores - total.repeat(sizes)) - np.exp(right - right_total.repeat(sizes))
        return (
            total - right_total
        ).sum() + precision * change @ change / 2, slopes @ inputs + precision * change

    best = minimize(cost, np.zeros(len(columns)), jac=True, method="L-BFGS-B").x
    return dict(zip(columns, (centre + best).round(4).tolist(), strict=True))
