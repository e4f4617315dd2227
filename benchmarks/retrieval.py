"""Measures tool selection: how often the right tools are shown, and how long choosing them takes.

    python benchmarks/retrieval.py DATA_DIR recall     # the odd rows, which chose no setting
    python benchmarks/retrieval.py DATA_DIR tune       # the even rows, with a sweep of the lexical weight
    python benchmarks/retrieval.py DATA_DIR timing     # on an idle machine

DATA_DIR holds the files that SETS names, as Needle's data rows, and tool_pool.jsonl, one bare schema a line.
Embeddings are kept in --index, so only the first run computes them.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from needle import Needle
from needle.agent.catalogue import build_catalogue
from needle.agent.chat.conversation import Conversation, Message
from needle.agent.retrieval import Selector, embeddings
from needle.agent.retrieval.index import ToolIndex, best, shared_index
from needle.model.files.disk_cache import cache_folder
from needle.training.data import read_examples
from needle.training.evaluation.tables import text_table

# A label, the file, which of its rows by their number of calls, and the size to pad the catalogue to.
SETS = (
    ("Seal-Tools, one call", "seal_tools", range(1, 2), 1000),
    ("SLURP", "slurp", range(1, 2), 0),
    ("Seal-Tools, several calls", "seal_tools", range(2, 99), 5000),
    ("ToolTalk dialogues", "tooltalk_multiturn", range(1, 99), 1000),
    ("API-Bank dialogues", "apibank_multiturn", range(1, 99), 1000),
)
WEIGHTS = (0.1, 0.2, 0.3, 0.5, 0.8)
TIMED_TOOLS, TIMED_TURNS = 5000, 200


def load(folder, name, calls, size):
    """The catalogue, and each row's turns that call: (prompt, the names that it calls)."""
    rows = [example.conversation for example in read_examples(folder / f"{name}.jsonl")]
    rows = [row for row in rows if sum(len(message.calls) for message in row.messages) in calls]
    tools = {}
    for row in rows:
        called = {call.name for message in row.messages for call in message.calls}
        tools |= {tool["name"]: tool for tool in row.tools if not size or tool["name"] in called}
    pool = [json.loads(line) for line in (folder / "tool_pool.jsonl").read_bytes().splitlines()]
    random.Random(0).shuffle(pool)
    for tool in pool:
        if len(tools) < size:
            tools.setdefault(tool["name"], tool)
    shuffled = random.Random(0).sample(sorted(tools), len(tools))  # ties go to the earlier tool
    catalogue = build_catalogue([tools[name] for name in shuffled]).schemas
    return catalogue, [
        [
            (Conversation(catalogue, row.messages[:place]), {call.name for call in message.calls})
            for place, message in enumerate(row.messages)
            if message.calls
        ]
        for row in rows
    ]


def recall(folder, path, tune):
    """The share of turns in which every tool that is called is shown."""
    weights = WEIGHTS if tune else ()
    table = [("", "tools", "turns", "BM25", "MiniLM", *map(str, weights), "max_tools=8", "default", "shown")]
    for label, *source in SETS:
        catalogue, rows = load(folder, *source)
        index = shared_index(catalogue, path)
        figures = []
        for prompt, called in (turn for row in rows[not tune :: 2] for turn in row):
            request = next(message.content for message in reversed(prompt.messages) if message.role == "user")
            [semantic], [lexical] = index.rankers((request,), embeddings.embed([request]))
            rankings = [lexical, semantic, *(semantic + weight * lexical for weight in weights)]
            shown = [[catalogue[place] for place in best(scores, 8)] for scores in rankings]
            shown += [Selector(count, None, path).narrow(prompt).tools for count in (8, None)]
            figures.append([*(called <= {tool["name"] for tool in tools} for tools in shown), len(shown[-1])])
        *shares, mean_shown = np.mean(figures, axis=0)
        cells = (f"{share:.3f}" for share in shares)
        table.append((label, f"{len(catalogue):,}", f"{len(figures):,}", *cells, f"{mean_shown:.1f}"))
    print(text_table(table))


def milliseconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - started)


def timing(folder):
    catalogue, _ = load(folder, "seal_tools", range(1, 2), TIMED_TOOLS)
    once = {"Needle(tools)": milliseconds(Needle, catalogue)}
    once["load the encoder"] = milliseconds(embeddings.embed, ["a request"])
    with tempfile.TemporaryDirectory() as scratch:
        path, tools = Path(scratch) / "index", Path(scratch) / "tools.json"
        once["build the index"] = milliseconds(shared_index, catalogue, path)
        tools.write_text(json.dumps(catalogue))
        child = [sys.executable, __file__, scratch, "open", "--index", str(path)]
        once["open it in a new process"] = float(subprocess.check_output(child))
        edited = (catalogue[0] | {"description": "Something else."}, *catalogue[1:])
        once["update it for one tool"] = milliseconds(ToolIndex, edited, path)
        table = [(f"{len(catalogue):,} tools, ms", "median", "95th percentile")]
        table += [(label, f"{value:,.0f}", "") for label, value in once.items()]
        selector = Selector(tool_index_path=path)
        for label, *source in SETS[:3]:
            first, later = [], []
            for [(prompt, _)] in load(folder, *source)[1][: TIMED_TURNS + 20]:
                prompt = Conversation(catalogue, prompt.messages)
                first.append(milliseconds(selector.narrow, prompt))
                later.append(milliseconds(selector.narrow, prompt.extended(Message("tool", "done"))))
            for name, times in (f"select: {label}", first), ("  a later turn of the run", later):
                # The first requests compile the encoder's shapes.
                table.append((name, *(f"{value:.1f}" for value in np.percentile(times[20:], [50, 95]))))
    print(text_table(table))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_DIR")
    parser.add_argument("part", choices=["recall", "tune", "timing", "open"], metavar="{recall,tune,timing}")
    parser.add_argument("--index", type=Path, default=cache_folder() / "benchmark-index.safetensors")
    args = parser.parse_args()
    if args.part == "open":  # the child process of `timing`
        tools = tuple(json.loads((args.folder / "tools.json").read_bytes()))
        print(milliseconds(ToolIndex, tools, args.index))
    elif args.part == "timing":
        timing(args.folder)
    else:
        recall(args.folder, args.index, args.part == "tune")


if __name__ == "__main__":
    main()
