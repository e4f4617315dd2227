"""Compare training speed with transformers and PEFT, on the same rows, rank, layers and loss.

    python benchmarks/training_speed.py [--steps 3]

Both run the default recipe's LoRA, with AdamW and without the KL penalty, which PEFT lacks. Give PEFT its
faster type: bfloat16 on a processor with bfloat16 instructions, and otherwise `--peft-dtype float32`.
"""

import argparse
import random
import time
from dataclasses import replace

import peft
import torch
import transformers
from lora_step import RECIPE, needle_step

from needle.agent.loaded_model import load_model
from needle.model.engine.allocator import keeping_freed_memory
from needle.model.files.hub import GRANITE, locate
from needle.training.data import read_examples
from needle.training.tuning.rows import TurnTokenizer

PEFT_MICRO_BATCH = 2


def peft_step(files, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(files.base, dtype=getattr(torch, dtype))
    layers = list(range(model.config.num_hidden_layers))[-RECIPE.layers :]
    targets = ["q_proj", "k_proj", "v_proj", "o_proj", "input_linear", "output_linear"]
    config = peft.LoraConfig(
        r=RECIPE.rank, lora_alpha=RECIPE.alpha, target_modules=targets, layers_to_transform=layers
    )
    model = peft.get_peft_model(model, config)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5)

    def step(turns):
        total, targets = 0.0, sum(turn.reply_length for turn in turns)
        turns = sorted(turns, key=lambda turn: len(turn.ids))  # so that little is padding
        for first in range(0, len(turns), PEFT_MICRO_BATCH):
            part = turns[first : first + PEFT_MICRO_BATCH]
            labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(t.ids).long() for t in part], True, -100)
            ids = labels.clamp(min=0)
            for row, turn in zip(labels, part, strict=True):
                row[: turn.start] = -100
            loss = (
                model(ids, labels=labels, use_cache=False).loss * sum(t.reply_length for t in part) / targets
            )
            loss.backward()
            total += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        return total

    return step


def workloads():
    shop = [row.conversation for row in read_examples("example:train")]
    yield "one catalogue of five tools", [row for row in shop if len(row.messages) == 2]
    corpus = [row.conversation for row in read_examples("corpus:train") if row.category == "single"]
    firsts = {
        row.tools[0]["name"]: replace(row.before(2), system=None) for row in corpus if len(row.tools) >= 3
    }
    yield "its own tools in every row", list(firsts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--only", default="", help="a word from the title of the one workload to run")
    parser.add_argument("--peft-dtype", choices=("bfloat16", "float32"), default="bfloat16")
    args = parser.parse_args()
    count, size = args.steps, RECIPE.batch_size
    files = locate(GRANITE)
    model = load_model(files)
    tokenizer = TurnTokenizer(model.format, RECIPE.max_length)
    steps = {
        "needle": needle_step(model.engine.config, model.engine.params),
        "peft": peft_step(files, args.peft_dtype),
    }
    for title, rows in workloads():
        if args.only not in title:
            continue
        turns = [turn for row in random.Random(0).sample(rows, count * size) for turn in tokenizer.turns(row)]
        batches = [turns[first : first + size] for first in range(0, len(turns), size)]
        print(f"\n{title}: {sum(len(turn.ids) for turn in turns) / len(turns):.0f} tokens a row")
        for batch in batches:  # a run compiles each shape once
            steps["needle"](batch)
        steps["peft"](batches[0][:PEFT_MICRO_BATCH])
        seconds = dict.fromkeys(steps, 0.0)
        for batch in batches:
            for name, step in steps.items():
                started = time.perf_counter()
                step(batch)
                seconds[name] += time.perf_counter() - started
        rates = ", ".join(f"{name} {len(turns) / spent:.2f}" for name, spent in seconds.items())
        print(f"examples a second: {rates}; {seconds['peft'] / seconds['needle']:.1f}x", flush=True)


if __name__ == "__main__":
    with keeping_freed_memory():  # as in `finetune`; here PEFT gains from it too
        main()
