"""Score weights on held-out rows or tasks with the agent's own decoder, and calibrate their confidence."""

import warnings

import numpy as np
from scipy.optimize import minimize

from needle.agent.backends.protocol import TurnOptions
from needle.agent.catalogue import Catalogue
from needle.agent.decoding.confidence import Calibration, log_odds
from needle.agent.decoding.response import Response
from needle.agent.loaded_model import LoadedModel
from needle.agent.retrieval import Selector
from needle.errors import DataError
from needle.training.data import Example
from needle.training.data.families import families
from needle.training.environments.episode import Episode
from needle.training.evaluation.cases import case_of
from needle.training.evaluation.row_runner import score_rows
from needle.training.evaluation.summary import RATES, summarise
from needle.training.evaluation.task_runner import episode_record
from needle.training.evaluation.task_summary import summarise_tasks
from needle.training.tuning.progress import HeldOutResult
from needle.training.tuning.recipe import EpisodeSettings
from needle.training.tuning.result import EnvironmentFaultWarning
from needle.training.tuning.served import backend_on
from needle.training.tuning.tasks import TaskSplit

_MIN_NEW_TOKENS = 256
_PRIOR = np.array([4.0, 1.0])  # pulls the slope to 1 and the intercept to 0, which matters with few rows
_MIN_SLOPE = 0.2  # keeps the order of confidences, so a value that the grammar forced stays uncertain


def score_tasks(
    model: LoadedModel, split: TaskSplit, selector: Selector, settings: EpisodeSettings
) -> HeldOutResult:
    """One greedy episode of each held-out task. No turn has a label, so nothing can be calibrated."""
    backend, limits = backend_on(model, split.max_context), (settings.max_steps, settings.tool_timeout)
    episodes = [Episode(split.environment, task) for task in split.held_out]
    options = TurnOptions(settings.max_new_tokens)
    list(split.play_all(backend, (each.play(backend, selector, options, *limits) for each in episodes)))
    rewards = {each: each.reward for each in episodes if each.reward is not None}
    faults = {
        each: f"task {each.task.id} ({each.task.where}): {each.fault}" for each in episodes if each.fault
    }
    if not rewards:
        raise DataError(f"the environment failed on every held-out task, as on {next(iter(faults.values()))}")
    for episode, fault in faults.items():
        # Weights must not score better by breaking the environment on the tasks that they would fail.
        if is_failure := episode.may_have_caused_fault(*limits):
            rewards[episode] = min(0.0, *rewards.values())
        fate = "counts as failed" if is_failure else "is not scored"
        warnings.warn(f"{fault}. The episode {fate}", EnvironmentFaultWarning, stacklevel=1)
    overall = summarise_tasks(map(episode_record, rewards), samples=1)["overall"]
    outcomes = [[rewards[each], 1] if each in rewards else [0, 0] for each in episodes]
    return HeldOutResult({name: overall[name] for name in ("success", "mean_reward")}, {}, outcomes)


def score(
    model: LoadedModel,
    rows: list[Example],
    selector: Selector,
    longest_reply: int,
    catalogue: Catalogue | None = None,
) -> HeldOutResult:
    """Weights with a scorer get no calibration, because its probability is their confidence."""
    cases, options = enumerate(map(case_of, rows)), row_options(longest_reply, catalogue)
    records = list(score_rows(cases, backend_on(model), selector, options, catalogue))
    overall = summarise(records, [])["overall"]
    verdicts = [(turn["response"], turn["correct"]) for record in records for turn in record["turns"]]
    marks = {record["index"]: [turn["correct"] for turn in record["turns"]] for record in records}
    # Relatives are right or wrong together, so in a paired test they count as one row.
    grouped = ([mark for index in family for mark in marks[index]] for family in families(rows))
    outcomes = [[sum(each), len(each)] for each in grouped]
    calibration = {} if model.scorer else fit_calibration(verdicts)
    return HeldOutResult({name: overall[name] for name in RATES}, calibration, outcomes)


def row_options(longest_reply: int, catalogue: Catalogue | None) -> TurnOptions:
    return TurnOptions(token_limit(longest_reply), read_only=catalogue.read_only if catalogue else {})


def token_limit(longest_reply: int) -> int:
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
