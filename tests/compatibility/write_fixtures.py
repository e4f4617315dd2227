"""Writes one release's fixtures with that release's own code: `python write_fixtures.py CHECKOUT FOLDER`.

`released_6a182b1/` comes from this script, and `released/` from an earlier form of it and commit 37b1590.
They stand for what users have on disk, so never write them again with newer code. The script needs the
embedding model, for the tool index.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

HERE = Path(__file__).resolve().parent

# The names that the release's README, docs and notebooks use, and the members of the objects they return.
NAMES = {
    "needle": "Field Needle NeedleError compare evaluate export extract finetune load_training synth tool "
    "Needle.run Needle.arun Needle.stream Needle.complete Needle.complete_batch Needle.extract Needle.reset "
    "Needle.to_row Needle.close",
    "needle.agent.tools": "build_schema pydantic_schema",
    "needle.model": "load",
    "needle.model.run": "batch_generate generate stream_generate",
    "needle.training.data": "read_examples",
    "needle.training.data.example_tools": "TOOLS",
    "needle.training.environments.examples": "ENVIRONMENTS tasks",
    "needle.training.evaluation": "compare load_evaluation merge",
}
RECIPES = ["common", "dpo", "full", "grpo", "imitate", "lora", "scratch"]
DATA_NAMES = [
    *(f"corpus:{part}" for part in ("train", "mixed", "contrast", "validation", "held_out")),
    *("example:train", "example:test"),
]
TOOLS = '''def lamp(on: bool):
    """Switch the lamp."""
    return "lit" if on else "dark"
'''
ENVIRONMENT = '''class Lamps:
    def reset(self, wanted, **task):
        self._wanted, self._on = wanted, None

    def lamp(self, on: bool):
        """Switch the lamp."""
        self._on = on
        return "lit" if on else "dark"

    def get_reward(self):
        return float(self._on == self._wanted)

    def _reference_policy(self, messages):
        return {"name": "lamp", "arguments": {"on": self._wanted}} if self._on is None else "Voilà."
'''
# Half of the tasks want the opposite of what the model learned, so that rewards differ.
TASKS = [{"query": f"lamp {n} {'up' if n % 2 else 'down'}", "wanted": n % 4 < 2} for n in range(8)]
EPISODES = {"batch_size": 2, "samples": 2, "branches": 10, "max_steps": 2, "max_new_tokens": 48}
JUDGED_QUERIES = ["lamp 3 up", "lamp 4 down", "do not", "a taxi", "up 7", "the lamp"]
RECIPE = """rank = 2
layers = 1
targets = ["down"]
steps = 4
batch_size = 4
learning_rate = 0.01
kl_weight = 0.0
held_out = 0.25
evaluations = 1
checkpoint_every = 2
dtype = "float32"
"""
SHAPE = {
    "vocab_size": 400,
    "hidden_size": 32,
    "mlp_size": 32,
    "num_layers": 1,
    "num_heads": 2,
    "num_kv_heads": 1,
    "max_positions": 512,
}
INDEXED_TOOLS = [
    {"name": "get_weather", "description": "The weather forecast."},
    {"name": "order_taxi", "description": "Order a taxi."},
    {"name": "play_music", "description": "Play a song."},
]


def lamp_rows():
    for number in range(8):
        query, call = f"lamp {number} {'up' if number % 2 else 'down'}", {"on": bool(number % 2)}
        if number < 2:
            yield {"query": query, "answers": [{"name": "lamp", "arguments": call}], "category": "single"}
            continue
        function = {"name": "lamp", "arguments": json.dumps(call)}
        messages = [
            {"role": "user", "content": query},
            {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": "a", "content": "lit" if call["on"] else "dark"},
            {"role": "assistant", "content": "Voilà."},
        ]
        yield {"id": f"chat-{number}", "messages": messages, "category": "chain"}


def write_surface():
    from public_surface import command_options, parameters_of

    from needle.training.data import read_examples

    names = [f"{module}:{name}" for module, listed in NAMES.items() for name in listed.split()]
    surface = {
        "names": {name: parameters_of(name) for name in names},
        "commands": command_options(),
        "data": {name: next(read_examples(name)).id for name in DATA_NAMES},
        "recipes": RECIPES,
    }
    Path("surface.json").write_text(json.dumps(surface))


def write_weights():
    """A model trained from scratch, and from it a finished and an interrupted run of each objective."""
    import needle

    options = {"tools": "tools.py", "progress": False}
    scratch = {"steps": 300, "batch_size": 8, "learning_rate": 0.01, "variants": 0, "held_out": 0}
    needle.finetune("rows.jsonl", "model", recipe="scratch", model=SHAPE, **scratch, **options)
    shutil.rmtree("model/start")
    for name in "training.json", "metrics.jsonl":
        Path("model", name).unlink()
    make_paths_relative(Path.cwd())  # The runs below store a hash of the model's files.
    write_runs("rows.jsonl", "training", weights="model", recipe="recipe.toml", **options)
    for objective in "imitate", "grpo", "dpo":
        keys = {"objective": objective} | EPISODES
        lines = [line for line in RECIPE.splitlines() if line.split()[0] not in keys]
        lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        Path(f"{objective}.toml").write_text("\n".join([*lines, ""]))
        options = {"recipe": f"{objective}.toml", "environment": "lamps.py:Lamps", "progress": False}
        write_runs("tasks.jsonl", objective, weights="model", **options)


def write_runs(data, name, **options):
    import needle
    from needle.training.tuning.logger import MetricsLogger

    needle.finetune(data, name, **options)
    add = MetricsLogger.add

    def add_until_interrupted(logger, entry):
        if entry["step"] == 4:
            raise KeyboardInterrupt
        add(logger, entry)

    with patch.object(MetricsLogger, "add", add_until_interrupted), suppress(KeyboardInterrupt):
        needle.finetune(data, f"unfinished-{name}", **options)


def write_judge():
    """The trained adapter with a random judge, which withdraws some calls and accepts others."""
    from needle.agent.judging.declines import REASONS, TURN_REASONS
    from needle.agent.judging.evidence import ARGUMENT_STATES, MEASURES, TURN_STATES
    from needle.agent.judging.judge import Head, Judge

    shutil.copytree("training", "judged", ignore=shutil.ignore_patterns("training.json", "metrics.jsonl"))
    rng, heads = np.random.default_rng(0), {}
    for reason in REASONS:
        size = (TURN_STATES if reason in TURN_REASONS else ARGUMENT_STATES) * SHAPE["hidden_size"] + MEASURES
        heads[reason] = Head(rng.normal(0, 0.1, size), np.full(size, 0.5), rng.normal(0, 0.2, size + 1))
    Judge((0,), heads, least_acceptance=0.3).write(Path("judged"))


def write_evaluations():
    import needle
    from needle.training.evaluation.job import Job

    record = Job.record

    def write(data, out, interrupted_file=None, **options):
        def first_three(records):
            yield from islice(records, 3)
            raise KeyboardInterrupt

        def interrupt(job, folder, name, records, *counts):
            record(job, folder, name, first_three(records) if name == interrupted_file else records, *counts)

        with patch.object(Job, "record", interrupt), suppress(KeyboardInterrupt):
            needle.evaluate(data, "model", out=out, max_new_tokens=64, progress=False, **options)

    rows, tasks = {"tools": "tools.py", "episodes": True}, {"environment": "lamps.py:Lamps"}
    write("rows.jsonl", "evaluation", **rows)
    write("rows.jsonl", "unfinished-turns", "records.jsonl", **rows)
    write("rows.jsonl", "unfinished-episodes", "episodes.jsonl", **rows)
    write("tasks.jsonl", "task-evaluation", **tasks)
    write("tasks.jsonl", "unfinished-tasks", "task_episodes.jsonl", **tasks)


def write_worlds():
    """Three tasks of each category, and the reference policy's episodes, some of them after a mistake."""
    from needle.training.default_adapter.worlds.demonstrations import correction, demonstration
    from needle.training.default_adapter.worlds.tasks import generate

    tasks = generate("development", 36)
    episodes = [
        {"task": task["id"], "messages": row["messages"]}
        for task in tasks
        for row in filter(None, (demonstration(task), correction(task)))
    ]
    write_lines("world-tasks.jsonl", tasks)
    write_lines("world-episodes.jsonl", episodes)


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_synthesis():
    from chat_server import chat_server, lines, order_row

    import needle

    with chat_server() as server, suppress(needle.NeedleError):
        server.script = [lines(order_row(100), order_row(101)), 400]
        needle.synth([order_row(99)], out="unfinished-synthesis.jsonl", count=4, **server.options)


