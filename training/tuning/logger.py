"""Report a run's progress to metrics.jsonl, a progress bar and, if asked, TensorBoard."""

import sys
import time
from typing import Any

from tqdm.auto import tqdm

from needle.training.tuning.folder import TENSORBOARD, TrainingFolder
from needle.training.tuning.scores import EARLY_STEPS, describe_equal_groups, describe_score

_BOOKKEEPING = ("event", "step", "tokens", "seconds")  # every other key of a step is charted


class MetricsLogger:
    """When there are several processes, only the `leader` writes or shows anything."""

    def __init__(self, folder: TrainingFolder, *, leader: bool, progress: bool, tensorboard: bool):
        self.entries = folder.metrics()
        self._folder = folder
        self._leader = leader
        self._shows = leader and progress
        self._tensorboard = leader and tensorboard
        self._board: Any = None
        self._bar: Any = None

    def say(self, text: str) -> None:
        if self._shows:
            tqdm.write(text, sys.stderr)

    def resume(self, step: int) -> None:
        """Drop the events after the checkpoint at `step`, because those steps will be repeated."""
        self.entries = [entry for entry in self.entries if entry["step"] <= step]
        if self._leader:
            self._folder.rewrite_metrics(self.entries)
        if self._tensorboard:
            # SummaryWriter writes on a thread, so a full disk would print a traceback and then block the run.
            from tensorboardX.event_file_writer import EventsWriter

            (self._folder.path / TENSORBOARD).mkdir(exist_ok=True)
            self._board = EventsWriter(str(self._folder.path / TENSORBOARD / "events"))
            self._chart(step + 1, session_log={"status": "START"})  # this hides the steps that are repeated

    def show_bar(self, step: int, steps: int) -> None:
        self._bar = tqdm(total=steps, initial=step, unit="step", smoothing=0, disable=not self._shows)

    def extend_bar(self, steps: int) -> None:
        self._bar.total = steps

    def add(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        if self._leader:
            self._folder.append_metrics(entry)
        numbers: dict[str, Any] = {}
        if entry["event"] == "step":
            shown = "reward" if "reward" in entry else "loss"
            self._bar.set_postfix({shown: f"{entry[shown]:.3f}"}, refresh=False)
            self._bar.update()
            if entry["step"] == EARLY_STEPS and (equal := describe_equal_groups(self.entries)):
                self.say(equal)
            numbers = {name: value for name, value in entry.items() if name not in _BOOKKEEPING}
        elif entry["event"] == "evaluation":
            self.say(f"step {entry['step']}: {describe_score(entry['scores'])}")
            numbers = {f"held_out/{name}": score["value"] for name, score in entry["scores"].items()}
        if self._board:
            values = [{"tag": name, "simple_value": x} for name, x in numbers.items() if x is not None]
            self._chart(entry["step"], summary={"value": values})

    def _chart(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
        self._board.flush()

    def close(self) -> None:
        for writer in self._bar, self._board:
            if writer is not None:
                writer.close()
