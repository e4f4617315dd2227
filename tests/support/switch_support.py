"""An environment in which a tiny model is sure of the wrong action, so only exploration finds the reward."""

from typing import Literal

import needle

OPTIONS = {"kl_weight": 0, "learning_rate": 0.005, "batch_size": 2, "dtype": "float32", "progress": False}
EPISODES = {"samples": 3, "max_new_tokens": 48, "max_steps": 2}


class Switch:
    def reset(self, **task):
        self._pressed = []

    def press(self, side: Literal["left", "right"]) -> str:
        """Press."""
        self._pressed.append(side)
        return "ok"

    def get_reward(self):
        return float(self._pressed == ["right"])


class GuidedSwitch(Switch):
    def _reference_policy(self, messages):
        return "Done" if self._pressed else {"name": "press", "arguments": {"side": "right"}}


def switch_tasks(count=10):
    return [{"query": f"go {number}"} for number in range(count)]


def pressing(side):
    return {"role": "assistant", "tool_calls": [{"function": {"name": "press", "arguments": {"side": side}}}]}


def train_left_presser(start, out):
    """A model that presses the left side and answers. It has seen the right side only when asked for it."""
    ending = [{"role": "tool", "content": "ok"}, {"role": "assistant", "content": "Done"}]
    asked = [(task["query"], "left") for task in switch_tasks(12)] + [("right", "right")] * 4
    rows = [
        {"messages": [{"role": "user", "content": query}, pressing(side), *ending]} for query, side in asked
    ]
    options = OPTIONS | {
        "recipe": "full",
        "batch_size": 16,
        "steps": 80,
        "held_out": 0,
        "rematerialize": False,
    }
    return needle.finetune(rows, out, weights=start, tools=[Switch().press], **options).folder