def write_expected_values():
    """What the release itself reads from these files."""
    import needle
    import needle.model
    from needle.agent.catalogue import catalogue_from
    from needle.training.data import read_examples

    tools = catalogue_from("tools.py")
    needle.Needle(INDEXED_TOOLS, weights="model", max_tools=1, tool_index_path="tools.index").complete("taxi")
    expected = {
        "indexed_tools": INDEXED_TOOLS,
        "rows": {row.id: row.conversation.to_row() for row in read_examples("rows.jsonl", tools)},
    }
    for weights in "model", "training":
        model, _, _ = needle.model.load(weights, dtype="float32")
        response = needle.Needle(tools, weights=weights).complete("lamp 3 up")
        expected[weights] = {
            "logits": model(np.array([[5, 300, 17]]))[0, -1, :16].tolist(),
            "function_calls": response["function_calls"],
            "confidence": response["confidence"],
        }
    judged = needle.Needle(tools, weights="judged").complete_batch(JUDGED_QUERIES)
    expected["judged"] = {
        query: {key: response.get(key) for key in ("function_calls", "withdrawn_calls", "text", "confidence")}
        for query, response in zip(JUDGED_QUERIES, judged, strict=True)
    }
    Path("expected.json").write_text(json.dumps(expected))


def make_paths_relative(folder):
    """Local weights are recorded by their absolute path. docs/formats.md allows a relative one."""
    for path in folder.rglob("*"):
        if path.name.endswith(".lock"):
            path.unlink()
        elif path.suffix in (".json", ".html", ".txt"):
            prefix = "../" if path.name == "adapter_config.json" else ""
            path.write_bytes(path.read_bytes().replace(f"{folder}/".encode(), prefix.encode()))
    for path in folder.rglob("checksums.json"):  # A checkpoint's marker of success held its path.
        files = {name: (path.parent / name).read_bytes() for name in json.loads(path.read_bytes())}
        path.write_text(json.dumps({name: hashlib.sha256(data).hexdigest() for name, data in files.items()}))


def main(checkout, out):
    sys.path[:0] = [str(checkout), str(HERE.parent / "support")]
    import needle

    if not Path(needle.__file__).is_relative_to(checkout):
        sys.exit(f"{checkout} is not a checkout of Needle")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("tools.py").write_text(TOOLS)
        Path("recipe.toml").write_text(RECIPE)
        Path("lamps.py").write_text(ENVIRONMENT, "utf-8")
        write_lines("rows.jsonl", lamp_rows())
        write_lines("tasks.jsonl", TASKS)
        write_surface()
        write_weights()
        write_judge()
        write_evaluations()
        write_worlds()
        write_synthesis()
        write_expected_values()
        make_paths_relative(Path.cwd())
        shutil.copytree(folder, out, ignore=shutil.ignore_patterns("__pycache__"))


if __name__ == "__main__":
    main(*(Path(path).resolve() for path in sys.argv[1:]))
