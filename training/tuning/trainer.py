"""The training loop takes steps, scores the held-out rows, keeps the best weights and saves checkpoints."""

import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import jax

from needle.agent.decoding.confidence import Calibration
from needle.agent.judging.judge import Judge
from needle.errors import TrainingError
from needle.model.folder import RECORD, ModelFiles, replace_file
from needle.model.params import Params
from needle.training.tuning.backpropagation import PackedBatch, TrainableModel
from needle.training.tuning.checkpoints import Checkpoints
from needle.training.tuning.devices import is_leader, local, wait_for_all
from needle.training.tuning.folder import METRICS, TrainingFolder
from needle.training.tuning.logger import MetricsLogger
from needle.training.tuning.objective import Objective, Schedule
from needle.training.tuning.optimizer import Optimizer, TrainState, norm
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.scores import ranking_score, unit_of

Scorer = Callable[[Params, Judge | None], tuple[dict[str, Any], Calibration]]
JudgeFitter = Callable[[Params], Judge | None]


@dataclass
class Trainer:
    recipe: Recipe
    start: ModelFiles  # the weights that training starts from
    model: TrainableModel
    schedule: Schedule
    objective: Objective
    score: Scorer | None  # scores a model's parameters on the held-out rows, if there are any
    folder: TrainingFolder
    logger: MetricsLogger
    starting_judge: Judge | None = None
    fit_judge: JudgeFitter = lambda _: None

    def run(self) -> None:
        """Train from the folder's checkpoint, or else from the start, to the schedule's last step."""
        recipe, model, steps = self.recipe, self.model, self.schedule.steps
        evaluated = {math.ceil(steps * (part + 1) / recipe.evaluations) for part in range(recipe.evaluations)}
        optimizer = Optimizer(recipe, steps)
        with closing(Checkpoints(self.folder)) as checkpoints:
            initial = optimizer.start(model.method.start(model.frozen, recipe.seed))
            done, state = checkpoints.restore(model.devices.replicate(initial))
            del initial
            self._start_logging(done)
            for step in range(done + 1, steps + 1):
                gradients, metrics = self._gradients(state, step)
                # The state is saved only once its loss is known to be finite, so a checkpoint is always good.
                if step > 1 and (step - 1) % recipe.checkpoint_every == 0:
                    checkpoints.save(step - 1, state)
                state = optimizer.update(state, gradients) if gradients else optimizer.skip(state)
                del gradients
                rate = float(optimizer.rate(step - 1))
                self.logger.add({"event": "step", "step": step, **metrics, "learning_rate": rate})
                if step == steps or (step in evaluated and self.score):
                    self._keep_if_best(step, local(state.tuned))
        wait_for_all("trained")
        self.logger.add({"event": "end", "step": steps})

    def _start_logging(self, done: int) -> None:
        logger, schedule = self.logger, self.schedule
        if done > max((entry["step"] for entry in logger.entries), default=0):
            raise self.folder.damaged(METRICS, f"it ends before step {done:,}, which has a checkpoint")
        logger.resume(done)
        data = self.folder.settings()["data"]
        logger.say(
            f"{schedule.rows:,} {unit_of(data)} to train on and {data['held_out']:,} held out; "
            f"{schedule.steps:,} steps on {self.model.devices.count} {jax.default_backend()} device(s)"
            + (f", resuming after step {done:,}" if done else "")
        )
        if not logger.entries:
            logger.add({"event": "start", "step": 0, "steps": schedule.steps, "skipped": schedule.skipped})
        # Random weights write noise up to the token limit, so scoring them is slow and uninformative.
        if self.score and self.recipe.method != "scratch" and not self._evaluations():
            scores, _ = self.score(self.model.frozen, self.starting_judge)
            logger.add({"event": "evaluation", "step": 0, "scores": scores})
        logger.show_bar(done, schedule.steps)

    def _gradients(self, state: TrainState, step: int) -> tuple[Params | None, dict[str, float]]:
        started = time.perf_counter()
        turns, metrics = self.schedule.step(step - 1, state.tuned)
        if not turns:
            return None, {"loss": 0.0, **metrics, "tokens": 0, "seconds": _since(started)}
        batch = PackedBatch(self.model, state.tuned, turns)
        metrics = self.objective.loss(batch) | {"gradient_norm": float(norm(batch.gradients))} | metrics
        self._check_finite(step, *metrics.values())
        return batch.gradients, metrics | {"tokens": batch.tokens, "seconds": _since(started)}

    def _check_finite(self, step: int, *numbers: float) -> None:
        if not all(map(math.isfinite, numbers)):
            kept = f"{self.folder.path} keeps the last good checkpoint and the best weights, if it had any. "
            raise TrainingError(
                f"the loss is not finite at step {step}, so training stopped. "
                f"{kept if self.folder.has_progress() else ''}Try a lower learning_rate"
            )

    def _evaluations(self) -> dict[int, dict[str, Any]]:
        return {e["step"]: e["scores"] for e in self.logger.entries if e["event"] == "evaluation"}

    def _keep_if_best(self, step: int, tuned: Params) -> None:
        """A tie goes to the later step. The starting weights are not a candidate."""
        self._check_finite(step, float(norm(tuned)))
        params = self.model.method.inference_params(self.model.frozen, tuned)
        judge = self.fit_judge(params)
        if not self.score:
            self._save_weights(step, tuned, judge, None, {})
            return
        scores, calibration = self.score(params, judge)
        earlier = [ranking_score(other) for at, other in self._evaluations().items() if at]
        if ranking_score(scores) >= max(earlier, default=-math.inf):
            self._save_weights(step, tuned, judge, scores, calibration)
        self.logger.add({"event": "evaluation", "step": step, "scores": scores})

    def _save_weights(
        self,
        step: int,
        tuned: Params,
        judge: Judge | None,
        scores: dict[str, Any] | None,
        calibration: Calibration,
    ) -> None:
        if not is_leader():
            return
        start, settings = self.start, self.folder.settings()
        record = {
            "version": settings["version"],
            "base": {"name": start.base_name, "revision": start.revision, "sha256": start.base_fingerprint()},
            **{key: settings[key] for key in ("start", "recipe", "data")},
            "step": step,
            "scores": {"before": self._evaluations().get(0), "after": scores},
            "calibration": calibration,
            "least_support": start.record().get("least_support"),
        }
        self.model.method.write(self.folder.path, start, self.model.frozen, tuned)
        if judge:
            judge.write(self.folder.path)
        replace_file(self.folder.path / RECORD, json.dumps(record, indent=1).encode())


def _since(started: float) -> float:
    return round(time.perf_counter() - started, 3)
