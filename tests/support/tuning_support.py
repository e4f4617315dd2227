"""A task that a tiny model learns in seconds: the lamp's state is the opposite of what is asked."""

import json

from safetensors.numpy import load_file

from needle.training.tuning.source import Step, TurnSequence

LAMP = {
    "name": "lamp",
    "description": "",
    "parameters": {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]},
}
QUICK = {"kl_weight": 0, "learning_rate": 0.01, "batch_size": 4, "held_out": 0, "progress": False}


def lamp_rows(count=40):
    return [
        {
            "query": f"{number} {'up' if number % 2 else 'down'}",
            "tools": [LAMP],
            "answers": [{"name": "lamp", "arguments": {"on": not number % 2}}],
        }
        for number in range(count)
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def adapter_tensors(folder):
    return load_file(folder / "adapter_model.safetensors")


def row_step(turns, penalty_turns=()):
    """A step in which each of the tokenized turns is a row."""
    return Step([[TurnSequence([turn], [turn])] for turn in turns], penalty_turns)
