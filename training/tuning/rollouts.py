"""The base of the sources that play a batch of tasks with the current weights at every step."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from needle.agent.backends.protocol import TurnOptions
from needle.errors import DataError
from needle.model.engine.request import Sampling
from needle.model.params import Params
from needle.training.environments.group import Group, Player, sample_group
from needle.training.environments.tasks import Task
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.batch_order import BatchOrder
from needle.training.tuning.devices import local
from needle.training.tuning.kl_penalty import PenaltySource
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.result import EnvironmentFaultWarning
from needle.training.tuning.rows import TurnTokenizer
from needle.training.tuning.scores import EARLY_STEPS
from needle.training.tuning.served import Served, backend_on
from needle.training.tuning.source import Step, TurnSequence
from needle.training.tuning.success_threshold import check_threshold
from needle.training.tuning.tasks import TaskSplit

_MOST_FAULTY_TASKS = 16  # in a row, after which the environment is taken to be broken


class RolloutSource:
    """A subclass says which sequences come of each group of episodes, or else how the tasks are played."""

    skipped = 0
    needs_answers = True  # whether the model's last words are trained on, even if the reward ignores them
    needs_successes = False  # whether it learns only from episodes that succeeded

    def __init__(
        self,
        split: TaskSplit,
        served: Served,
        model: TrainableModel,
        tokenizer: TurnTokenizer,
        recipe: Recipe,
    ):
        self.recipe, self.episodes, self.tokenizer = recipe, recipe.episodes(), tokenizer
        self.split, self._served = split, served
        self._order = BatchOrder([list(range(len(split.train)))], recipe)
        self.rows, self.steps = len(split.train), self._order.steps
        self._penalty = PenaltySource([], tokenizer, model.starting_states, recipe)
        self._cuts_answers = not (self.needs_answers or split.environment.reads_answers)
        self._faulty_in_a_row = 0
        self._outcomes: set[tuple[float, bool]] = set()  # each reward so far, and whether it succeeded

    def sequences(self, group: Group) -> list[TurnSequence]:
        raise NotImplementedError

    def step(self, step: int, tuned: Params) -> Step:
        tasks = [self.split.train[index] for index in self._order.batch(step)]
        played = self.learn_from(self._player(step, tuned), tasks, step)
        if step + 1 == min(EARLY_STEPS, self.steps):
            check_threshold(self.split.environment, self._outcomes, self.needs_successes)
        # With only the penalty to follow, Adam would take a full step back towards the starting model.
        return replace(played, penalty_turns=self._penalty.turns(step)) if played.turns else played

    def learn_from(self, player: Player, tasks: Sequence[Task], step: int) -> Step:
        """The metrics are of all groups, and their rewards are those of the independent samples."""
        plays = (sample_group(player, task, self.episodes.samples, self.episodes.branches) for task in tasks)
        groups = sorted(self.split.play_all(player.backend, plays), key=lambda group: group.task.id)
        for group in groups:
            self.report_faults(group.task, group.faults, has_sound_episode=bool(group.samples))
        self._outcomes |= {(each.reward, each.success) for group in groups for each in group.rollouts}
        samples = [rollout for group in groups for rollout in group.samples]
        equal = [group for group in groups if group.samples and not group.rewards_differ]
        solved = sum(group.samples[0].success for group in equal)
        metrics = reward_metrics((each.reward, each.success) for each in samples) | {
            "groups": len(groups),
            "solved_groups": solved,
            "failed_groups": len(equal) - solved,
            "explored_groups": sum(group.found is not None for group in groups),
            "faults": sum(len(group.faults) for group in groups),
        }
        return Step([self.sequences(group) for group in groups if self._fits(group)], metrics=metrics)

    def report_faults(self, task: Task, faults: Sequence[str], has_sound_episode: bool) -> None:
        self._faulty_in_a_row = 0 if has_sound_episode else self._faulty_in_a_row + 1
        if self._faulty_in_a_row >= min(_MOST_FAULTY_TASKS, 2 * self.rows - 1, self.rows * self.steps):
            raise DataError(
                f"the environment keeps failing, as on task {task.id} ({task.where}): {faults[0]}"
            )
        for fault in dict.fromkeys(faults):
            message = f"task {task.id} ({task.where}): {fault}. The episode is not trained on"
            warnings.warn(message, EnvironmentFaultWarning, stacklevel=1)

    def _fits(self, group: Group) -> bool:
        turns = (turn for rollout in group.rollouts for turn in rollout.turns)
        if all(len(turn.prompt) + len(turn.tokens) <= self.tokenizer.max_length for turn in turns):
            return True
        limit = f"longer than {self.tokenizer.max_length:,} tokens (max_length)"
        warnings.warn(f"skipping task {group.task.id} ({group.task.where}): it is {limit}", stacklevel=1)
        return False

    def _player(self, step: int, tuned: Params) -> Player:
        settings = self.episodes
        seed = int(np.random.default_rng([self.recipe.seed, step]).integers(2**31))
        # Withdrawing or replacing a call would change the sampled turn, which training could not credit.
        model = replace(self._served.tuned(local(tuned)), least_support=None, judge=None, scorer=None)
        return Player(
            self.split.environment,
            backend_on(model, self.split.max_context),
            model.format,
            self.tokenizer.selector,
            TurnOptions(settings.max_new_tokens, sampling=Sampling(settings.temperature), seed=seed),
            settings.max_steps,
            settings.tool_timeout,
            self._cuts_answers,
        )


def reward_metrics(outcomes: Iterable[tuple[float, bool]]) -> dict[str, float]:
    """The mean reward and the share of successes, if there was any episode."""
    columns = zip(*outcomes, strict=True)
    return dict(zip(("reward", "success"), map(fmean, columns), strict=False))
