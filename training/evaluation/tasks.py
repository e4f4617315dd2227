"""Evaluates a model on tasks: plays each one's episodes in an environment, and gives a record of each."""

import hashlib
import json
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from needle.agent.backends.routines import Routine, run_routines
from needle.agent.results import jsonable
from needle.training.environments.environment import MAX_INSTANCES, Environment
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import Task, is_bfcl_multi_turn, read_tasks
from needle.training.evaluation.cases import draw
from needle.training.evaluation.earlier_runs import rescore_tasks
from needle.training.evaluation.folder import TASK_EPISODES, TASK_FORMAT
from needle.training.evaluation.job import Job, Plan
from needle.training.evaluation.result import Evaluation
from needle.training.evaluation.scores import Record
from needle.training.evaluation.unscored import ENDPOINT_ERROR, FAULT, unscored_entry


def evaluate_tasks(
    job: Job, environment: Environment, max_steps: int, confirm_below: float | None
) -> Evaluation:
    tasks = read_tasks(job.data)
    environment.check_pinned(job.selector)
    digests = [_task_digest(task) for task in tasks]

    def play(index: int) -> Routine[Record]:
        number, sample = divmod(index, job.samples)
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

    def play_all(left: np.ndarray) -> Generator[Record, None, None]:
        # The samples of a task are neighbours, so that they are in one batch and share their prompt.
        at_once = environment.setting("max_instances", MAX_INSTANCES)
        yield from run_routines(job.backend, map(play, np.flatnonzero(left).tolist()), at_once)

    plan = Plan(
        format=TASK_FORMAT,
        sha256=_sha256([digests, [task.system for task in tasks]]),
        options={
            "environment": f"{environment.name} (code {environment.code_identity[:12]})",
            "samples": job.samples,
            "max_steps": max_steps,
            "confirm_below": confirm_below,
        },
        draws=np.array([draw(job.seed, task.id) for task in tasks], np.uint64),
        strata=np.array([task.category for task in tasks]) if is_bfcl_multi_turn(job.data) else None,
        rows=[task.row for task in tasks],
        players={TASK_EPISODES: play_all},
        upgrade=partial(rescore_tasks, environment=environment),
    )
    return job.run(plan)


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
