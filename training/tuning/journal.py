"""What a run tells of itself as it goes: a progress bar, metrics.jsonl and, if asked, TensorBoard."""

import sys
from typing import Any

from tqdm.auto import tqdm

from needle.training.tuning.folder import TENSORBOARD, TrainingFolder
from needle.training.tuning.result import describe_score


class Journal:
    """Only the `leader` of several processes writes or shows anything."""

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
        """Forget what followed the last checkpoint, since it will happen again."""
        self.entries = [entry for entry in self.entries if entry["step"] <= step]
        if self._leader:
            self._folder.rewrite(self.entries)
        if self._tensorboard:
            from tensorboardX import SummaryWriter

            self._board = SummaryWriter(str(self._folder.path / TENSORBOARD), purge_step=step + 1)

    def show_bar(self, step: int, steps: int) -> None:
        self._bar = tqdm(total=steps, initial=step, unit="step", smoothing=0, disable=not self._shows)

    def add(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        if self._leader:
            self._folder.append(entry)
        numbers: dict[str, Any] = {
            key: entry[key] for key in ("loss", "kl", "learning_rate", "gradient_norm") if key in entry
        }
        if entry["event"] == "step":
            self._bar.set_postfix(loss=f"{entry['loss']:.3f}", refresh=False)
            self._bar.update()
        elif entry["event"] == "evaluation":
            self.say(f"step {entry['step']}: held-out exact match {describe_score(entry['scores'])}")
            numbers = {f"held_out/{name}": score["value"] for name, score in entry["scores"].items()}
        for name, value in numbers.items() if self._board else ():
            if value is not None:
                self._board.add_scalar(name, value, entry["step"])

    def close(self) -> None:
        for writer in self._bar, self._board:
            if writer is not None:
                writer.close()
