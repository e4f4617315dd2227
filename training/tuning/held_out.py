"""Score weights on held-out rows or tasks with the agent's own decoder."""

import warnings
from collections.abc import Sequence
from statistics import fmean

from needle.agent.backends.protocol import TurnOptions
from needle.agent.catalogue import Catalogue
from needle.agent.loaded_model import LoadedModel
from needle.agent.retrieval import Selector
from needle.errors import DataError
from needle.training.data import Example
from needle.training.data.families import families
from needle.training.environments.episode import Episode
from needle.training.evaluation.cases import case_of
from needle.training.evaluation.metrics import Metrics, Values, estimate, measure
from needle.training.evaluation.rows import score_rows
from needle.training.evaluation.scores import RATES
from needle.training.evaluation.summary import summarise, summarise_tasks
from needle.training.evaluation.tasks import episode_record
from needle.training.tuning.calibration import fit_calibration
from needle.training.tuning.progress import HeldOutResult
from needle.training.tuning.recipe import EpisodeSettings
from needle.training.tuning.result import EnvironmentFaultWarning
from needle.training.tuning.scores import SELECTS
from needle.training.tuning.served import backend_on
from needle.training.tuning.tasks import TaskSplit

_MIN_NEW_TOKENS = 256


def score_tasks(
    model: LoadedModel,
    split: TaskSplit,
    selector: Selector,
    settings: EpisodeSettings,
    metrics: Metrics,
    select: str | None,
) -> HeldOutResult:
    """One greedy episode of each held-out task. No turn has a label, so nothing can be calibrated."""
    backend, limits = backend_on(model, split.max_context), (settings.max_steps, settings.tool_timeout)
    episodes = [Episode(split.environment, task) for task in split.held_out]
    options = TurnOptions(settings.max_new_tokens)
    # A question that nobody can answer would fail an episode whose calls were right.
    confirm_below = None if split.environment.answers_questions else 0
    plays = (each.play(backend, selector, options, *limits, confirm_below=confirm_below) for each in episodes)
    list(split.play_all(backend, plays))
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
    records = {each: episode_record(each) for each in rewards}
    overall = summarise_tasks(records.values(), samples=1)["overall"]
    outcomes = [[rewards[each], 1] if each in rewards else [0, 0] for each in episodes]
    result = HeldOutResult({name: overall[name] for name in ("success", "mean_reward")}, {}, outcomes)
    values = [
        [measure(metrics, each.task.row, records[each])] if each in records else [] for each in episodes
    ]
    return _with_metrics(result, values, metrics, select)


def score(
    model: LoadedModel,
    rows: list[Example],
    selector: Selector,
    longest_reply: int,
    catalogue: Catalogue | None = None,
    metrics: Metrics | None = None,
    select: str | None = None,
) -> HeldOutResult:
    """Weights with a scorer get no calibration, because its probability is their confidence."""
    cases, options = enumerate(map(case_of, rows)), row_options(longest_reply, catalogue)
    records = list(score_rows(cases, backend_on(model), selector, options, catalogue))
    related = families(rows)
    overall = summarise(records, [])["overall"]
    verdicts = [(turn["response"], turn["correct"]) for record in records for turn in record["turns"]]
    marks = {record["index"]: [turn["correct"] for turn in record["turns"]] for record in records}
    # Relatives are right or wrong together, so in a paired test they count as one row.
    grouped = ([mark for index in family for mark in marks[index]] for family in related)
    outcomes = [[sum(each), len(each)] for each in grouped]
    calibration = {} if model.scorer else fit_calibration(verdicts)
    result = HeldOutResult({name: overall[name] for name in RATES}, calibration, outcomes)
    if not metrics:
        return result
    values = {each["index"]: measure(metrics, rows[each["index"]].row, each) for each in records}
    return _with_metrics(result, [[values[index] for index in family] for family in related], metrics, select)


def _with_metrics(
    result: HeldOutResult, groups: Sequence[Sequence[Values]], metrics: Metrics, select: str | None
) -> HeldOutResult:
    """`groups` has the values of related rows. The outcomes become those of the metric `select`."""
    scores = result.scores | {
        name: estimate(row[name] for group in groups for row in group) for name in metrics
    }
    if select is None:
        return result._replace(scores=scores)
    scores[select][SELECTS] = True
    known = ([x for row in group for x in row[select] if x is not None] for group in groups)
    return result._replace(scores=scores, outcomes=[[fmean(each), 1] if each else [0, 0] for each in known])


def row_options(longest_reply: int, catalogue: Catalogue | None) -> TurnOptions:
    return TurnOptions(token_limit(longest_reply), read_only=catalogue.read_only if catalogue else {})


def token_limit(longest_reply: int) -> int:
    return max(_MIN_NEW_TOKENS, longest_reply + longest_reply // 2)
