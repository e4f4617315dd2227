"""The training loop: steps, held-out scores, the best weights so far, and checkpoints."""

import json
import math
import shutil
import time
from contextlib import closing
from itertools import islice
from typing import Any

import jax

from needle.agent.fetch import load_model
from needle.agent.retrieval import Selector
from needle.errors import TrainingError
from needle.model.folder import RECORD, RECORD_VERSION, ModelFiles, replace_file
from needle.model.params import Params
from needle.training.recipe import Recipe
from needle.training.tuning import held_out
from needle.training.tuning.checkpoints import Checkpoints
from needle.training.tuning.course import Course
from needle.training.tuning.devices import Devices, is_leader, local, wait_for_all
from needle.training.tuning.folder import CHECKPOINTS, TrainingFolder
from needle.training.tuning.journal import Journal
from needle.training.tuning.methods import method_for
from needle.training.tuning.objective import Objective
from needle.training.tuning.optimizer import Optimizer, State, norm
from needle.training.tuning.packing import Turn
from needle.training.tuning.rows import Renderer, Split


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        split: Split,
        start: ModelFiles,
        selector: Selector,
        folder: TrainingFolder,
        journal: Journal,
    ):
        self._recipe, self._split, self._start = recipe, split, start
        self._selector, self._folder, self._journal = selector, folder, journal
        self._model = load_model(start, dtype=recipe.dtype)
        config, self._frozen = self._model.engine.config, self._model.engine.params
        self._method = method_for(recipe, config)
        self._devices = Devices(jax.devices())
        self._objective = Objective(
            self._method, self._frozen, recipe, self._devices, self._model.format.opening
        )
        renderer = Renderer(self._model.format, min(recipe.max_length, config.max_positions), selector)
        self._course = Course(split.train, renderer, recipe)
        self._optimizer = Optimizer(recipe, self._course.steps)

    def run(self) -> None:
        recipe, journal, steps = self._recipe, self._journal, self._course.steps
        evaluated = {math.ceil(steps * (part + 1) / recipe.evaluations) for part in range(recipe.evaluations)}
        with closing(Checkpoints(self._folder.path / CHECKPOINTS)) as checkpoints:
            start = self._optimizer.start(self._method.start(self._frozen, recipe.seed))
            done, state = checkpoints.restore(self._devices.replicate(start))
            del start
            self._open_journal(done)
            lessons = self._course.lessons(self._objective.references)
            journal.show_bar(done, steps)
            for step, turns in islice(enumerate(lessons, 1), done, steps):
                gradients, entry = self._measure(state, turns, step)
                self._check_finite(step, entry["loss"], entry["kl"], entry["gradient_norm"])
                # Saved only now that its loss is known, so that a checkpoint is always a good state.
                if step > 1 and (step - 1) % recipe.checkpoint_every == 0:
                    checkpoints.save(step - 1, state)
                state = self._optimizer.update(state, gradients)
                del gradients
                journal.add(entry)
                if step == steps or (step in evaluated and self._split.held_out):
                    self._keep_if_best(step, local(state.tuned))
        wait_for_all("trained")
        journal.add({"event": "end", "step": steps})
        if is_leader():
            shutil.rmtree(self._folder.path / CHECKPOINTS)

    def _open_journal(self, done: int) -> None:
        journal, course = self._journal, self._course
        journal.resume(done)
        journal.say(
            f"{course.rows:,} rows to train on and {len(self._split.held_out):,} held out; "
            f"{course.steps:,} steps on {self._devices.count} {jax.default_backend()} device(s)"
            + (f", resuming after step {done:,}" if done else "")
        )
        if not journal.entries:
            journal.add({"event": "start", "step": 0, "steps": course.steps, "skipped": course.skipped})
        # Random weights write noise up to the token limit, which is slow and says nothing.
        if self._split.held_out and self._recipe.method != "scratch" and not self._evaluations():
            journal.add({"event": "evaluation", "step": 0, "scores": self._score(self._frozen)[0]})

    def _measure(self, state: State, turns: list[Turn], step: int) -> tuple[Params, dict[str, Any]]:
        started = time.perf_counter()
        outcome = self._objective(state.tuned, turns)
        return outcome.gradients, {
            "event": "step",
            "step": step,
            "loss": float(outcome.loss),
            "kl": float(outcome.divergence),
            "gradient_norm": float(norm(outcome.gradients)),
            "learning_rate": float(self._optimizer.rate(step - 1)),
            "tokens": outcome.tokens,
            "seconds": round(time.perf_counter() - started, 3),
        }

    def _check_finite(self, step: int, *numbers: float) -> None:
        if not all(map(math.isfinite, numbers)):
            raise TrainingError(
                f"the loss is not finite at step {step}, so training stopped; {self._folder.path} keeps "
                "the last good checkpoint and the best weights so far. Try a lower learning_rate"
            )

    def _score(self, params: Params) -> tuple[dict[str, Any], Any]:
        return held_out.score(
            self._model, params, self._split.held_out, self._selector, self._course.longest_reply
        )

    def _evaluations(self) -> dict[int, dict[str, Any]]:
        return {e["step"]: e["scores"] for e in self._journal.entries if e["event"] == "evaluation"}

    def _keep_if_best(self, step: int, tuned: Params) -> None:
        """Of equal scores the later wins. The start does not compete."""
        self._check_finite(step, float(norm(tuned)))
        if not self._split.held_out:
            self._publish(step, tuned, None, {})
            return
        scores, calibration = self._score(self._method.served(self._frozen, tuned))
        rivals = [other["exact_match"]["value"] for at, other in self._evaluations().items() if at]
        if scores["exact_match"]["value"] >= max(rivals, default=0):
            self._publish(step, tuned, scores, calibration)
        self._journal.add({"event": "evaluation", "step": step, "scores": scores})

    def _publish(self, step: int, tuned: Params, scores: dict[str, Any] | None, calibration: Any) -> None:
        if not is_leader():
            return
        start, settings = self._start, self._folder.settings()
        record = {
            "version": RECORD_VERSION,
            "base": {"name": start.base_name, "revision": start.revision, "sha256": start.base_fingerprint()},
            **{key: settings[key] for key in ("start", "recipe", "data")},
            "step": step,
            "scores": {"before": self._evaluations().get(0), "after": scores},
            "calibration": calibration,
            "least_support": start.record().get("least_support"),
        }
        self._method.write(self._folder.path, start, self._frozen, tuned)
        replace_file(self._folder.path / RECORD, json.dumps(record, indent=1).encode())
