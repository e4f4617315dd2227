"""Fit the judge to the calls that a model writes for labelled requests. The model itself does not change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from needle.agent.backends.local import LocalBackend
from needle.agent.backends.protocol import TurnOptions
from needle.agent.backends.routines import respond_all
from needle.agent.chat.conversation import Call, Conversation
from needle.agent.choosing.declines import REASONS, Decline
from needle.agent.choosing.evidence import MEASURES, Ground, Written, grounds
from needle.agent.choosing.judge import Head, Judge
from needle.agent.retrieval import Selector
from needle.training.data import Example, read_examples
from needle.training.tuning.batch_order import batches, catalogue_groups

MOST_REFITTED = 64  # requests, since each must be decoded again whenever the weights are scored
_PRECISION = 300.0  # of the Gaussian prior on each weight
_BIAS_PRECISION = 1.0
# The few measures would be lost among thousands of states, if their weights were held as tightly.
_MEASURE_SCALE = 10.0
_UNKNOWN = Decline("")
_CORPUS_CATALOGUES, _ROWS_A_CATALOGUE = 4, 12


class LabelledRequest(NamedTuple):
    conversation: Conversation  # up to the turn that is judged
    calls: tuple[Call, ...]  # that the turn should make; with none, it should decline
    decline: Decline = _UNKNOWN  # as much of it as is known


class Observation(NamedTuple):
    grounds: Sequence[Ground]
    right: Sequence[int]  # the indices of the grounds that are true; with none, the calls should be made


def labelled_requests(rows: Iterable[Example]) -> Iterator[LabelledRequest]:
    """Each turn that follows the user's words. A category that is named like a reason gives the reason."""
    for row in rows:
        messages = row.conversation.messages
        for place, message in enumerate(messages):
            if message.is_target and place and messages[place - 1].role == "user" and row.conversation.tools:
                decline = Decline(row.category) if row.category in REASONS else _UNKNOWN
                yield LabelledRequest(row.conversation.before(place), message.calls, decline)


def written_turns(
    backend: LocalBackend,
    selector: Selector,
    conversations: Sequence[Conversation],
    layers: tuple[int, ...],
    max_new_tokens: int,
) -> Iterator[tuple[int, Written]]:
    """The calls that the model writes for each conversation if it must call, by index, with their states."""
    options = TurnOptions(
        max_new_tokens,
        tool_choice="required",
        return_generation=True,
        adapt_request=lambda request: replace(request, state_layers=layers, keep_masks=False),
    )
    for index, response in respond_all(backend, selector, conversations, options):
        generation = response.pop("generation", None)
        output, states = (generation.output, generation.states) if generation else ([], [])
        yield index, Written(conversations[index], response["function_calls"], output, np.array(states))


def observe(request: LabelledRequest, written: Written, offered: Sequence[Ground]) -> Observation | None:
    """None if the turn shows nothing about declining, or if no true ground is on offer."""
    if request.calls:
        # A wrong tool is the writer's mistake. Its states look like those of a request that no tool fits.
        is_right_tool = any(call.name == written.calls[0]["name"] for call in request.calls)
        return Observation(offered, ()) if is_right_tool else None
    reason, _, parameter = request.decline
    right = [
        index
        for index, (decline, _) in enumerate(offered)
        if reason in ("", decline.reason) and parameter in (None, decline.parameter)
    ]
    return Observation(offered, right) if right else None


def refit(
    judge: Judge, backend: LocalBackend, selector: Selector, rows: Sequence[Example], max_new_tokens: int
) -> Judge:
    """Move `judge` only as far as the model's calls for a sample of `rows` demand."""
    observations = _observations(rows, backend, selector, judge.layers, max_new_tokens)
    return replace(judge, heads=fit_heads(observations, judge.heads))


def refit_on_episodes(
    judge: Judge,
    backend: LocalBackend,
    selector: Selector,
    solved: Sequence[Conversation],
    max_new_tokens: int,
) -> tuple[Judge, dict[str, int]]:
    """Solved episodes show only calls to accept, so the declines come from the corpus, as does the test.

    Also returns how many of the test's `n` verdicts were right `before` and `after` the fit.
    """
    rows = [*(Example("", conversation) for conversation in solved), *_corpus_sample("corpus:train")]
    refitted = refit(judge, backend, selector, rows, max_new_tokens)
    test = _observations(_corpus_sample("corpus:validation"), backend, selector, judge.layers, max_new_tokens)
    right = {
        name: sum(bool(each.verdict(offered).decline) == bool(true) for offered, true in test)
        for name, each in (("before", judge), ("after", refitted))
    }
    return refitted, right | {"n": len(test)}


