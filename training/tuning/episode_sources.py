"""Which turns each recipe learns from the episodes of a step."""

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from needle.agent.backends.protocol import TurnRequest
from needle.agent.backends.routines import Routine
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.decoding.response import Response
from needle.model.engine.request import only_token
from needle.training.environments.episode import Episode
from needle.training.environments.group import Group, Player, Rollout
from needle.training.environments.sampled_turn import SampledTurn
from needle.training.environments.tasks import Task
from needle.training.tuning.result import EnvironmentFaultWarning
from needle.training.tuning.rollouts import RolloutSource, reward_metrics
from needle.training.tuning.rows import ConstrainedTurn, TokenizedTurn, joined_turn
from needle.training.tuning.source import Step, TurnSequence

_LEAST_SPREAD = 1e-4  # added to the standard deviation of a group's rewards
# Until it has learned the outline of the task, the model's states are ones that it will soon stop reaching.
_DEMONSTRATED_SHARE = 0.25  # of the steps


class GroupSource(RolloutSource):
    """Every episode of each task whose episodes differ in reward. The others would have no gradient."""

    needs_answers = False

    @staticmethod
    def sequences(group: Group) -> list[TurnSequence]:
        constrained, sequences = cache(_constrained), []  # a turn that episodes share stays one object
        for rollout in group.rollouts if group.rewards_differ else ():
            turns = [turn for turn in map(constrained, rollout.turns) if turn.reply_length]
            chosen = list(map(constrained, group.worth_imitating)) if rollout is group.best else []
            sequences.append(_sequence(group, rollout, turns, chosen))
        return sequences


class BestAndWorstSource(RolloutSource):
    """Each task whose episodes differ in reward gives one pair: its best episode and its worst."""

    def sequences(self, group: Group) -> list[TurnSequence]:
        if not group.rewards_differ:
            return []
        best, worst = group.best, min(group.rollouts, key=lambda each: each.reward)
        chosen, rejected = _tokenized(best.turns), _tokenized(worst.turns)
        return [_sequence(group, best, chosen, chosen), _sequence(group, worst, rejected, ())]


class SelfImitationSource(RolloutSource):
    """Without a reference policy, each task gives its best episode, if that succeeded."""

    needs_successes = True

    def sequences(self, group: Group) -> list[TurnSequence]:
        if not (group.samples and group.best.success):
            return []
        turns = _tokenized(group.worth_imitating)
        return [_sequence(group, group.best, turns, turns)]


class _Labelled(NamedTuple):
    episode: Episode
    by_model: bool
    states: list[Conversation]  # each ends with the reference policy's turn, which is its only target


class DaggerSource(RolloutSource):
    """The reference policy labels every state of an episode, whether it or the model plays that episode."""

    needs_answers = False

    def learn_from(self, player: Player, tasks: Sequence[Task], step: int) -> Step:
        share = self.recipe.model_share if step >= _DEMONSTRATED_SHARE * self.steps else 0
        by_model = math.ceil((share or 0) * len(tasks))
        plays = (_label(player, task, index < by_model) for index, task in enumerate(tasks))
        played = sorted(self.split.play_all(player.backend, plays), key=lambda each: each.episode.task.id)
        sound = [each for each in played if each.episode.reward is not None]
        for episode, is_models, _ in played:
            task, faults = episode.task, [episode.fault] if episode.fault else []
            self.report_faults(task, faults, has_sound_episode=not faults)
            if not (faults or is_models or episode.success):
                message = (
                    f"task {task.id} ({task.where}): the reference policy earns only {episode.reward:g}, "
                    "which is below _success_reward"
                )
                warnings.warn(message, EnvironmentFaultWarning, stacklevel=1)
        labels = [[self.tokenizer.turns(state) for state in each.states] for each in sound]
        if not all(map(all, labels)):
            limit = f"{self.tokenizer.max_length:,} tokens (max_length, or the model's context)"
            warnings.warn(f"skipping the reference policy's turns that are longer than {limit}", stacklevel=1)
        outcomes = ((each.episode.reward or 0.0, each.episode.success) for each in sound if each.by_model)
        metrics = reward_metrics(outcomes) | {"faults": len(played) - len(sound)}
        groups = []
        for (episode, *_), states in zip(sound, labels, strict=True):
            turns = [turn for state in states for turn in state]
            groups.append([TurnSequence(turns, turns, episode.task.row, episode.reward, advantage=0.0)])
        return Step(groups, metrics=metrics)


def _label(player: Player, task: Task, by_model: bool) -> Routine[_Labelled]:
    states: list[Conversation] = []

    def source(episode: Episode, request: TurnRequest) -> Routine[Response | None]:
        if (label := episode.reference_turn()) is None:
            return None
        seen = episode.conversation
        context = tuple(replace(each, context_only=each.role == "assistant") for each in seen.messages)
        calls = tuple(Call(**call) for call in label["function_calls"])
        states.append(replace(seen, messages=(*context, Message("assistant", label["text"], calls))))
        return (yield from player.sample(episode, request))[0] if by_model else label

    return _Labelled((yield from player.play(task, 0, source)), by_model, states)


def _sequence(
    group: Group, rollout: Rollout, turns: Sequence[TokenizedTurn], chosen: Collection[TokenizedTurn]
) -> TurnSequence:
    rewards, advantage = np.array([each.reward for each in group.rollouts]), 0.0
    if group.rewards_differ:
        advantage = (rollout.reward - rewards.mean()) / (rewards.std(ddof=1) + _LEAST_SPREAD)
    return TurnSequence(turns, chosen, group.task.row, rollout.reward, advantage)


def _tokenized(turns: Sequence[SampledTurn]) -> list[TokenizedTurn]:
    """The very tokens that were sampled. Rendering a turn again could split its text differently."""
    return [joined_turn(turn.prompt, turn.tokens) for turn in turns]


def _constrained(turn: SampledTurn) -> ConstrainedTurn:
    """Of a cut answer only the decision not to call counts, and not its first word."""
    masks = np.stack(turn.masks[:1] if turn.is_cut else turn.masks)
    free = np.flatnonzero([only_token(mask) is None for mask in masks])
    ids = joined_turn(turn.prompt, turn.tokens).ids
    return ConstrainedTurn(ids, len(turn.prompt), free, masks[free], decision_only=turn.is_cut)
