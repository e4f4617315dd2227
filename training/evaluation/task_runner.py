"""Evaluates a model on tasks: plays each one's episodes in an environment, and writes a record of each."""

import hashlib
import json
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from needle.agent.backends.routines import Routine, run_routines
from needle.agent.results import jsonable
from needle.training.environments.environment import MAX_INSTANCES, Environment
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import Task, is_bfcl_multi_turn, read_tasks
from needle.training.evaluation.folder import TASK_EPISODES, TASK_FORMAT
from needle.training.evaluation.job import Job, draw
from needle.training.evaluation.task_result import TaskEvaluation
from needle.training.evaluation.unscored import ENDPOINT_ERROR, FAULT, unscored_entry


def evaluate_tasks(
    job: Job, environment: Environment, samples: int, max_steps: int, confirm_below: float | None
) -> TaskEvaluation:
    tasks = read_tasks(job.data)
    environment.check_pinned(job.selector)
    if samples > 1 and not job.options.sampling.temperature:
        warnings.warn("at temperature 0, the model writes the same turns in every sample", stacklevel=3)
    draws = np.array([draw(job.options.seed, task.id) for task in tasks], np.uint64)
    chosen = job.choose(
        draws, np.array([task.category for task in tasks]) if is_bfcl_multi_turn(job.data) else None
    )
    digests = [_task_digest(task) for task in tasks]
    sha256 = _sha256([digests, [task.system for task in tasks]])
    identity = f"{environment.name} (code {environment.code_identity[:12]})"
    with job.folder(
        TASK_FORMAT,
        sha256,
        chosen,
        environment=identity,
        samples=samples,
        max_steps=max_steps,
        confirm_below=confirm_below,
    ) as folder:
        # Episode number `index` is sample `index % samples` of task `index // samples`. The samples of a task
        # are neighbours, so that they are in one batch and share their prompt.
        left = np.flatnonzero(chosen.repeat(samples) & ~folder.recorded(TASK_EPISODES)).tolist()

        def play(index: int) -> Routine[dict[str, Any]]:
            number, sample = divmod(index, samples)
            task = replace(tasks[number], system=tasks[number].system or job.system)
            episode = yield from Episode(environment, task, sample).play(
                job.backend,
                job.selector,
                job.options,
                max_steps,
                job.tool_timeout,
                overlap=True,
                max_result_chars=job.max_result_chars,
                confirm_below=confirm_below,
            )
            record = {"index": index, **episode_record(episode), "task_sha256": digests[number]}
            if episode.reward is not None:
                return record
            cause, error = (FAULT, episode.fault) if episode.fault else (ENDPOINT_ERROR, episode.interruption)
            entry = unscored_entry(record | {"where": task.where}, "episode", cause, str(error))
            is_failure = episode.may_have_caused_fault(max_steps, job.tool_timeout)
            return entry | {"failed_episode": record} if is_failure else entry

        at_once = environment.setting("max_instances", MAX_INSTANCES)
        records = run_routines(job.backend, map(play, left), at_once)
        job.record(folder, TASK_EPISODES, records, int(chosen.sum()) * samples, len(left))
        return TaskEvaluation.finish(folder)


def episode_record(episode: Episode) -> dict[str, Any]:
    """What `summarise_tasks` and the report need of an episode. One with no reward counts as a failure."""
    return {
        "id": episode.task.id,
        "sample": episode.sample,
        "category": episode.task.category,
        "reward": episode.reward,
        "success": episode.success,
        "explanation": episode.explanation or episode.fault or "",
        "questions": episode.questions,
        "wrong_writes": episode.wrong_writes,
        "right_writes": episode.right_writes,
        "right_writes_questioned": episode.right_writes_questioned,
        "false_answer": episode.false_answer,
        "stop_reasons": episode.stop_reasons,
        "timeline": episode.timeline,
        "row": episode.to_row(),
    }


def _task_digest(task: Task) -> str:
    """It leaves out the system prompt, so that runs with two system prompts can be compared."""
    return _sha256(jsonable({name: value for name, value in task.row.items() if name != "system"}))


def _sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