def _corpus_sample(name: str) -> list[Example]:
    """They come from few catalogues, since each must be read again with the new weights."""
    rows = list(read_examples(name))
    groups = catalogue_groups([row.conversation for row in rows])
    return [
        rows[i] for batch in islice(batches(groups, _ROWS_A_CATALOGUE, 0), _CORPUS_CATALOGUES) for i in batch
    ]


def _observations(
    rows: Sequence[Example],
    backend: LocalBackend,
    selector: Selector,
    layers: tuple[int, ...],
    max_new_tokens: int,
) -> list[Observation]:
    requests = _sample(list(labelled_requests(rows)))
    turns = written_turns(backend, selector, [r.conversation for r in requests], layers, max_new_tokens)
    observations = (
        observe(requests[index], written, grounds(written, backend.model.format))
        for index, written in sorted(turns, key=lambda turn: turn[0])
        if written.calls
    )
    return [each for each in observations if each]


def _sample(requests: Sequence[LabelledRequest]) -> list[LabelledRequest]:
    """Up to half are declines. The rows' order is kept, so that those on one catalogue stay together."""
    order = np.random.default_rng(0).permutation(len(requests)).tolist()
    declines = [index for index in order if not requests[index].calls][: MOST_REFITTED // 2]
    calls = [index for index in order if requests[index].calls][: MOST_REFITTED - len(declines)]
    return [requests[index] for index in sorted(declines + calls)]


def blank_heads(observations: Sequence[Observation]) -> dict[str, Head]:
    """Heads with no weights, which standardise the features of these observations."""
    heads = {}
    for reason in REASONS:
        rows = [g.features for each in observations for g in each.grounds if g.decline.reason == reason]
        scale = 1 / (np.std(rows, axis=0) + 1e-3)
        scale[-MEASURES:] *= _MEASURE_SCALE
        heads[reason] = Head(np.mean(rows, axis=0), scale, np.zeros(len(scale) + 1, np.float32))
    return heads


def fit_heads(
    observations: Sequence[Observation], start: Mapping[str, Head], precision: float = _PRECISION
) -> dict[str, Head]:
    """Maximise the likelihood of the right outcomes, under a Gaussian prior that is centred on `start`."""
    # Each observation is a row of scores. Its first column, which stays 0, is that of making the calls.
    shape = (len(observations), 1 + max((len(each.grounds) for each in observations), default=0))
    is_right = np.zeros(shape, bool)
    cells: dict[str, list[tuple[int, int]]] = {}
    for row, each in enumerate(observations):
        is_right[row, [index + 1 for index in each.right] or 0] = True
        for column, ground in enumerate(each.grounds, 1):
            cells.setdefault(ground.decline.reason, []).append((row, column))
    if not cells:
        return dict(start)
    inputs = {
        reason: np.array([start[reason].inputs(observations[r].grounds[c - 1].features) for r, c in at])
        for reason, at in cells.items()
    }
    places = {reason: tuple(np.transpose(at)) for reason, at in cells.items()}
    centre = np.concatenate([start[reason].weights for reason in cells])
    ends = np.cumsum([len(start[reason].weights) for reason in cells])
    # The search runs in units of the prior's deviation, in which it converges far sooner.
    deviation = np.full(len(centre), precision**-0.5)
    deviation[ends - 1] = _BIAS_PRECISION**-0.5

    def weights_at(change: np.ndarray) -> dict[str, np.ndarray]:
        return dict(
            zip(cells, np.split((centre + change * deviation).astype(np.float32), ends), strict=False)
        )

    def cost(change: np.ndarray) -> tuple[float, np.ndarray]:
        scores = np.full(shape, -np.inf)
        scores[:, 0] = 0
        for reason, weights in weights_at(change).items():
            scores[places[reason]] = inputs[reason] @ weights
        right = np.where(is_right, scores, -np.inf)
        total, right_total = (np.logaddexp.reduce(each, axis=1, keepdims=True) for each in (scores, right))
        slopes = (np.exp(scores - total) - np.exp(right - right_total)).astype(np.float32)
        gradient = np.concatenate([slopes[places[reason]] @ inputs[reason] for reason in cells])
        return float((total - right_total).sum() + change @ change / 2), gradient * deviation + change

    best = minimize(cost, np.zeros(len(centre)), jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
    return dict(start) | {r: start[r]._replace(weights=w) for r, w in weights_at(best).items()}
