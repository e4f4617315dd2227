"""Sample a group of episodes of one task, and explore further if none of them succeeds."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from needle.agent.backends.protocol import Backend, TurnOptions, TurnRequest
from needle.agent.backends.routines import Routine
from needle.agent.chat.chat_format import ChatFormat
from needle.agent.decoding.response import Response, calls_of, empty_response
from needle.agent.retrieval import Selector
from needle.training.environments.branching import Attempt, Executed, Path, draw, most_promising
from needle.training.environments.environment import Environment
from needle.training.environments.episode import Episode
from needle.training.environments.other_entries import another_entry
from needle.training.environments.rewards import reaches, same_reward
from needle.training.environments.sampled_turn import Branch, SampledTurn, sample_turn
from needle.training.environments.tasks import Task

_OPEN_BRANCH_EVERY = 4  # so that a long list cannot use up the branches when another decision is wrong

# Gives the response to an episode's request, with or without the model.
TurnSource = Callable[[Episode, TurnRequest], Routine[Any]]


@dataclass(frozen=True)
class Player:
    """Everything that playing an episode takes, besides its task."""

    environment: Environment
    backend: Backend
    format: ChatFormat
    selector: Selector
    options: TurnOptions
    max_steps: int
    tool_timeout: float
    cuts_answers: bool  # true if the reward cannot read the last answer, so that decoding it would be wasted

    def play(self, task: Task, sample: int, source: TurnSource) -> Routine[Episode]:
        episode = Episode(self.environment, task, sample)
        playing = episode.play(self.backend, self.selector, self.options, self.max_steps, self.tool_timeout)
        response = None
        while True:
            try:
                request = playing.send(response)
            except StopIteration:
                return episode
            response = yield from source(episode, request)

    def sample(
        self, episode: Episode, request: TurnRequest, branch: Branch | None = None
    ) -> Routine[tuple[Response, SampledTurn | None]]:
        is_last_exchange = len(episode.stop_reasons) == len(episode.task.follow_ups)
        return sample_turn(request, self.format, branch, self.cuts_answers and is_last_exchange)


class Rollout(NamedTuple):
    reward: float
    success: bool
    turns: tuple[SampledTurn, ...]  # episodes that wrote the same turn share one object
    # The turns with a call that failed, was held back or is a repeat.
    detours: frozenset[SampledTurn] = frozenset()


@dataclass
class Group:
    task: Task
    samples: list[Rollout] = field(default_factory=list)  # independent samples, without the faulty ones
    found: Rollout | None = None  # an episode that exploration found, and that beats every sample
    faults: list[str] = field(default_factory=list)

    @property
    def rollouts(self) -> list[Rollout]:
        return [*self.samples, self.found] if self.found else self.samples

    @property
    def best(self) -> Rollout:
        """The episode with the highest reward, and of those the shortest."""
        most = max(rollout.reward for rollout in self.rollouts)
        tied = [rollout for rollout in self.rollouts if same_reward(rollout.reward, most)]
        return min(tied, key=lambda each: sum(len(turn.tokens) for turn in each.turns))

    @property
    def worth_imitating(self) -> list[SampledTurn]:
        """The best episode's turns, without the detours, which only happened to do no harm."""
        best = self.best
        return [turn for turn in best.turns if turn not in best.detours]

    @property
    def rewards_differ(self) -> bool:
        rewards = [rollout.reward for rollout in self.rollouts]
        return bool(rewards) and not same_reward(min(rewards), max(rewards))


def sample_group(player: Player, task: Task, samples: int, branches: int) -> Routine[Group]:
    """The episodes run one after another, so that each can reuse the tokens of those before it."""
    group, sampler = Group(task), _GroupSampler(player, task)
    for _ in range(samples):
        if rollout := (yield from sampler.rollout(group.faults)):
            group.samples.append(rollout)
    if not group.samples or any(rollout.success for rollout in group.samples):
        return group
    best = max(rollout.reward for rollout in group.samples)
    for number in range(1, branches + 1):
        plan = another_entry(sampler.attempts, player.format) if number % _OPEN_BRANCH_EVERY else None
        if not (plan := plan or most_promising(sampler.attempts, player.format, player.cuts_answers)):
            break
        rollout = yield from sampler.rollout(group.faults, *plan)
        # A branch that fails is dropped. The model would hardly have taken it, so it has nothing to unlearn.
        if rollout and not reaches(best, rollout.reward):
            return replace(group, found=rollout)
    return group


class _GroupSampler:
    def __init__(self, player: Player, task: Task):
        self._player, self._task = player, task
        self.attempts: list[Attempt] = []

    def rollout(
        self, faults: list[str], path: Path = (), branch: Branch | None = None
    ) -> Routine[Rollout | None]:
        """Play an episode that repeats `path` and takes `branch`. Its tools run even in a repeated turn."""
        turns: list[SampledTurn] = []
        starts: list[int] = []  # for each turn, the number of calls that were executed before it

        def source(episode: Episode, request: TurnRequest) -> Routine[Response]:
            calls, index = _executed(episode), len(turns)
            if branch and index > len(path) and any(call.failed for call in calls[starts[len(path)] :]):
                return empty_response()  # a branch that runs into an error is not worth following
            choice: SampledTurn | Branch | None
            # A random environment can give other results than before, and the plan then no longer applies.
            if index < len(path) and path[index].answers(request):
                choice = path[index]
            elif branch and index == len(path) and branch.turn.answers(request):
                choice = branch
            else:
                choice = self._draw(request, index)
            turn: SampledTurn | None
            if isinstance(choice, SampledTurn):
                response, turn = copy.deepcopy(choice.response), choice
            else:
                response, turn = yield from self._player.sample(episode, request, choice)
            if turn:
                turns.append(turn)
                starts.append(len(calls))
            return response

        episode = yield from self._player.play(self._task, len(self.attempts), source)
        calls = _executed(episode)
        self.attempts.append(
            Attempt(turns, [calls[start:end] for start, end in pairwise([*starts, len(calls)])])
        )
        if episode.reward is None:
            faults.append(str(episode.fault))
            return None
        return Rollout(episode.reward, episode.success, tuple(turns), frozenset(_detours(self.attempts[-1])))

    def _draw(self, request: TurnRequest, index: int) -> SampledTurn | Branch | None:
        known = [turn for attempt in self.attempts for turn in attempt.turns if turn.answers(request)]
        return draw(known, np.random.default_rng([request.options.seed, index])) if known else None


def _detours(attempt: Attempt) -> Iterator[SampledTurn]:
    previous = None
    for turn, executed in zip(*attempt, strict=True):
        written = calls_of(turn.response)
        if sum(not call.failed for call in executed) < len(written) or (written and written == previous):
            yield turn
        previous = written


def _executed(episode: Episode) -> list[Executed]:
    """A tool may return its error instead of raising it. Either way the model reads {"error": ...}."""
    calls = (event for event in episode.timeline if event["event"] == "call")
    return [Executed(call["name"], call["result"].startswith('{"error"')) for call in calls]
