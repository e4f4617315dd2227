"""Tuning changes what the judge and the scorer read, so both are fitted again on the training data.

The judge comes first, because the scorer reads its scores.
"""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from needle.agent.backends.protocol import TurnOptions, TurnRequest
from needle.agent.backends.routines import Routine
from needle.agent.chat.conversation import Call
from needle.agent.choosing.results import read_result
from needle.agent.decoding.response import Response
from needle.agent.loaded_model import LoadedModel
from needle.agent.retrieval import Selector
from needle.training.environments.episode import Episode
from needle.training.tuning import judge_fitting
from needle.training.tuning.batch_order import catalogue_groups
from needle.training.tuning.held_out import row_options, token_limit
from needle.training.tuning.judge_fitting import LabelledRequest
from needle.training.tuning.recipe import EpisodeSettings
from needle.training.tuning.rows import DataSplit
from needle.training.tuning.scorer_refitting import TaughtTurn, refit_scorer, taught_turns
from needle.training.tuning.served import backend_on
from needle.training.tuning.tasks import TaskSplit

_PLAYED_TASKS = 16

_Exchange = tuple[TurnRequest, Response]


class Refitted(NamedTuple):
    model: LoadedModel
    verdicts: dict[str, int] | None = None  # the judge's, if it was tested


def on_rows(model: LoadedModel, split: DataSplit, selector: Selector, longest_reply: int) -> Refitted:
    options = row_options(longest_reply, split.catalogue)
    groups = catalogue_groups([row.conversation for row in split.train])
    rows = [split.train[place] for group in groups for place in group]  # so that each catalogue is read once
    if model.judge:
        backend = backend_on(replace(model, judge=None, scorer=None))
        judge = judge_fitting.refit(model.judge, backend, selector, rows, options.max_new_tokens)
        model = replace(model, judge=judge)
    turns = list(taught_turns(rows, model.format, options))
    return Refitted(replace(model, scorer=refit_scorer(model, turns, selector, split.catalogue)))


def on_tasks(model: LoadedModel, split: TaskSplit, selector: Selector, settings: EpisodeSettings) -> Refitted:
    """The tasks are played without the two, so that they learn from the calls that they would overrule."""
    if not (model.judge or model.scorer):
        return Refitted(model)
    backend = backend_on(replace(model, judge=None, scorer=None), split.max_context)
    tasks = split.train[:: math.ceil(len(split.train) / _PLAYED_TASKS)]
    played: dict[Episode, list[_Exchange]] = {Episode(split.environment, task): [] for task in tasks}
    limits = TurnOptions(settings.max_new_tokens), settings.max_steps, settings.tool_timeout
    plays = (_recorded(episode.play(backend, selector, *limits), kept) for episode, kept in played.items())
    list(split.play_all(backend, plays))
    solved, verdicts = [episode for episode in played if episode.success], None
    if model.judge:
        conversations, limit = [each.conversation for each in solved], token_limit(settings.max_new_tokens)
        judge, verdicts = judge_fitting.refit_on_episodes(
            model.judge, backend, selector, conversations, limit
        )
        model = replace(model, judge=judge)
    turns = [turn for each in solved for turn in _good_turns(played[each], split.environment.reads_answers)]
    scorer = refit_scorer(model, turns, max_context=split.max_context)
    return Refitted(replace(model, scorer=scorer), verdicts)


def _recorded(playing: Routine[Episode], exchanges: list[_Exchange]) -> Routine[None]:
    with closing(playing), suppress(StopIteration):
        need = next(playing)
        while True:
            answer = yield need
            if isinstance(need, TurnRequest):
                exchanges.append((need, answer))
            need = playing.send(answer)


def _good_turns(exchanges: list[_Exchange], reads_answers: bool) -> Iterator[TaughtTurn]:
    """A success vouches neither for a call that failed, nor for words that the reward did not read."""
    results = [later.conversation.messages[-1] for _, (later, _) in pairwise(exchanges)]
    failed = {
        at for at, each in enumerate(results) if each.role == "tool" and read_result(each.content).failed
    }
    for at, (request, response) in enumerate(exchanges):
        if response["success"] and at not in failed:
            calls = tuple(Call(**call) for call in response["function_calls"])
            words = response["text"] if reads_answers else ""
            yield TaughtTurn(LabelledRequest(request.conversation, calls), words, request.options)
