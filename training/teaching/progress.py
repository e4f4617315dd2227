"""One progress bar for all the stages of `teach`."""

from typing import Any, Self

from tqdm import tqdm

PLANNING, BEFORE, TUNING, AFTER = "planning rows", "scoring the start", "tuning", "scoring the result"
# The percentage of the time that has usually passed when each stage begins and ends.
_SPANS = {PLANNING: (0, 15), BEFORE: (15, 27), TUNING: (27, 92), AFTER: (92, 100)}
_USUAL_STEPS = 45


class Progress:
    def __init__(self, is_shown: bool):
        self._bar = tqdm(
            total=100, bar_format="{percentage:3.0f}%|{bar}| {elapsed} {desc}", disable=not is_shown
        )
        self._steps = _USUAL_STEPS

    def show(self, stage: str, share_done: float, detail: str = "") -> None:
        start, end = _SPANS[stage]
        self._bar.n = start + min(share_done, 1) * (end - start)
        self._bar.set_description_str(stage + detail)

    def show_step(self, event: dict[str, Any]) -> None:
        """A resumed run does not say again how many steps it has."""
        self._steps = event.get("steps", self._steps)
        if event["event"] == "step":
            self.show(TUNING, event["step"] / max(self._steps, event["step"]), f", step {event['step']}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
