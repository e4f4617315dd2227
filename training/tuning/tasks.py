"""Read the tasks of a run that trains in an environment, and split off the held-out ones."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from needle.agent.backends.local import MAX_CONTEXT
from needle.agent.backends.protocol import Backend
from needle.agent.backends.routines import Routine, run_routines
from needle.training.environments.environment import MAX_INSTANCES, Environment
from needle.training.environments.tasks import Task, read_tasks, refuse_training
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import comparable_fields, refuse_test_data
from needle.training.tuning.splitting import held_out_indices

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class TaskSplit:
    environment: Environment
    train: list[Task]
    held_out: list[Task]

    @property
    def max_context(self) -> int:
        return self.environment.setting("max_context", MAX_CONTEXT)

    def play_all(self, backend: Backend, plays: Iterable[Routine[_Value]]) -> Iterator[_Value]:
        """Run episodes side by side, but no more of them than the environment allows."""
        return run_routines(backend, plays, self.environment.setting("max_instances", MAX_INSTANCES))

    def identity(self) -> dict[str, Any]:
        """The counts, the environment's name and hashes of the tasks and the code, for a resumed run."""
        digest = hashlib.sha256()
        for task in *self.train, *self.held_out:
            digest.update(_fingerprint(task).encode())
        counts = {"rows": len(self.train), "held_out": len(self.held_out)}
        environment = {"environment": self.environment.name, "code": self.environment.code_identity}
        return counts | {"sha256": digest.hexdigest()} | environment


def read_task_split(
    data: Any, eval_data: Any, environment: Environment, system: str | None, recipe: Recipe
) -> TaskSplit:
    def read(source: Any) -> list[Task]:
        refuse_test_data(source)
        tasks = read_tasks(source)
        refuse_training(task.row for task in tasks)  # BFCL's tasks may have been saved to a file
        return [replace(task, system=task.system or system) for task in tasks]

    tasks = read(data)
    if eval_data is not None:
        return TaskSplit(environment, tasks, read(eval_data))
    fingerprints, equal = list(map(_fingerprint, tasks)), defaultdict(list)
    for index, fingerprint in enumerate(fingerprints):
        equal[fingerprint].append(index)
    chosen = held_out_indices(equal.values(), fingerprints, recipe)
    train = [task for index, task in enumerate(tasks) if index not in chosen]
    return TaskSplit(environment, train, [tasks[index] for index in sorted(chosen)])


def _fingerprint(task: Task) -> str:
    """Tasks often have one query and differ only in their state, so every field but the id counts."""
    return json.dumps([task.system, comparable_fields(task.row)], sort_keys=True)
