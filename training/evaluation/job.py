"""What every kind of evaluation has in common: a model, a choice of rows, and a folder for the records."""

import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from needle.agent.backends.protocol import Backend, TurnOptions
from needle.agent.results import MAX_RESULT_CHARS, jsonable
from needle.agent.retrieval import Selector
from needle.training.evaluation.folder import RECORDS, SCORING, RunFolder, Upgrade
from needle.training.run_folders import environment


@dataclass(frozen=True)
class Job:
    data: Any
    backend: Backend
    selector: Selector
    options: TurnOptions
    tool_timeout: float | None
    max_result_chars: int
    system: str | None
    limit: int | None
    shard: tuple[int, int] | None
    constrained: bool
    quantize: str | None
    out: str | os.PathLike[str] | None
    progress: bool

    def choose(self, draws: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
        """bool [rows]: the rows to run, from each row's `draw`. Each stratum gets an equal share of a limit.

        A larger sample contains every smaller one with the same seed.
        """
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

    @contextmanager
    def folder(
        self, run_format: str, sha256: str, chosen: np.ndarray, upgrade: Upgrade | None = None, **own: Any
    ) -> Iterator[RunFolder]:
        """Starts or resumes the run. `own` are the options that only this kind of run has."""
        is_named = isinstance(self.data, str | os.PathLike)
        source = os.fspath(self.data) if is_named else "rows given in Python"
        sampling = self.options.sampling
        settings = {
            "format": run_format,
            "weights": self.backend.identity,
            "data": {"source": source, "rows": len(chosen), "sha256": sha256},
            "options": {
                "scoring": SCORING,  # as an option, it also keeps an earlier Needle from adding to the run
                "system": self.system,
                "limit": self.limit,
                "seed": self.options.seed,
                "shard": self.shard and list(self.shard),
                **own,
                "constrained": self.constrained,
                "quantize": self.quantize,
                "max_new_tokens": self.options.max_new_tokens,
                # A default is stored as null, so that it matches runs that have no such key.
                "temperature": sampling.temperature or None,
                "top_k": sampling.top_k,
                "top_p": sampling.top_p,
                "candidates": self.options.candidates,
                "thinking_budget": self.options.thinking_budget or None,
                "tool_timeout": jsonable(self.tool_timeout),  # it may be infinite
                "max_result_chars": None
                if self.max_result_chars == MAX_RESULT_CHARS
                else self.max_result_chars,
                "max_tools": self.selector.max_tools,
                "pinned_tools": list(self.selector.pinned_tools) or None,
            },
            "rows": int(chosen.sum()),
            "environments": [environment()],
        }
        folder = RunFolder(tempfile.mkdtemp(prefix="needle-eval-") if self.out is None else self.out)
        if self.out is None:
            weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
        with folder.writing(settings, upgrade):
            yield folder

    def record(
        self, folder: RunFolder, name: str, records: Iterable[dict[str, Any]], total: int, left: int
    ) -> None:
        if not left:
            return
        unit = "row" if name == RECORDS else "episode"
        # Rows finish in bursts, so the mean rate predicts the time left better than the recent one.
        bar = tqdm(
            records, total=total, initial=total - left, unit=unit, smoothing=0, disable=not self.progress
        )
        with bar:
            folder.append(name, folder.without_unscored(bar))


def draw(seed: int, row_id: str) -> int:
    """A row's random sort key for sampling. It does not depend on the other rows in the data."""
    return int.from_bytes(hashlib.blake2b(json.dumps([seed, row_id]).encode(), digest_size=8).digest())
