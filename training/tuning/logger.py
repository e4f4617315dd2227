"""Report a run's events to metrics.jsonl, a progress bar and the callbacks, of which TensorBoard is one."""

import sys
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from tqdm import tqdm

from needle.training.tuning.folder import TrainingFolder
from needle.training.tuning.scores import EARLY_STEPS, describe_equal_groups, describe_score

Callback = Callable[[dict[str, Any]], Any]


def scalars(event: dict[str, Any]) -> dict[str, float]:
    """The numbers of an event that are worth a chart, by name: a step's metrics, or the held-out scores."""
    if event["event"] == "step":
        return {name: x for name, x in event.items() if name not in ("event", "step", "tokens", "seconds")}
    scores = event.get("scores", {})
    return {f"held_out/{name}": each["value"] for name, each in scores.items() if each["value"] is not None}


class MetricsLogger:
    """When there are several processes, only the `leader` writes, shows or calls anything."""

    def __init__(
        self, folder: TrainingFolder, callbacks: Sequence[Callback], *, leader: bool, progress: bool
    ):
        self.entries = folder.metrics()
        self._folder, self._callbacks = folder, callbacks
        self._leader = leader
        self._shows = leader and progress
        self._bar: Any = None

    def say(self, text: str) -> None:
        if self._shows:
            tqdm.write(text, sys.stderr)

    def resume(self, step: int) -> None:
        """Drop the events after the checkpoint at `step`, because those steps will be repeated."""
        self.entries = [entry for entry in self.entries if entry["step"] <= step]
        if self._leader:
            self._folder.rewrite_metrics(self.entries)

    def show_bar(self, step: int, steps: int) -> None:
        self._bar = tqdm(total=steps, initial=step, unit="step", smoothing=0, disable=not self._shows)

    def extend_bar(self, steps: int) -> None:
        self._bar.total = steps

    def add(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        if entry["event"] == "step":
            shown = "reward" if "reward" in entry else "loss"
            self._bar.set_postfix({shown: f"{entry[shown]:.3f}"}, refresh=False)
            self._bar.update()
            if entry["step"] == EARLY_STEPS and (equal := describe_equal_groups(self.entries)):
                self.say(equal)
        elif entry["event"] == "evaluation":
            self.say(f"step {entry['step']}: {describe_score(entry['scores'])}")
        if self._leader:
            self._folder.append_metrics(entry)
            for callback in self._callbacks:
                callback(deepcopy(entry))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class TensorBoard:
    """SummaryWriter writes on a thread, so a full disk would print a traceback and then block the run."""

    def __init__(self, path: Path):
        self._path = path
        self._writer: Any = None

    def __call__(self, event: dict[str, Any]) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        stamp = {"wall_time": time.time(), "step": event["step"]}
        if self._writer is None:
            self._path.mkdir(exist_ok=True)
            self._writer = EventsWriter(str(self._path / "events"))
            self._writer.write_event(Event(session_log={"status": "START"}, **stamp))  # hides repeated steps
        values = [{"tag": name, "simple_value": x} for name, x in scalars(event).items()]
        self._writer.write_event(Event(summary={"value": values}, **stamp))
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
