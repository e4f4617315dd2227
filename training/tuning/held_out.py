"""Score weights on held-out rows or tasks with the agent's own decoder, and calibrate their confidence."""

import math
import warnings
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from needle.agent.backend import TurnOptions
from needle.agent.choosing.judge import Judge
from needle.agent.decoding.confidence import Calibration, log_odds
from needle.agent.decoding.response import Response
from needle.agent.fetch import LoadedModel
from needle.agent.local_backend import MAX_CONTEXT, LocalBackend
from needle.agent.retrieval import Selector
from needle.errors import DataError
from needle.model.engine import Engine
from needle.model.params import Params
from needle.training.data import Example
from needle.training.data.families import families
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import Task
from needle.training.evaluation.cases import case_of
from needle.training.evaluation.row_runner import score_rows
from needle.training.evaluation.summary import RATES, summarise
from needle.training.evaluation.task_runner import episode_record
from needle.training.evaluation.task_summary import summarise_tasks
from needle.training.tuning.judge_fitting import Refitted, refit, refit_on_episodes
from needle.training.tuning.progress import HeldOutResult
from needle.training.tuning.recipe import EpisodeSettings
from needle.training.tuning.result import EnvironmentFaultWarning
from needle.training.tuning.tasks import TaskSplit

_MIN_NEW_TOKENS = 256
_JUDGED_TASKS = 16
_PRIOR = np.array([4.0, 1.0])  # pulls the slope to 1 and the intercept to 0, which matters with few rows
_MIN_SLOPE = 0.2  # keeps the order of confidences, so a value that the grammar forced stays uncertain


def backend_on(
    start: LoadedModel, params: Params, judge: Judge | None = None, max_context: int = MAX_CONTEXT
) -> LocalBackend:
    """A backend that runs `params`, with a new engine because the old one's stored prefixes are stale."""
    backend = LocalBackend(max_context=max_context)
    engine = Engine(start.engine.config, params, start.engine.stop_ids)
    backend.model = replace(start, engine=engine, calibration={}, judge=judge)
    return backend


def score_tasks(
    start: LoadedModel,
    params: Params,
    judge: Judge | None,
    split: TaskSplit,
    selector: Selector,
    settings: EpisodeSettings,
) -> HeldOutResult:
    """One greedy episode of each held-out task. No turn has a label, so nothing can be calibrated."""
    backend = backend_on(start, params, judge, split.max_context)
    episodes = _played(split.held_out, backend, split, selector, settings)
    sound = [episode for episode in episodes if episode.reward is not None]
    faults = [f"task {each.task.id} ({each.task.where}): {each.fault}" for each in episodes if each.fault]
    if not sound:
        raise DataError(f"the environment failed on every held-out task, as on {faults[0]}")
    for fault in faults:
        warnings.warn(f"{fault}. The episode is not scored", EnvironmentFaultWarning, stacklevel=1)
    overall = summarise_tasks(map(episode_record, sound), samples=1)["overall"]
    outcomes = [[0, 0] if episode.reward is None else [episode.reward, 1] for episode in episodes]
    return HeldOutResult({name: overall[name] for name in ("success", "mean_reward")}, {}, outcomes)


def refit_judge_on_tasks(
    start: LoadedModel, params: Params, split: TaskSplit, selector: Selector, settings: EpisodeSettings
) -> Refitted:
    """The tasks are played without the judge, so that it learns from the calls that it would withdraw."""
    if not start.judge:
        return Refitted(None)
    backend = backend_on(start, params, max_context=split.max_context)
    tasks = split.train[:: math.ceil(len(split.train) / _JUDGED_TASKS)]
    solved = [
        each.conversation for each in _played(tasks, backend, split, selector, settings) if each.success
    ]
    return refit_on_episodes(start.judge, backend, selector, solved, _token_limit(settings.max_new_tokens))


def _played(
    tasks: list[Task], backend: LocalBackend, split: TaskSplit, selector: Selector, settings: EpisodeSettings
) -> list[Episode]:
    episodes = [Episode(split.environment, task) for task in tasks]
    limits = TurnOptions(settings.max_new_tokens), settings.max_steps, settings.tool_timeout
    list(split.play_all(backend, (episode.play(backend, selector, *limits) for episode in episodes)))
    return episodes


def score(
    start: LoadedModel,
    params: Params,
    judge: Judge | None,
    rows: list[Example],
    selector: Selector,
    longest_reply: int,
) -> HeldOutResult:
    backend, options = backend_on(start, params, judge), TurnOptions(_token_limit(longest_reply))
    records = list(score_rows(enumerate(map(case_of, rows)), backend, selector, options))
    overall = summarise(records, [])["overall"]
    verdicts = [(turn["response"], turn["correct"]) for record in records for turn in record["turns"]]
    marks = {record["index"]: [turn["correct"] for turn in record["turns"]] for record in records}
    # Relatives are right or wrong together, so in a paired test they count as one row.
    grouped = ([mark for index in family for mark in marks[index]] for family in families(rows))
    outcomes = [[sum(each), len(each)] for each in grouped]
    return HeldOutResult({name: overall[name] for name in RATES}, fit_calibration(verdicts), outcomes)


def refit_judge(
    start: LoadedModel, params: Params, rows: list[Example], selector: Selector, longest_reply: int
) -> Refitted:
    """Tuning changes the states that the judge reads, so it is fitted again on the training `rows`."""
    limit = _token_limit(longest_reply)
    return Refitted(start.judge and refit(start.judge, backend_on(start, params), selector, rows, limit))


def _token_limit(longest_reply: int) -> int:
    return max(_MIN_NEW_TOKENS, longest_reply + longest_reply // 2)


def fit_calibration(verdicts: list[tuple[Response, bool]]) -> Calibration:
    """From pairs of a response and its correctness."""
    calibration = {}
    for kind in "call", "respond":
        if pairs := [(r["confidence"], right) for r, right in verdicts if r["success"] and r["type"] == kind]:
            calibration[kind] = fit_platt_scaling(pairs)
    return calibration


def fit_platt_scaling(verdicts: list[tuple[float, bool]]) -> list[float]:
    """The slope and intercept on log-odds that best fit pairs of a confidence and its correctness."""
    odds = np.array([log_odds(confidence) for confidence, _ in verdicts])
    signs = np.array([1 if correct else -1 for _, correct in verdicts])

    def cost(line: np.ndarray) -> float:
        return np.logaddexp(0, -signs * (line[0] * odds + line[1])).sum() + _PRIOR @ (line - [1, 0]) ** 2 / 2

    return minimize(cost, [1.0, 0.0], bounds=[(_MIN_SLOPE, None), (None, None)]).x.round(4).tolist()
