"""The turns that the `imitate` recipe learns: a reference policy's, or the model's own successful ones."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from needle.agent.backends.protocol import TurnRequest
from needle.agent.backends.routines import Routine
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.decoding.response import Response
from needle.training.environments.episode import Episode
from needle.training.environments.group import Player
from needle.training.environments.tasks import Task
from needle.training.tuning.objective import Step
from needle.training.tuning.result import EnvironmentFaultWarning
from needle.training.tuning.rollouts import RolloutSchedule, reward_metrics, tokenized

# Until it has learned the outline of the task, the model's states are ones that it will soon stop reaching.
_DEMONSTRATED_SHARE = 0.25  # of the steps


class _Labelled(NamedTuple):
    episode: Episode
    by_model: bool
    states: list[Conversation]  # each ends with the reference policy's turn, which is its only target


class DaggerSchedule(RolloutSchedule):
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
        turns = [self.tokenizer.turns(state) for each in sound for state in each.states]
        if not all(turns):
            limit = f"{self.tokenizer.max_length:,} tokens (max_length, or the model's context)"
            warnings.warn(f"skipping the reference policy's turns that are longer than {limit}", stacklevel=1)
        outcomes = ((each.episode.reward or 0.0, each.episode.success) for each in sound if each.by_model)
        metrics = reward_metrics(outcomes) | {"faults": len(played) - len(sound)}
        return Step([turn for each in turns for turn in each], metrics)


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


class SelfImitationSchedule(RolloutSchedule):
    """Without a reference policy, each task gives its best episode, if that succeeded."""

    needs_successes = True

    def learn_from(self, player: Player, tasks: Sequence[Task], step: int) -> Step:
        groups, metrics = self.sample_groups(player, tasks)
        solved = [group for group in groups if group.samples and group.best.success]
        return Step([tokenized(turn) for group in solved for turn in group.worth_imitating], metrics)
