"""Runs an evaluation of any kind: chooses the rows, plays those that have no record, and stores each."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from needle.agent.backends.protocol import Backend, TurnOptions
from needle.agent.results import MAX_RESULT_CHARS, jsonable
from needle.agent.retrieval import Selector
from needle.errors import DataError
from needle.training.code_identity import code_identity
from needle.training.evaluation.earlier_runs import completed
from needle.training.evaluation.folder import EPISODES, RECORDS, SCORING, SETTINGS, RunFolder
from needle.training.evaluation.metrics import Metrics, measure
from needle.training.evaluation.result import Evaluation
from needle.training.evaluation.scores import Record
from needle.training.run_folders import environment


@dataclass(frozen=True)
class Plan:
    """All that differs between a run on rows and a run on tasks."""

    format: str
    sha256: str  # of the data
    options: dict[str, Any]  # those that only this kind of run has
    draws: np.ndarray  # [rows]: each row's random sort key
    strata: np.ndarray | None  # [rows]: each stratum gets an equal share of a limit
    rows: Sequence[Mapping[str, Any]]  # as the user gave them, for the user's metrics
    # For each file of records, what plays the samples that are true in bool [rows, samples].
    # The "index" of a record is its row's number * samples + its sample's number.
    players: dict[str, Callable[[np.ndarray], Generator[Record, None, None]]]
    upgrade: Callable[[RunFolder], None]  # gives the records of an earlier release today's scores


@dataclass(frozen=True)
class Job:
    data: Any
    backend: Backend
    selector: Selector
    options: TurnOptions
    metrics: Metrics
    samples: int
    tool_timeout: float | None
    max_result_chars: int
    system: str | None
    limit: int | None
    seed: int  # of the limit; that of sampling is in `options`
    shard: tuple[int, int] | None
    constrained: bool
    out: str | os.PathLike[str] | None
    progress: bool

    def run(self, plan: Plan) -> Evaluation:
        chosen = self._choose(plan.draws, plan.strata)
        folder = RunFolder(tempfile.mkdtemp(prefix="needle-eval-") if self.out is None else self.out)
        if self.out is None:
            weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
        with folder.writing(self._settings(plan, chosen), plan.upgrade):
            self._measure_stored(folder, plan)
            folder.forget_unscored()
            for name, play in plan.players.items():
                left = chosen[:, None] & ~folder.recorded(name).reshape(-1, self.samples)
                if left.any():
                    with closing(play(left)) as records, self._bar(records, name, chosen, left) as bar:
                        folder.append(name, bar if name == EPISODES else self._measure_new(bar, plan))
            self._warn_of_gaps(folder)
            return Evaluation.finish(folder)

    def _bar(self, records: Iterable[Record], name: str, chosen: np.ndarray, left: np.ndarray) -> Any:
        total, unit = int(chosen.sum()) * self.samples, "row" if name == RECORDS else "episode"
        done = total - int(left.sum())
        # Rows finish in bursts, so the mean rate predicts the time left better than the recent one.
        return tqdm(records, total=total, initial=done, unit=unit, smoothing=0, disable=not self.progress)

    def _choose(self, draws: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
        """bool [rows]: the rows to run. A larger limit contains every smaller one with the same seed."""
        order = np.argsort(draws)
        if strata is not None:
            rank = np.empty(len(draws), int)
            for stratum in np.unique(strata):
                members = strata[order] == stratum
                rank[members] = np.arange(members.sum())
            order = order[np.argsort(rank, kind="stable")]
        sample = np.sort(order[: self.limit])
        chosen = np.zeros(len(draws), bool)
        chosen[sample[self.shard[0] - 1 :: self.shard[1]] if self.shard else sample] = True
        return chosen

    def _measure_stored(self, folder: RunFolder, plan: Plan) -> None:
        """A metric may read anything, so it is worked out anew whenever it is given. The others stay."""
        if not self.metrics:
            return
        settings, name = folder.settings(), next(iter(plan.players))
        code = settings.get("metrics", {}) if folder.recorded(name).any() else {}
        folder.rewrite(name, (self._measured(record, plan) for record in folder.read(name)))
        code |= {metric: code_identity(function) for metric, function in self.metrics.items()}
        folder.write_json(SETTINGS, settings | {"metrics": code})

    def _warn_of_gaps(self, folder: RunFolder) -> None:
        for name in folder.settings().get("metrics", {}).keys() - self.metrics.keys():
            known = [name in record.get("metrics", {}) for record in folder.counted()]
            if any(known) and not all(known):
                gap = f"has {name} for only {sum(known):,} of its {len(known):,} records"
                warnings.warn(f"{folder.path} {gap}: give that metric again to complete it", stacklevel=1)

    def _measure_new(self, records: Iterable[Record], plan: Plan) -> Iterator[Record]:
        for record in records:
            try:
                if "failed_episode" in record:
                    record["failed_episode"] = self._measured(record["failed_episode"], plan)
                elif "cause" not in record:
                    record = self._measured(record, plan)
            except DataError:
                yield record  # the model's work is stored, although the metric stops the run
                raise
            yield record

    def _measured(self, record: Record, plan: Plan) -> Record:
        if not self.metrics:
            return record
        values = measure(self.metrics, plan.rows[record["index"] // self.samples], completed(record))
        return record | {"metrics": record.get("metrics", {}) | values}

    def _settings(self, plan: Plan, chosen: np.ndarray) -> dict[str, Any]:
        source = os.fspath(self.data) if isinstance(self.data, str | os.PathLike) else "rows given in Python"
        options, chars = self.options, self.max_result_chars
        return {
            "format": plan.format,
            "version": 2 if RECORDS in plan.players and self.samples > 1 else 1,
            "weights": self.backend.identity,
            "data": {"source": source, "rows": len(chosen), "sha256": plan.sha256},
            "options": {
                "scoring": SCORING,  # as an option, it also keeps an earlier Needle from adding to the run
                "system": self.system,
                "limit": self.limit,
                "seed": self.seed,
                "shard": self.shard and list(self.shard),
                **plan.options,
                "constrained": self.constrained,
                "quantize": self.backend.identity.get("quantize"),
                "max_new_tokens": options.max_new_tokens,
                # A default is stored as null, so that it matches runs that have no such key.
                "sampling_seed": None if options.seed == self.seed else options.seed,
                "temperature": options.sampling.temperature or None,
                "top_k": options.sampling.top_k,
                "top_p": options.sampling.top_p,
                "candidates": options.candidates,
                "thinking_budget": options.thinking_budget or None,
                "tool_timeout": jsonable(self.tool_timeout),  # it may be infinite
                "max_result_chars": None if chars == MAX_RESULT_CHARS else chars,
                "max_tools": self.selector.max_tools,
                "pinned_tools": list(self.selector.pinned_tools) or None,
            },
            "rows": int(chosen.sum()),
            "environments": [environment()],
        }
