"""The training loop takes steps, scores the held-out rows, keeps the best weights and saves checkpoints."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from needle.agent.decoding.confidence import Calibration
from needle.agent.loaded_model import LoadedModel
from needle.errors import TrainingError
from needle.model.files.folder import RECORD, ModelFiles, replace_file
from needle.model.params import Params
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.checkpoints import Checkpoints
from needle.training.tuning.devices import as_leader_decides, is_leader, local, wait_for_all
from needle.training.tuning.folder import METRICS, TrainingFolder
from needle.training.tuning.logger import MetricsLogger
from needle.training.tuning.losses import LOSSES
from needle.training.tuning.objective import Objective
from needle.training.tuning.optimizer import Optimizer, TrainState, norm
from needle.training.tuning.progress import (
    SOLVED,
    Event,
    HeldOutResult,
    Outcomes,
    best_score,
    is_rising,
    is_solved,
    is_worse,
)
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.refitting import Refitted
from needle.training.tuning.scorer_refitting import for_planned_rows
from needle.training.tuning.scores import Scores, ranking_score, unit_of
from needle.training.tuning.served import Served
from needle.training.tuning.source import Source

Evaluator = Callable[[LoadedModel], HeldOutResult]
Refitter = Callable[[LoadedModel], Refitted]


@dataclass
class Trainer:
    recipe: Recipe
    start: ModelFiles  # the weights that training starts from
    model: TrainableModel
    source: Source
    objective: Objective
    optimizer: Optimizer
    evaluate: Evaluator | None  # scores a model on the held-out rows, if there are any
    folder: TrainingFolder
    logger: MetricsLogger
    served: Served
    refit: Refitter

    def run(self) -> None:
        """Train from the folder's checkpoint, or else from the start, to the end of the last round."""
        recipe, model, optimizer, steps = self.recipe, self.model, self.optimizer, self.source.steps
        evaluated = {math.ceil(steps * (part + 1) / recipe.evaluations) for part in range(recipe.evaluations)}
        checkpoints = Checkpoints(self.folder, model.devices)
        initial = optimizer.start(model.method.start(model.frozen, recipe.seed))
        done, state = checkpoints.restore(model.devices.replicate(initial))
        del initial
        self._start_logging(done)
        for step in range(done + 1, steps * recipe.rounds + 1):
            gradients, metrics = self._gradients(state, step)
            # The state is saved only once its loss is known to be finite, so a checkpoint is always good.
            if step > 1 and (step - 1) % recipe.checkpoint_every == 0:
                checkpoints.save(step - 1, state)
            state = (
                optimizer.update(state, gradients, metrics["loss"]) if gradients else optimizer.skip(state)
            )
            del gradients
            self.logger.add({"event": "step", "step": step, **metrics, **optimizer.metrics(step - 1)})
            place = (step - 1) % steps + 1  # in its round
            has_solved = is_solved(self.logger.entries)
            if place == steps or has_solved or (place in evaluated and self.evaluate):
                self._keep_if_best(step, local(state.tuned))
            if has_solved:
                self.logger.say(SOLVED)
                break
            if place == steps and not self._goes_on(step):
                break
        wait_for_all("trained")
        self.logger.add({"event": "end", "step": step})

    def _goes_on(self, step: int) -> bool:
        """Whether another round follows the one that ends at `step`."""
        steps, rounds = self.source.steps, self.recipe.rounds
        if rounds == 1 or not as_leader_decides(is_rising(self._evaluations(), step - steps)):
            return False
        if step == steps * rounds:
            self.logger.say(f"the held-out score still rose in the last of {rounds} rounds: try more rounds")
            return False
        self.logger.say(f"the held-out score may rise further: round {step // steps + 1} of at most {rounds}")
        self.logger.extend_bar(step + steps)
        return True

    def _start_logging(self, done: int) -> None:
        logger, source = self.logger, self.source
        if done > max((entry["step"] for entry in logger.entries), default=0):
            raise self.folder.damaged(METRICS, f"it ends before step {done:,}, which has a checkpoint")
        logger.resume(done)
        data = self.folder.settings()["data"]
        logger.say(
            f"{source.rows:,} {unit_of(data)} to train on and {data['held_out']:,} held out; "
            f"{source.steps:,} steps on {self.model.devices.count} {jax.default_backend()} device(s)"
            + (f", resuming after step {done:,}" if done else "")
        )
        if not logger.entries:
            logger.add({"event": "start", "step": 0, "steps": source.steps, "skipped": source.skipped})
        # Random weights write noise up to the token limit, so scoring them is slow and uninformative.
        if self.evaluate and self.recipe.method != "scratch" and not self._evaluations():
            scores, _, outcomes = self.evaluate(self.served.start)
            logger.add({"event": "evaluation", "step": 0, "scores": scores, "outcomes": outcomes})
        logger.show_bar(done, (done // source.steps + 1) * source.steps)

    def _gradients(self, state: TrainState, step: int) -> tuple[Params | None, dict[str, float]]:
        started = time.perf_counter()
        data = self.source.step(step - 1, state.tuned)
        if not data.turns:
            return None, {"loss": 0.0, **data.metrics, "tokens": 0, "seconds": _since(started)}
        gradients, metrics = self.objective.gradients(state.tuned, data)
        metrics |= {"gradient_norm": float(norm(gradients))} | data.metrics
        self._check_finite(step, *metrics.values())
        return gradients, metrics | {"seconds": _since(started)}

    def _check_finite(self, step: int, *numbers: float) -> None:
        if not all(map(math.isfinite, numbers)):
            kept = f"{self.folder.path} keeps the last good checkpoint and the best weights, if it had any. "
            own = ", or leave padding out of your loss with where=batch.mask, since 0 times infinity is NaN"
            raise TrainingError(
                f"the loss or its gradient is not finite at step {step}, so training stopped. "
                f"{kept if self.folder.has_progress() else ''}Try a lower learning rate"
                f"{'' if self.objective.loss in LOSSES.values() else own}"
            )

    def _evaluations(self) -> list[Event]:
        return [entry for entry in self.logger.entries if entry["event"] == "evaluation"]

    def _at_start(self) -> Event:
        return next((each for each in self._evaluations() if not each["step"]), {})

    def _is_worse(self, outcomes: Outcomes, evaluate: Evaluator) -> bool:
        if not (start := self._at_start()):
            return False
        if len(before := start.get("outcomes", ())) != len(outcomes):  # an earlier release stored none
            before = evaluate(self.served.start).outcomes
        return is_worse(outcomes, before)

    def _keep_if_best(self, step: int, tuned: Params) -> None:
        """A tie goes to the later step. The starting weights are kept only while all others are worse."""
        self._check_finite(step, float(norm(tuned)))
        model = self.served.tuned(tuned)
        refitted = self.refit(for_planned_rows(model) if self.recipe.planned else model)
        if not self.evaluate:
            self._save_weights(step, tuned, refitted, None, {})
            return
        scores, calibration, outcomes = self.evaluate(refitted.model)
        worse = self._is_worse(outcomes, self.evaluate)
        best = best_score(self._evaluations())
        if not worse and ranking_score(scores) >= best:
            self._save_weights(step, tuned, refitted, scores, calibration)
        elif best == -math.inf:
            start, unchanged = self.served.start, self.model.method.start(self.model.frozen, self.recipe.seed)
            calibration = {} if start.scorer else start.calibration
            self._save_weights(0, unchanged, Refitted(start), self._at_start()["scores"], calibration)
        self.logger.add(
            {"event": "evaluation", "step": step, "scores": scores, "outcomes": outcomes, "worse": worse}
        )

    def _save_weights(
        self, step: int, tuned: Params, refitted: Refitted, scores: Scores | None, calibration: Calibration
    ) -> None:
        if not is_leader():
            return
        start, settings = self.start, self.folder.settings()
        record: dict[str, Any] = {
            "version": settings["version"],
            "base": {"name": start.base_name, "revision": start.revision, "sha256": start.base_fingerprint()},
            **{key: settings[key] for key in ("start", "recipe", "data", "code") if key in settings},
            "step": step,
            "scores": {"before": self._at_start().get("scores"), "after": scores},
            "calibration": calibration,
            "least_support": start.record().get("least_support"),
            **({"judge": refitted.verdicts} if refitted.verdicts else {}),
        }
        with self.folder.replacing_files() as draft:
            self.model.method.write(draft, start, self.model.frozen, tuned)
            for part in refitted.model.judge, refitted.model.scorer:
                if part:
                    part.write(draft)
            replace_file(draft / RECORD, json.dumps(record, indent=1).encode())


def _since(started: float) -> float:
    return round(time.perf_counter() - started, 3)
